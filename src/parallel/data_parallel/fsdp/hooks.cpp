#include "parallel/data_parallel/fsdp/hooks.hpp"

#include "parallel/slots.hpp"

namespace tutti {
namespace {

constexpr Slot unshard_slot = gradient_slot;
constexpr Slot scatter_slot = gradient_slot + 1;
constexpr Slot replica_slot = gradient_slot + 2;
constexpr Slot offload_slot = gradient_slot + 3;

constexpr Slot slot_of_lane(std::size_t lane) {
  constexpr std::size_t lanes = 16;
  return lane == 0 ? unshard_slot : static_cast<Slot>(offload_slot + 1 + lane % lanes);
}

// The hooks go through a unit's parameters one by one, in Python. These are the operations on each.
constexpr Count gather_operations = 1;    // A slice of the input buffer.
constexpr Count copy_out_operations = 3;  // Its storage is resized and viewed, and it is set on its module.
constexpr Count reshard_operations = 2;   // The shard is set on the module, and the storage is freed.
constexpr Count reduce_operations = 3;    // The gradient is taken, and a view of the result is made a DTensor.

void run_hook(BlockBuilder& block, Count tensors, Count operations) {
  block.compute("hooks", HostOperations{tensors * operations});
}

/// Backward takes a unit's groups from the last to the first.
void for_each_group(const FsdpUnit& unit, bool backward, const auto& visit) {
  for (std::size_t step = 0; step < unit.groups.size(); ++step)
    visit(unit.groups[backward ? unit.groups.size() - 1 - step : step]);
}

}  // namespace

Count FsdpHooks::gathered_bytes(const FsdpGroup& group) const {
  return ((group.shard_elems - group.fp8_elems) * bytes_of(job_->dtype()) + group.fp8_elems) * group.shards;
}

Count FsdpHooks::gathered_bytes(const FsdpUnit& unit) const {
  Count bytes = 0;
  for (const FsdpGroup& group : unit.groups) bytes += gathered_bytes(group);
  return bytes;
}

Count FsdpHooks::kept_bytes(const FsdpUnit& unit) const {
  const bool keeps = unit.reshards && options_->backward_shards < options_->shards;
  return keeps ? gathered_bytes(unit) / options_->backward_shards : 0;
}

void FsdpHooks::post_gather(BlockBuilder& block, const FsdpGroup& group, bool backward, Slot slot,
                            bool issued_late) const {
  const Count ranks = backward && !group.of_experts ? options_->backward_shards : group.shards;
  const Count shard_bytes = gathered_bytes(group) / ranks;
  // A group of several types is gathered as bytes.
  const DType dtype = group.fp8_elems > 0 ? DType::uint8 : job_->dtype();
  run_hook(block, group.tensors, gather_operations);
  const bool from_host = mesh_.host && ranks == group.shards;
  if (from_host) mesh_.host->to_device(block, "parameters", group.stored_bytes, slot);
  block.compute("all-gather copy-in", ElementwiseKernel{group.stored_bytes + shard_bytes});
  const GroupId dense = backward ? mesh_.backward_shard : mesh_.shard;
  block.comm(backward ? "unshard for backward" : "unshard", {.op = Collective::all_gather,
                                                             .dtype = dtype,
                                                             .slot = slot,
                                                             .after = from_host ? slot : no_slot,
                                                             .issued_late = issued_late,
                                                             .group = group.of_experts ? mesh_.expert_shard : dense,
                                                             .in_elems = shard_bytes / bytes_of(dtype),
                                                             .out_elems = shard_bytes / bytes_of(dtype) * ranks});
}

void FsdpHooks::start_gather(BlockBuilder& block, const FsdpUnit& unit, bool backward, std::size_t lane) const {
  block.allocate(MemoryKind::buffers, gathered_bytes(unit));
  for_each_group(unit, backward,
                 [&](const FsdpGroup& group) { post_gather(block, group, backward, posted(slot_of_lane(lane))); });
}

void FsdpHooks::gather_for_backward(BlockBuilder& block, const FsdpUnit& unit) const {
  block.allocate(MemoryKind::buffers, gathered_bytes(unit));
  for (const FsdpGroup& group : unit.groups) post_gather(block, group, true, posted(unshard_slot));
  finish_gather(block, unit);
}

void FsdpHooks::finish_gather(BlockBuilder& block, const FsdpUnit& unit, std::size_t lane) const {
  block.wait(posted(slot_of_lane(lane)));
  copy_out(block, unit);
}

void FsdpHooks::copy_out(BlockBuilder& block, const FsdpUnit& unit) const {
  block.allocate(MemoryKind::weights, gathered_bytes(unit));
  for (const FsdpGroup& group : unit.groups) {
    run_hook(block, group.tensors, copy_out_operations);
    if (group.shards > 1) block.compute("all-gather copy-out", ElementwiseKernel{2 * gathered_bytes(group)});
  }
  block.free(MemoryKind::buffers, gathered_bytes(unit));
}

void FsdpHooks::reshard(BlockBuilder& block, const FsdpUnit& unit) const {
  run_hook(block, unit.total(&FsdpGroup::tensors), reshard_operations);
  block.free(MemoryKind::weights, gathered_bytes(unit) - kept_bytes(unit));
}

// Even without a prefetch, the host runs ahead of the device and the gather has a stream of its own, so the next gather
// starts as soon as this one has ended.
void FsdpHooks::before_forward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* next) const {
  block.wait(posted(unshard_slot));
  if (next != nullptr) {
    for (const FsdpGroup& group : next->groups)
      post_gather(block, group, false, posted(unshard_slot), job_->overlap && !options_->prefetches_forward);
  }
  copy_out(block, unit);
  if (next != nullptr) block.allocate(MemoryKind::buffers, gathered_bytes(*next));
}

