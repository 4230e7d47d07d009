#include "parallel/data_parallel/fsdp/hooks.hpp"

#include "parallel/slots.hpp"

namespace tutti {
namespace {

constexpr Slot unshard_slot = gradient_slot;
constexpr Slot scatter_slot = gradient_slot + 1;
constexpr Slot replica_slot = gradient_slot + 2;
constexpr Slot offload_slot = gradient_slot + 3;

// The hooks go through a unit's parameters one by one, in Python. These are the operations on each.
constexpr Count gather_operations = 1;    // A slice of the input buffer.
constexpr Count copy_out_operations = 3;  // Its storage is resized and viewed, and it is set on its module.
constexpr Count reshard_operations = 2;   // The shard is set on the module, and the storage is freed.
constexpr Count reduce_operations = 3;    // The gradient is taken, and a view of the result is made a DTensor.

void run_hook(BlockBuilder& block, const FsdpUnit& unit, Count operations) {
  block.compute("hooks", HostOperations{unit.tensors * operations});
}

}  // namespace

Count FsdpHooks::whole_bytes(const FsdpUnit& unit, DType dtype) const {
  return unit.trained_elems * options_->shards * bytes_of(dtype);
}

Count FsdpHooks::gathered_bytes(const FsdpUnit& unit) const {
  return ((unit.shard_elems - unit.fp8_elems) * bytes_of(job_->dtype()) + unit.fp8_elems) * options_->shards;
}

Count FsdpHooks::kept_bytes(const FsdpUnit& unit) const {
  const bool keeps = unit.reshards && options_->backward_shards < options_->shards;
  return keeps ? gathered_bytes(unit) / options_->backward_shards : 0;
}

void FsdpHooks::post_gather(BlockBuilder& block, const FsdpUnit& unit, bool backward) const {
  const Count ranks = backward ? options_->backward_shards : options_->shards;
  const Count shard_bytes = gathered_bytes(unit) / ranks;
  // A unit of several types is gathered as bytes.
  const DType dtype = unit.fp8_elems > 0 ? DType::uint8 : job_->dtype();
  run_hook(block, unit, gather_operations);
  const bool from_host = mesh_.host && ranks == options_->shards;
  if (from_host) mesh_.host->to_device(block, "parameters", unit.stored_bytes, posted(unshard_slot));
  block.compute("all-gather copy-in", ElementwiseKernel{unit.stored_bytes + shard_bytes});
  block.all_gather(backward ? "unshard for backward" : "unshard", backward ? mesh_.backward_shard : mesh_.shard, dtype,
                   shard_bytes / bytes_of(dtype), posted(unshard_slot), from_host ? posted(unshard_slot) : no_slot);
}

void FsdpHooks::start_gather(BlockBuilder& block, const FsdpUnit& unit, bool backward) const {
  block.allocate(MemoryKind::buffers, gathered_bytes(unit));
  post_gather(block, unit, backward);
}

void FsdpHooks::copy_out(BlockBuilder& block, const FsdpUnit& unit) const {
  block.allocate(MemoryKind::weights, gathered_bytes(unit));
  run_hook(block, unit, copy_out_operations);
  if (options_->shards > 1) block.compute("all-gather copy-out", ElementwiseKernel{2 * gathered_bytes(unit)});
  block.free(MemoryKind::buffers, gathered_bytes(unit));
}

// Forward has no explicit prefetch. The host runs ahead of the device and the gather has a stream of its own, so the
// next gather starts as soon as this one has ended.
void FsdpHooks::before_forward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* next) const {
  block.wait(posted(unshard_slot));
  if (next != nullptr) post_gather(block, *next, false);
  copy_out(block, unit);
  if (next != nullptr) block.allocate(MemoryKind::buffers, gathered_bytes(*next));
}

void FsdpHooks::after_forward(BlockBuilder& block, const FsdpUnit& unit) const {
  if (!unit.reshards) return;
  run_hook(block, unit, reshard_operations);
  block.free(MemoryKind::weights, gathered_bytes(unit) - kept_bytes(unit));
}

