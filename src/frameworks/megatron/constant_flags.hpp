#pragma once

#include "base/warnings.hpp"
#include "model/model.hpp"

// A model's constants as Megatron's flags, by their canonical names.

namespace tutti::megatron {

/// Whether `translate_constants` reads it.
bool is_constant_flag(std::string_view name);

/// Adds the options that the flags state.
void translate_constants(const Options& flags, Options& options);

/// A switch has the value true. Warns of what the flags cannot hold.
Options constant_flags(const Model& model, Warnings& warnings);

}  // namespace tutti::megatron
