#pragma once

#include <string>
#include <string_view>

#include "tutti/base/value.hpp"

namespace tutti {

/// Unquoted scalars become null, booleans and numbers where they read as such.
/// Throws InputError with `source`, the line and the cause.
Value parse_yaml(std::string_view text, std::string_view source);

/// Ends with a line end.
std::string to_yaml(const Value& value);

/// JSON or YAML, told apart by content.
Value parse_document(std::string_view text, std::string_view source);

}  // namespace tutti