void FsdpHooks::after_forward(BlockBuilder& block, const FsdpUnit& unit) const {
  if (unit.reshards) reshard(block, unit);
}

void FsdpHooks::before_backward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* next) const {
  if (unit.reshards) {
    finish_gather(block, unit);
    block.free(MemoryKind::weights, kept_bytes(unit));
  }
  if (next != nullptr && next->reshards) start_gather(block, *next, true);
}

void FsdpHooks::accumulate(BlockBuilder& block, const FsdpUnit& unit) const {
  const Count tensors = unit.total(&FsdpGroup::trained_tensors);
  const Count bytes = unit.whole_elems() * bytes_of(job_->dtype()) + 2 * reduced_bytes(unit);
  if (tensors > 0) block.compute("accumulate gradients", ElementwiseKernel{bytes, tensors});
}

void FsdpHooks::after_backward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* previous,
                               FsdpSync sync) const {
  const Count gradient_bytes = unit.whole_elems() * bytes_of(job_->dtype());
  run_hook(block, unit.total(&FsdpGroup::tensors), reshard_operations);
  block.allocate(MemoryKind::gradients, gradient_bytes);
  block.free(MemoryKind::weights, gathered_bytes(unit));
  if (!options_->sync_every_microbatch && job_->microbatches() > 1) accumulate(block, unit);
  if (sync.reduce_scatter) reduce(block, unit, job_->dtype(), previous, sync);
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

void FsdpHooks::reduce(BlockBuilder& block, const FsdpUnit& unit, DType dtype, const FsdpUnit* previous, FsdpSync sync,
                       bool backward) const {
  run_hook(block, unit.total(&FsdpGroup::trained_tensors), reduce_operations);
  bool has_buffer = false;
  for_each_group(unit, backward, [&](const FsdpGroup& group) {
    for (const Count elems : group.partial_gradients) block.all_reduce("replicated gradient", mesh_.tp, dtype, elems);
    if (!std::exchange(has_buffer, true)) {
      if (previous != nullptr) {
        block.wait(posted(scatter_slot));
        block.free(MemoryKind::buffers, reduced_bytes(*previous));
      }
      block.allocate(MemoryKind::buffers, reduced_bytes(unit));
    }
    if (group.trained_tensors > 0) reduce_group(block, group, dtype, sync);
  });
}

void FsdpHooks::reduce_group(BlockBuilder& block, const FsdpGroup& group, DType from, FsdpSync sync) const {
  const DType dtype = options_->reduce_dtype;
  const bool accumulates = job_->microbatches() > 1 && job_->layout.pp == 1;
  // The result is cast to the stored type, and added to that of the micro-batches before.
  const bool casts = group.trained_elems * bytes_of(dtype) != group.trained_bytes;
  const Count result_bytes = ((casts ? 1 : 0) + (accumulates && !mesh_.host ? 3 : 0)) * group.trained_bytes;
  block.compute(
      "reduce-scatter copy-in",
      ElementwiseKernel{group.trained_elems * group.shards * (bytes_of(from) + bytes_of(dtype)) + result_bytes});
  block.reduce_scatter("gradients", group.of_experts ? mesh_.expert_shard : mesh_.shard, dtype, group.trained_elems,
                       posted(scatter_slot));
  if (!sync.all_reduce) return;
  block.all_reduce("gradients across replicas", mesh_.replica, dtype, group.trained_elems, posted(replica_slot),
                   posted(scatter_slot));
  if (!mesh_.host) return;
  // A gradient that is added to another on the host is copied synchronously.
  const Slot reduced = posted(options_->replicas > 1 ? replica_slot : scatter_slot);
  mesh_.host->to_host(block, "gradients", group.trained_bytes, accumulates ? no_slot : posted(offload_slot), reduced);
  if (accumulates) block.compute("accumulate gradients", HostKernel{3 * group.trained_bytes});
}

void FsdpHooks::end_backward(BlockBuilder& block, const FsdpUnit& last, FsdpSync sync) const {
  if (!sync.reduce_scatter) return;
  block.wait(posted(scatter_slot));
  if (sync.all_reduce && options_->replicas > 1) block.wait(posted(replica_slot));
  if (mesh_.host) block.wait(posted(offload_slot));
  block.free(MemoryKind::buffers, reduced_bytes(last));
}

// The last chunk's backward is the last of its own graph, and so waits for the reduction.
void FsdpHooks::run_chunked_loss(BlockBuilder& block, const FsdpUnits::Head& head, const FsdpUnit& reduced) const {
  start_gather(block, *head.unit, false);
  finish_gather(block, *head.unit);
  // In forward, a gather's buffer lasts until the next gather or the root's end, and here neither comes.
  const Count buffer_bytes = options_->shards > 1 ? gathered_bytes(*head.unit) : 0;
  block.allocate(MemoryKind::buffers, buffer_bytes);
  block.run(head.layer->forward);
  block.free(MemoryKind::buffers, buffer_bytes);
  reshard(block, *head.unit);
  block.allocate(MemoryKind::gradients, reduced_bytes(head.own));
  reduce(block, reduced, options_->reduce_dtype, nullptr, {});
  block.free(MemoryKind::gradients, reduced_bytes(head.own));
  end_backward(block, reduced, {});
}

}  // namespace tutti
