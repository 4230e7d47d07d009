#pragma once

#include "frameworks/common/optimizer.hpp"
#include "frameworks/common/transformer.hpp"

// What frameworks share that wrap an ordinary PyTorch model, as Transformers and torchtitan write it.

namespace tutti {

LayerRules plain_layer_rules(const Job& job);

/// torch.optim.AdamW, which keeps no master copy: gradients and both moments have the type of the weights.
struct TorchAdam {
  Count elems = 0;
  Count tensors = 0;
  DType dtype = DType::fp32;
  bool fused = true;

  Count bytes() const { return elems * bytes_of(dtype); }

  void take_state(BlockBuilder& init) const;
  void emit_norm(BlockBuilder& block) const;
  void emit_step(BlockBuilder& block) const;
};

}  // namespace tutti
