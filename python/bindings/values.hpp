#pragma once

#include <nanobind/nanobind.h>

#include "tutti/base/value.hpp"

// Plain data, both ways.

namespace tutti {

/// Text from a user's file need not be UTF-8.
nanobind::object text_object(std::string_view text);
nanobind::object object_of(const Value& value);

/// As the file system spells it, so that any path can be given.
std::string bytes_of_text(nanobind::handle text);
/// The package has already reduced the object to what JSON can hold.
Value value_of(nanobind::handle object);

}  // namespace tutti
