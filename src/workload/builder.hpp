#pragma once

#include "workload/workload.hpp"

namespace tutti {

/// Writes one block. Calls in a group of one, empty blocks and zero bytes are dropped, so callers need not ask.
class BlockBuilder {
 public:
  explicit BlockBuilder(Workload& workload) : workload_(&workload) {}

  void compute(std::string_view label, const Kernel& kernel);

  void comm(std::string_view label, const Comm& call);
  void all_reduce(std::string_view label, GroupId group, DType dtype, Count elems, Slot slot = no_slot,
                  Slot after = no_slot);
  /// An all-reduce of one element, whose result the host reads.
  void read_sum(std::string_view label, GroupId group, DType dtype);
  /// `shard_elems` is one rank's input.
  void all_gather(std::string_view label, GroupId group, DType dtype, Count shard_elems, Slot slot = no_slot,
                  Slot after = no_slot);
  /// `shard_elems` is one rank's output.
  void reduce_scatter(std::string_view label, GroupId group, DType dtype, Count shard_elems, Slot slot = no_slot);
  void all_to_all(std::string_view label, GroupId group, DType dtype, Count elems, Slot slot = no_slot);
  /// From the group's first member.
  void broadcast(std::string_view label, GroupId group, DType dtype, Count elems, Slot slot = no_slot);
  void barrier(std::string_view label, GroupId group);
  /// `offset` is the peer's position in the group less one's own.
  void send(std::string_view label, GroupId group, Count offset, DType dtype, Count elems, Slot slot = no_slot);
  void recv(std::string_view label, GroupId group, Count offset, DType dtype, Count elems, Slot slot = no_slot);

  /// The sends and receives between these two calls form one batch. They must have the same group and slot.
  void begin_batch() { batch_start_ = ops_.size(); }
  void end_batch();

  void copy(std::string_view label, const Copy& copy);

  void wait(Slot slot);
  /// The host waits for the device, and for the slot if one is given.
  void synchronize(Slot slot = no_slot);

  void allocate(MemoryKind kind, Count bytes, bool on_host = false);
  void free(MemoryKind kind, Count bytes) { allocate(kind, -bytes); }

  /// Runs of the same block in a row become one operation.
  void run(BlockId block, Count times = 1);

  /// Runs what `write` puts into a block of its own.
  void repeat(Count times, const auto& write) {
    BlockBuilder inner(*workload_);
    write(inner);
    run(inner.finish(), times);
  }

  /// An operation of another block, as it is.
  void append(const Op& op);

  bool empty() const { return ops_.empty(); }

  /// Adds the block to the workload and starts anew. Gives no_block if nothing was written.
  BlockId finish(std::string_view name = {});

 private:
  Workload* workload_;
  std::vector<Op> ops_;
  std::size_t batch_start_ = 0;
};

}  // namespace tutti
