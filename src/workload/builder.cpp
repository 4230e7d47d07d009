#include "workload/builder.hpp"

#include <utility>

namespace tutti {
namespace {

Comm sized_call(Collective op, GroupId group, DType dtype, Count in_elems, Count out_elems, Slot slot, Count peer = 0) {
  return {.op = op,
          .dtype = dtype,
          .slot = slot,
          .group = group,
          .peer = peer,
          .in_elems = in_elems,
          .out_elems = out_elems};
}

}  // namespace

void BlockBuilder::append(const Op& op) {
  constexpr std::size_t usual_block_size = 8;
  if (ops_.empty()) ops_.reserve(usual_block_size);
  ops_.push_back(op);
}

void BlockBuilder::compute(std::string_view label, const Kernel& kernel) { append({kernel, label}); }

void BlockBuilder::comm(std::string_view label, const Comm& call) {
  if (workload_->groups[call.group].size > 1) append({call, label});
}

void BlockBuilder::all_reduce(std::string_view label, GroupId group, DType dtype, Count elems, Slot slot, Slot after) {
  Comm call = sized_call(Collective::all_reduce, group, dtype, elems, elems, slot);
  call.after = after;
  comm(label, call);
}

void BlockBuilder::read_sum(std::string_view label, GroupId group, DType dtype) {
  if (workload_->groups[group].size == 1) return;
  all_reduce(label, group, dtype, 1);
  synchronize();
}

void BlockBuilder::all_gather(std::string_view label, GroupId group, DType dtype, Count shard_elems, Slot slot,
                              Slot after) {
  const Count whole = shard_elems * workload_->groups[group].size;
  Comm call = sized_call(Collective::all_gather, group, dtype, shard_elems, whole, slot);
  call.after = after;
  comm(label, call);
}

void BlockBuilder::reduce_scatter(std::string_view label, GroupId group, DType dtype, Count shard_elems, Slot slot) {
  const Count whole = shard_elems * workload_->groups[group].size;
  comm(label, sized_call(Collective::reduce_scatter, group, dtype, whole, shard_elems, slot));
}

void BlockBuilder::all_to_all(std::string_view label, GroupId group, DType dtype, Count elems, Slot slot) {
  comm(label, sized_call(Collective::all_to_all, group, dtype, elems, elems, slot));
}

void BlockBuilder::broadcast(std::string_view label, GroupId group, DType dtype, Count elems, Slot slot) {
  comm(label, sized_call(Collective::broadcast, group, dtype, elems, elems, slot));
}

void BlockBuilder::barrier(std::string_view label, GroupId group) {
  comm(label, sized_call(Collective::barrier, group, DType::uint8, 0, 0, no_slot));
}

void BlockBuilder::send(std::string_view label, GroupId group, Count offset, DType dtype, Count elems, Slot slot) {
  comm(label, sized_call(Collective::send, group, dtype, elems, 0, slot, offset));
}

void BlockBuilder::recv(std::string_view label, GroupId group, Count offset, DType dtype, Count elems, Slot slot) {
  comm(label, sized_call(Collective::recv, group, dtype, 0, elems, slot, offset));
}

void BlockBuilder::end_batch() {
  for (std::size_t i = batch_start_; i + 1 < ops_.size(); ++i) std::get<Comm>(ops_[i].action).batch_continues = true;
}

void BlockBuilder::copy(std::string_view label, const Copy& copy) {
  if (copy.bytes > 0) append({copy, label});
}

void BlockBuilder::wait(Slot slot) {
  if (slot != no_slot) append({Wait{.slot = slot}});
}

void BlockBuilder::synchronize(Slot slot) { append({Wait{.slot = slot, .host = true}}); }

void BlockBuilder::allocate(MemoryKind kind, Count bytes, bool on_host) {
  if (bytes != 0) append({Memory{kind, bytes, on_host}});
}

void BlockBuilder::run(BlockId block, Count times) {
  if (block == no_block || times <= 0) return;
  Repeat* last = ops_.empty() ? nullptr : std::get_if<Repeat>(&ops_.back().action);
  if (last != nullptr && last->block == block) {
    last->times += times;
  } else {
    append({Repeat{block, times}});
  }
}

BlockId BlockBuilder::finish(std::string_view name) {
  if (ops_.empty()) return no_block;
  workload_->blocks.push_back({name, std::exchange(ops_, {})});
  return static_cast<BlockId>(workload_->blocks.size() - 1);
}

}  // namespace tutti
