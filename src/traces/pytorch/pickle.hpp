#pragma once

#include <string_view>

#include "tutti/base/value.hpp"

namespace tutti {

/// Whether the bytes begin as a pickle of protocol 2 to 5 does.
constexpr bool is_pickle(std::string_view bytes) {
  return bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
}

/// Reads a pickle that holds only dicts, lists, tuples, text, numbers, booleans and None, and leaves out the members
/// named `skipped_key`. Instructions that import or call anything are refused, so nothing in the file is ever run.
/// Throws InputError with `source`, the byte and the cause.
Value parse_pickle(std::string_view bytes, std::string_view source, std::string_view skipped_key);

}  // namespace tutti
