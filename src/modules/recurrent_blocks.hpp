#pragma once

#include "modules/leaves.hpp"

// Linear attention and Mamba between their projections. Every code base calls the same kernels for that.

namespace tutti {

/// The columns of the input projection: queries, keys, values, the output's gate, and two gates for each head.
Count projected_width(const LinearAttentionBlock& block);
/// Likewise: the gate, the input, B, C, and a time step for each head.
Count projected_width(const MambaBlock& block);

// Each appends the convolution, the scan and the gated norm, with their all-to-alls under context parallelism.
void add_scan(Module& parent, const LinearAttentionBlock& block, const Kernels& kernels);
void add_scan(Module& parent, const MambaBlock& block);

}  // namespace tutti
