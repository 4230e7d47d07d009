#pragma once

#include "base/options.hpp"
#include "base/warnings.hpp"

namespace tutti::megatron {

/// Whether `add_vocabulary` reads the flag. For a canonical name.
bool names_tokenizer(std::string_view flag);

/// Gives flags without a vocabulary that of the well-known tokenizer that they name, if any. Warns where they state
/// another, since Megatron goes by the tokenizer.
void add_vocabulary(Options& flags, Warnings& warnings);

}  // namespace tutti::megatron
