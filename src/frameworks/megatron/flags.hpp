#pragma once

#include "base/options.hpp"
#include "base/warnings.hpp"

namespace tutti::megatron {

/// Turns Megatron's flags, by their canonical names, into tutti's options and "set" entries. It states only what the
/// flags state, and warns of or refuses what tutti does not model. `known` holds options from elsewhere, which win
/// where a flag's meaning depends on one.
Options translate_flags(const Options& flags, const Options& known, Warnings& warnings);

/// The option that the flag sets and nothing else, or an empty view.
std::string_view option_of_flag(std::string_view name);

/// Lets --set take any of Megatron's or AICB's flags, however it is spelled. Doing it twice changes nothing.
void normalize(Options& options, Warnings& warnings);

}  // namespace tutti::megatron
