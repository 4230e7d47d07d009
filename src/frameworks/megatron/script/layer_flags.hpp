#pragma once

#include "base/options.hpp"
#include "base/warnings.hpp"

// The flags by which a script's layers go beyond the shorthand of the shape options.

namespace tutti::megatron {

/// For a canonical name.
bool is_layer_flag(std::string_view name);

/// Moves such flags out of `flags`. The lists of experts and windows stay if the shorthand can say all.
Options take_layer_flags(Options& flags);

/// Adds layer_types and layer_pattern to `options`, which the other flags gave, and drops those that no block takes.
/// `given` holds the options that win over the script's. Does nothing if the flags ask for no more than the shorthand.
void list_layers(const Options& layer_flags, const Options& given, Options& options);

/// Warns where the flags run sparse attention otherwise than tutti models it.
void warn_of_sparse_attention(const Options& layer_flags, Warnings& warnings);

}  // namespace tutti::megatron
