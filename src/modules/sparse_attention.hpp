#pragma once

#include "modules/leaves.hpp"

// DeepSeek's indexer and compressed attention, which the code bases build alike.

namespace tutti {

struct SparseKernels {
  /// Kernels that visit only the keys picked. Otherwise the picks become a mask over the whole square.
  bool sparse = true;
  /// The indexer learns from attention's probabilities on the keys that it picked. Otherwise it runs forward only.
  bool trains_indexer = true;
};

/// Sets the kernel that serves a mask with picks or entries.
op::Attention sparse_core(op::Attention core, const SparseKernels& sparse);

/// For a block whose indexer has heads.
Module latent_indexer(const LatentAttentionBlock& block, Count hidden, const Kernels& kernels,
                      const SparseKernels& sparse);

Module compressed_attention(std::string_view name, const CompressedAttentionBlock& block, Count hidden,
                            const Kernels& kernels, const SparseKernels& sparse);

}  // namespace tutti
