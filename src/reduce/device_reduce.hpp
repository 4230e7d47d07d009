#pragma once

#include <functional>
#include <optional>
#include <span>

#include "reduce/layout.hpp"
#include "reduce/packing.hpp"
#include "tutti/reduce/reducer.hpp"

// The reducer for device memory. It gives the bits that the CPU's gives: each chunk is packed, sent to the owners of
// its pieces by an all-to-all, summed there in rank order, gathered and unpacked. All of it is queued on one stream.

namespace tutti {

/// Throws UnavailableError if the CUDA module was not built.
const PackingKernels& cuda_packing_kernels();
/// The same threads, run one after another on host memory.
const PackingKernels& host_packing_kernels();

struct DeviceReduction {
  const PackingKernels* kernels = nullptr;
  void* stream = nullptr;
  int rank = 0;
  int ranks = 1;
  /// Device memory of `device_scratch_bytes`.
  std::byte* scratch = nullptr;
  /// Device memory that holds `no_overflow_mark`. The least of the ranks' marks is what `tensor_at_mark` takes.
  OverflowMark* overflow = nullptr;
  /// These queue a collective on the stream. They take offsets into the scratch memory and the bytes of one share.
  std::function<void(Count from, Count to, Count share_bytes)> all_to_all;
  std::function<void(Count from, Count to, Count share_bytes)> all_gather;
  /// The most wire bytes in one collective.
  Count chunk_bytes = Count{64} << 20;
};

/// A plan that moves nothing. Running it on a reducer checks the tensors, and that all ranks have `plan` for a device.
ReducePlan device_agreement(const ReducePlan& plan);

Count device_scratch_bytes(const PlanLayout& layout, const DeviceReduction& how);

/// The tensors are contiguous, and the caller has made sure that all ranks have this plan.
void queue_device_reduction(const PlanLayout& layout, std::span<const TensorData> tensors, const DeviceReduction& how);

/// Packs or unpacks a range of a bucket, as `job` says, in as few launches as its parts allow.
void queue_packing(PackJob job, const ReduceBucket& bucket, Count begin, Count end, std::span<const TensorData> tensors,
                   const DeviceReduction& how);

std::optional<std::size_t> tensor_at_mark(const PlanLayout& layout, OverflowMark mark);

}  // namespace tutti
