#pragma once

#include <fmt/core.h>

#include "tutti/base/error.hpp"

namespace tutti {

/// Throws `Kind` with a formatted message.
template <typename Kind = InputError, typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Kind(fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace tutti
