#pragma once

#include <gmock/gmock.h>

#include <string>

#include "tutti/base/error.hpp"

namespace tutti {

template <typename Action>
std::string refusal_of(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(nothing was refused)";
}

}  // namespace tutti

/// Expects an InputError whose message holds `words`.
#define EXPECT_REFUSED(expression, words) \
  EXPECT_THAT(::tutti::refusal_of([&] { (void)(expression); }), ::testing::HasSubstr(words))
