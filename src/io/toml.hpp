#pragma once

#include <string_view>

#include "tutti/base/value.hpp"

namespace tutti {

/// Whether the first line that is no comment is a table's header, such as [job].
bool opens_as_toml(std::string_view start);

/// Dates and times become text. Throws InputError with `source`, the line and the cause.
Value parse_toml(std::string_view text, std::string_view source);

}  // namespace tutti