void FsdpHooks::before_backward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* next) const {
  if (unit.reshards) {
    block.wait(posted(unshard_slot));
    copy_out(block, unit);
    block.free(MemoryKind::weights, kept_bytes(unit));
  }
  if (next != nullptr && next->reshards) start_gather(block, *next, true);
}

void FsdpHooks::after_backward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* previous,
                               FsdpSync sync) const {
  const Count gradient_bytes = whole_bytes(unit, job_->dtype());
  const Count reduced_bytes = whole_bytes(unit, options_->reduce_dtype);
  const Count reduced_tensors = sync.reduce_scatter ? unit.trained_tensors : 0;
  block.compute("hooks", HostOperations{unit.tensors * reshard_operations + reduced_tensors * reduce_operations});
  block.allocate(MemoryKind::gradients, gradient_bytes);
  block.free(MemoryKind::weights, gathered_bytes(unit));
  if (!options_->sync_every_microbatch && job_->microbatches() > 1 && unit.trained_tensors > 0) {
    block.compute("accumulate gradients", ElementwiseKernel{gradient_bytes + 2 * reduced_bytes, unit.trained_tensors});
  }
  if (sync.reduce_scatter) {
    for (const Count elems : unit.partial_gradients) {
      block.all_reduce("replicated gradient", mesh_.tp, job_->dtype(), elems);
    }
    if (previous != nullptr) {
      block.wait(posted(scatter_slot));
      block.free(MemoryKind::buffers, whole_bytes(*previous, options_->reduce_dtype));
    }
    block.allocate(MemoryKind::buffers, reduced_bytes);
    if (unit.trained_tensors > 0) reduce(block, unit, sync);
  }
  block.free(MemoryKind::gradients, gradient_bytes);
}

void FsdpHooks::skip_backward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* previous) const {
  const bool is_prefetched = unit.reshards && (previous == nullptr || previous->has_backward);
  if (is_prefetched) {
    block.wait(posted(unshard_slot));
    block.free(MemoryKind::buffers, gathered_bytes(unit));
  }
  block.free(MemoryKind::weights, unit.reshards ? kept_bytes(unit) : gathered_bytes(unit));
}

void FsdpHooks::reduce(BlockBuilder& block, const FsdpUnit& unit, FsdpSync sync) const {
  const DType dtype = options_->reduce_dtype;
  const bool accumulates = job_->microbatches() > 1;
  // The result is cast to the stored type, and added to that of the micro-batches before.
  const bool casts = unit.trained_elems * bytes_of(dtype) != unit.trained_bytes;
  const Count result_bytes = ((casts ? 1 : 0) + (accumulates && !mesh_.host ? 3 : 0)) * unit.trained_bytes;
  block.compute("reduce-scatter copy-in",
                ElementwiseKernel{whole_bytes(unit, job_->dtype()) + whole_bytes(unit, dtype) + result_bytes});
  block.reduce_scatter("gradients", mesh_.shard, dtype, unit.trained_elems, posted(scatter_slot));
  if (!sync.all_reduce) return;
  block.all_reduce("gradients across replicas", mesh_.replica, dtype, unit.trained_elems, posted(replica_slot),
                   posted(scatter_slot));
  if (!mesh_.host) return;
  // A gradient that is added to another on the host is copied synchronously.
  const Slot reduced = posted(options_->replicas > 1 ? replica_slot : scatter_slot);
  mesh_.host->to_host(block, "gradients", unit.trained_bytes, accumulates ? no_slot : posted(offload_slot), reduced);
  if (accumulates) block.compute("accumulate gradients", HostKernel{3 * unit.trained_bytes});
}

void FsdpHooks::end_backward(BlockBuilder& block, const FsdpUnit& last, FsdpSync sync) const {
  if (!sync.reduce_scatter) return;
  block.wait(posted(scatter_slot));
  if (sync.all_reduce && options_->replicas > 1) block.wait(posted(replica_slot));
  if (mesh_.host) block.wait(posted(offload_slot));
  block.free(MemoryKind::buffers, whole_bytes(last, options_->reduce_dtype));
}

}  // namespace tutti
