#pragma once

#include "parallel/data_parallel/strategy.hpp"
#include "parallel/host_link.hpp"

namespace tutti {

enum class BackwardPrefetch : std::uint8_t { pre, post, none };

struct FlatFsdpOptions {
  Count shards = 1;
  Count replicas = 1;
  bool reshards = true;  ///< After forward.
  BackwardPrefetch backward_prefetch = BackwardPrefetch::pre;
  /// The host is taken to run ahead either way. But a unit's views are then made one unit earlier, and so autograd
  /// joins its gradient one unit later.
  bool forward_prefetch = false;
  bool use_orig_params = false;
  bool wraps_trained_modules = false;  ///< Each is a unit of its own, as under PEFT's policy.
  bool sync_module_states = false;
  bool no_sync = false;
  bool reentrant_checkpoints = false;
  bool overlaps = true;
  DType dtype = DType::bf16;  ///< In which units are gathered.
  DType reduce_dtype = DType::bf16;
  Optimizer optimizer;  ///< It takes the gradients' norm if it clips. On the host, the shards are there too.
};

struct FlatFsdpGroups {
  GroupId shard = 0;
  GroupId replica = 0;
  std::optional<HostLink> host;  ///< With offload.
};

/// PyTorch's FullyShardedDataParallel, with a flat parameter for each decoder layer and one for the rest.
std::unique_ptr<DataParallel> make_flat_fsdp(Workload& workload, const Stage& stage, const FlatFsdpGroups& groups,
                                             const FlatFsdpOptions& options);

StateBytes state_bytes(const FlatFsdpOptions& options);

}  // namespace tutti
