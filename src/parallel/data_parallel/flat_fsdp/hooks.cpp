#include "parallel/data_parallel/flat_fsdp/hooks.hpp"

#include "parallel/slots.hpp"

namespace tutti::flat_fsdp {
namespace {

constexpr Slot gather_slot = gradient_slot;
constexpr Slot reduce_slot = gradient_slot + 1;
constexpr Slot replica_slot = gradient_slot + 2;
constexpr Slot offload_slot = gradient_slot + 3;

// Each hook resizes the storage, records an event and switches streams, and makes or drops a view of each tensor.
constexpr Count hook_operations = 4;

}  // namespace

Hooks::Hooks(const Wrapping& wrapping, const FlatFsdpGroups& groups, const FlatFsdpOptions& options, Position position,
             BlockBuilder& block)
    : units_(wrapping.units),
      groups_(groups),
      options_(options),
      position_(position),
      block_(block),
      states_(units_.size(), {.gathered = !options.reshards && options.no_sync && !position.first}) {}

// Without shards, a unit that needs no cast is used where it lies.
Count Hooks::gathered_bytes(std::size_t unit) const {
  const FlatParameter& flat = units_[unit];
  const bool in_place = options_.shards == 1 && flat.dtype == options_.dtype && !groups_.host;
  return in_place ? 0 : flat.shard_elems * options_.shards * bytes_of(options_.dtype);
}

void Hooks::prefetch(std::size_t unit) {
  if (std::exchange(states_[unit].gathered, true)) return;
  const FlatParameter& flat = units_[unit];
  const Count stored_bytes = flat.shard_elems * bytes_of(flat.dtype);
  const Slot slot = posted(gather_slot);
  states_[unit].in_flight = true;
  block_.allocate(MemoryKind::weights, gathered_bytes(unit));
  if (groups_.host) groups_.host->to_device(block_, "parameters", stored_bytes, slot);
  if (flat.dtype != options_.dtype)
    block_.compute("cast", ElementwiseKernel{stored_bytes + flat.shard_elems * bytes_of(options_.dtype)});
  block_.all_gather(backward_ ? "unshard for backward" : "unshard", groups_.shard, options_.dtype, flat.shard_elems,
                    slot, groups_.host ? slot : no_slot);
}

void Hooks::await(std::size_t unit) {
  prefetch(unit);
  if (std::exchange(states_[unit].in_flight, false)) block_.wait(posted(gather_slot));
  block_.compute("hooks", HostOperations{hook_operations + std::ssize(units_[unit].tensors)});
}

void Hooks::reshard(std::size_t unit) {
  if (!std::exchange(states_[unit].gathered, false)) return;
  if (std::exchange(states_[unit].in_flight, false)) block_.wait(posted(gather_slot));
  block_.compute("hooks", HostOperations{hook_operations + std::ssize(units_[unit].tensors)});
  block_.free(MemoryKind::weights, gathered_bytes(unit));
}

// Recomputation runs the forward hooks again, but those of a unit that backward has entered do nothing.
void Hooks::before_forward(std::size_t unit) {
  if (!states_[unit].in_backward) await(unit);
}

void Hooks::after_forward(std::size_t unit) {
  if (!states_[unit].in_backward && reshards_after_forward(unit)) reshard(unit);
}

void Hooks::begin_backward() {
  backward_ = true;
  for (std::size_t unit = 0; unit < units_.size(); ++unit)
    states_[unit] = {.gathered = !reshards_after_forward(unit), .awaits_backward = units_[unit].has_backward};
}

void Hooks::prefetch_for_backward(std::size_t unit) {
  if (unit > 0 && states_[unit - 1].awaits_backward) prefetch(unit - 1);
}

void Hooks::before_backward(std::size_t unit) {
  if (!std::exchange(states_[unit].awaits_backward, false)) return;
  states_[unit].in_backward = true;
  await(unit);
  if (options_.backward_prefetch == BackwardPrefetch::pre) prefetch_for_backward(unit);
}

// Autograd finds each tensor's gradient, and joins them into the flat one. Under no_sync that stays unsharded.
void Hooks::after_backward(std::size_t unit) {
  const FlatParameter& flat = units_[unit];
  if (!states_[unit].in_backward || !(flat.trained || flat.input_needs_gradient)) return;
  const Count gradient_bytes = flat.trained ? flat.shard_elems * options_.shards * bytes_of(options_.dtype) : 0;
  const bool adds = options_.no_sync && !position_.first;
  if (flat.trained) {
    block_.allocate(MemoryKind::gradients, 2 * gradient_bytes);
    block_.compute("flatten gradients", ElementwiseKernel{(adds ? 5 : 2) * gradient_bytes, adds ? 2 : 1});
    block_.free(MemoryKind::gradients, (adds ? 2 : 1) * gradient_bytes);
  }
  if (syncs() || options_.reshards) reshard(unit);
  if (options_.backward_prefetch == BackwardPrefetch::post) prefetch_for_backward(unit);
  if (!flat.trained || !syncs()) return;
  block_.free(MemoryKind::gradients, gradient_bytes);
  reduce(flat);
}

void Hooks::reduce(const FlatParameter& unit) {
  const DType dtype = options_.reduce_dtype;
  const Count whole_elems = unit.shard_elems * options_.shards;
  const Count stored_bytes = unit.shard_elems * bytes_of(unit.dtype);
  const bool adds = !options_.no_sync && !position_.first;
  block_.allocate(MemoryKind::buffers, whole_elems * bytes_of(dtype));
  block_.wait(posted(reduce_slot));
  block_.free(MemoryKind::buffers, std::exchange(reducing_bytes_, whole_elems * bytes_of(dtype)));
  // The gradient is cast and divided before the call, and the result divided, cast and added after it.
  const Count cast_bytes = dtype == options_.dtype ? 0 : whole_elems * (bytes_of(options_.dtype) + bytes_of(dtype));
  block_.compute("scale gradients",
                 ElementwiseKernel{cast_bytes + 2 * reducing_bytes_ + (adds ? 7 : 4) * stored_bytes, adds ? 4 : 3});
  block_.reduce_scatter("gradients", groups_.shard, dtype, unit.shard_elems, posted(reduce_slot));
  block_.all_reduce("gradients across replicas", groups_.replica, dtype, unit.shard_elems, posted(replica_slot),
                    posted(reduce_slot));
  if (groups_.host) {
    groups_.host->to_host(block_, "gradients", stored_bytes, posted(offload_slot),
                          posted(options_.replicas > 1 ? replica_slot : reduce_slot));
  } else if (!adds) {
    block_.allocate(MemoryKind::gradients, stored_bytes);
  }
}

void Hooks::end_backward() {
  for (std::size_t unit = 0; unit < units_.size() && (syncs() || options_.reshards); ++unit) reshard(unit);
  for (const Slot slot : {reduce_slot, replica_slot, offload_slot}) block_.wait(posted(slot));
  block_.free(MemoryKind::buffers, reducing_bytes_);
}

}  // namespace tutti::flat_fsdp
