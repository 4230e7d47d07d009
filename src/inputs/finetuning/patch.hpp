#pragma once

#include "inputs/finetuning/invocation.hpp"

// Changes to a user's file that leave the rest of its text as it is.

namespace tutti::finetuning {

/// The member at a dotted path, or null.
const Value* find_path(const Value& object, std::string_view path);
/// Makes the sections on the way. A null value removes the member.
void set_path(Value& object, std::string_view path, Value value);

/// The text of a YAML or JSON document, changed to hold `keys`.
std::string patch_document(const Document& document, const Value& keys);

/// A script, with the flags of one of its commands changed to `keys`. A flag that cannot be found stays as it is.
std::string patch_flags(std::string script, const Flags& flags, const Value& keys);

}  // namespace tutti::finetuning
