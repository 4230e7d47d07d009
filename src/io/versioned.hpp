#pragma once

#include <string_view>

#include "tutti/base/value.hpp"

// Every file that tutti stores begins with "format": "tutti-KIND" and "version": N.

namespace tutti {

/// An object with those two keys, followed by the members of `content`.
Value versioned(std::string_view kind, int version, const Value& content = {});

bool is_versioned(const Value& document, std::string_view kind);

/// The document's version. Throws InputError, naming `source`, if it is of another kind or later than `newest`.
int version_of(const Value& document, std::string_view kind, int newest, std::string_view source);

}  // namespace tutti
