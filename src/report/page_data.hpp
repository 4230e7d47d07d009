#pragma once

#include <span>
#include <string>

#include "tutti/base/value.hpp"

namespace tutti {

/// What a page draws of a result, as JSON with no "<" in it, of under 4.9 MB whatever the result. It has the
/// `warnings`, and `left_out`: a sentence for each list that was cut short.
std::string page_data(const Value& result, std::span<const std::string> warnings);

}  // namespace tutti
