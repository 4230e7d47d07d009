#pragma once

#include "base/warnings.hpp"
#include "frameworks/megatron/flag_names.hpp"

// The common forks of Megatron-LM, and its own versions before Megatron Core. Names are canonical.

namespace tutti::megatron {

/// For a fork's flag that has no bearing, or one that tutti does not model. Any other is `unknown`.
FlagKind kind_in_forks(std::string_view name);

/// Whether `translate_forks` reads the flag.
bool is_fork_flag(std::string_view name);

/// The flag of Megatron's that takes a fork's flag's value as it is, or else the name itself.
std::string_view megatron_name(std::string_view name);

/// Puts Megatron's flags in place of the forks', and adds the defaults of the fork that the flags reveal. `layers` is
/// the model's, if known.
void translate_forks(Options& flags, std::optional<Count> layers, Warnings& warnings);

}  // namespace tutti::megatron
