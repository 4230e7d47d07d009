#pragma once

#include <fmt/core.h>

#include <utility>

#include "tutti/base/error.hpp"

namespace tutti {

/// Throws `Kind` with a formatted message.
template <typename Kind = InputError, typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Kind(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tutti
