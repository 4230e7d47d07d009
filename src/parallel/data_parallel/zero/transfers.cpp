#include "parallel/data_parallel/zero/transfers.hpp"

#include <algorithm>
#include <bit>

namespace tutti::zero {

GatherWriter::GatherWriter(const Engine& engine, BlockBuilder& block, Position position)
    : engine_(engine),
      block_(block),
      gather_of_(engine.parameters.size()),
      has_secondary_(engine.parameters.size(), !position.first) {}

// There is a call for each group and type: those with a secondary copy go first, and adapters of another type last.
void GatherWriter::start(std::string_view label, std::span<const std::size_t> parameters) {
  const auto kind_of = [&](std::size_t parameter) {
    const bool is_nearby = engine_.groups.secondary && has_secondary_[parameter];
    return (is_nearby ? 0 : 2) + (engine_.dtype_of(parameter) == engine_.dtype() ? 0 : 1);
  };
  for (int kind = 0; kind < 4 && !parameters.empty(); ++kind) {
    alike_.clear();
    std::ranges::copy_if(parameters, std::back_inserter(alike_),
                         [&](std::size_t each) { return kind_of(each) == kind; });
    if (!alike_.empty()) start_in(kind < 2 ? *engine_.groups.secondary : engine_.groups.shards, label, alike_);
  }
}

void GatherWriter::start_in(GroupId group, std::string_view label, std::span<const std::size_t> parameters) {
  const DType dtype = engine_.dtype_of(parameters.front());
  // With every slot in flight, the oldest gather is the one that compute needs next anyway.
  if (free_slots_ == 0) finish_through(finished_ + 1);
  Gather gather{.slot = static_cast<Slot>(std::countr_zero(free_slots_))};
  free_slots_ &= free_slots_ - 1;
  Count shard = 0;
  for (const std::size_t parameter : parameters) {
    shard += engine_.shard_of(parameter);
    gather_of_[parameter] = gathers_.size() + 1;
  }
  const Count gathered_bytes = shard * engine_.ranks() * bytes_of(dtype);
  block_.allocate(MemoryKind::weights, gathered_bytes);
  const bool from_host = engine_.options.offloads_parameters && group == engine_.groups.shards;
  const auto post = [&](Count elems) {
    if (from_host) engine_.groups.host->to_device(block_, "parameters", elems * bytes_of(dtype), gather.slot);
    block_.all_gather(label, group, dtype, elems * engine_.ranks() / engine_.workload.groups[group].size, gather.slot,
                      from_host ? gather.slot : no_slot);
  };
  if (engine_.options.sequential_gathers) {
    for (const std::size_t parameter : parameters) post(engine_.shard_of(parameter));
  } else {
    post(shard);
    // The result holds rank after rank, and each parameter is then pieced together from it.
    if (parameters.size() > 1 && engine_.ranks() > 1) gather.copy_out = {2 * gathered_bytes, std::ssize(parameters)};
  }
  gathers_.push_back(gather);
}

void GatherWriter::wait_for(const Visit& module) {
  for (std::size_t parameter = module.first; parameter < module.first + module.count; ++parameter)
    finish_through(gather_of_[parameter]);
}

void GatherWriter::drop(std::span<const std::size_t> parameters) {
  Count shard_bytes = 0;
  for (const std::size_t parameter : parameters) {
    shard_bytes += engine_.shard_bytes(parameter);
    has_secondary_[parameter] = true;
  }
  block_.free(MemoryKind::weights, shard_bytes * engine_.ranks());
}

// Gathers are waited for in the order in which they began.
void GatherWriter::finish_through(std::size_t count) {
  for (; finished_ < count; ++finished_) {
    const Gather& gather = gathers_[finished_];
    free_slots_ |= std::uint64_t{1} << gather.slot;
    if (engine_.ranks() > 1 || engine_.options.offloads_parameters) block_.wait(gather.slot);
    if (gather.copy_out.bytes > 0) block_.compute("all-gather copy-out", gather.copy_out);
  }
}

void ReductionWriter::add(std::size_t parameter) {
  if (elems_ + engine_.elems_of(parameter) > engine_.options.reduce_bucket_size) send();
  elems_ += engine_.elems_of(parameter);
  shard_ += engine_.shard_of(parameter);
  ++tensors_;
}

void ReductionWriter::end_backward() {
  send();
  for (Slot turn = 0; turn < reductions_in_flight; ++turn) finish(turn);
}

void ReductionWriter::finish(Slot turn) {
  if (staged_bytes_.at(turn) == 0) return;
  if (engine_.options.overlaps) block_.wait(gradient_slot + turn);
  block_.free(MemoryKind::buffers, std::exchange(staged_bytes_.at(turn), 0));
}

void ReductionWriter::send() {
  if (tensors_ == 0) return;
  const ZeroOptions& options = engine_.options;
  const bool in_buffer = options.contiguous_gradients && elems_ <= options.reduce_bucket_size;
  const DType dtype = options.communication_dtype;
  const Count wire_bytes = shard_ * engine_.ranks() * bytes_of(dtype);
  finish(turn_);
  staged_bytes_.at(turn_) = wire_bytes + (in_buffer ? 0 : engine_.model_bytes(elems_));
  block_.allocate(MemoryKind::buffers, staged_bytes_.at(turn_));
  // Gradients are copied into the bucket, sorted by owner and divided; the result is added to the rank's own.
  const Count moved_bytes =
      (in_buffer ? 3 : 1) * engine_.model_bytes(elems_) + 3 * wire_bytes + 3 * engine_.accumulated_bytes(shard_);
  block_.compute("fill bucket", ElementwiseKernel{moved_bytes, 2 * tensors_ + 2});
  const Slot slot = options.overlaps ? static_cast<Slot>(gradient_slot + turn_) : no_slot;
  if (in_buffer && !options.reduce_scatter) {
    block_.all_reduce("gradient bucket", engine_.groups.shards, dtype, elems_, slot);
  } else {
    block_.reduce_scatter("gradient bucket", engine_.groups.shards, dtype, shard_, slot);
  }
  pass_on(slot);
  if (!options.overlaps) finish(turn_);
  turn_ = static_cast<Slot>((turn_ + 1) % reductions_in_flight);
  elems_ = shard_ = tensors_ = 0;
}

// The sum that the host keeps makes a round trip in every micro-batch, and the last also sends it as fp32.
void ReductionWriter::pass_on(Slot slot) {
  const ZeroGroups& groups = engine_.groups;
  if (groups.replicas && position_.last) {
    block_.all_reduce("gradients across replicas", *groups.replicas, engine_.options.optimizer.gradient_dtype, shard_,
                      slot, slot);
  }
  if (!engine_.offloads()) return;
  groups.host->to_device(block_, "accumulated gradients", engine_.accumulated_bytes(shard_), slot, slot);
  groups.host->to_host(block_, "accumulated gradients", engine_.accumulated_bytes(shard_), slot, slot);
  if (position_.last) groups.host->to_host(block_, "gradients", shard_ * bytes_of(DType::fp32), slot, slot);
}

}  // namespace tutti::zero
