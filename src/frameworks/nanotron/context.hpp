#pragma once

#include "frameworks/nanotron/settings.hpp"
#include "workload/builder.hpp"

namespace tutti::nanotron {

struct Groups {
  GroupId alone = 0;
  GroupId world = 0;
  GroupId tp = 0;
  GroupId dp = 0;
  GroupId pp = 0;
  GroupId model = 0;
  GroupId embedding = 0;  ///< The first stage and the head's.
};

/// One rank's shard of a parameter.
struct Parameter {
  Part part = Part::embedding;
  Count elems = 0;
  bool replicated = false;  ///< Over the tensor-parallel ranks.
};

/// What every part of the generator reads.
struct Context {
  Workload& workload;
  const Job& job;
  Settings settings;
  Groups groups;
  std::vector<Parameter> layer_parameters;  ///< In the order of the forward pass.

  Count width() const { return bytes_of(job.dtype()); }
  DType gradient_dtype() const { return settings.accumulates_in_fp32 ? DType::fp32 : job.dtype(); }
  Count embedding_elems() const { return settings.padded_vocab / job.layout.tp * job.model.hidden; }

  /// PyTorch's DDP reduces the gradients, unless ZeRO-1 does so from its fp32 buffer.
  bool uses_ddp() const { return job.layout.dp > 1 && !(job.layout.zero_stage == 1 && settings.accumulates_in_fp32); }
};

}  // namespace tutti::nanotron
