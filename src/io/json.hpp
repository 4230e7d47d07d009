#pragma once

#include <string>
#include <string_view>

#include "tutti/base/value.hpp"

namespace tutti {

/// Throws InputError with `source`, the line and the cause.
Value parse_json(std::string_view text, std::string_view source);

/// An `indent` below zero gives one line. No line end follows.
std::string to_json(const Value& value, int indent = 2);

}  // namespace tutti
