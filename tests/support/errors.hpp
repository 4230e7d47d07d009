#pragma once

#include <gmock/gmock.h>

#include <string>

#include "tutti/base/error.hpp"

namespace tutti {

/// The message of the `Kind` of error that the action throws.
template <typename Kind, typename Action>
std::string message_of(const Action& action) {
  try {
    action();
  } catch (const Kind& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace tutti

/// Expects an InputError whose message holds `words`.
#define EXPECT_REFUSED(expression, words) \
  EXPECT_THAT(::tutti::message_of<::tutti::InputError>([&] { (void)(expression); }), ::testing::HasSubstr(words))
