#pragma once

#include "modules/leaves.hpp"

// Manifold-constrained hyper-connections (mHC), as DeepSeek-V4 has them. The hidden states are several streams. A block
// reads a learned mix of them, and writes to each while a doubly stochastic matrix mixes them with each other.

namespace tutti {

Module copy_to_streams(const Model& model);
Module read_streams(std::string_view name, const Model& model, const Kernels& kernels);
Module write_streams(const Model& model, const Kernels& kernels);
/// Before the final norm.
Module merge_streams(std::string_view name, const Model& model, const Kernels& kernels);

}  // namespace tutti
