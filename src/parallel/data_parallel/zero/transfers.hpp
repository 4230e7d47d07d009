#pragma once

#include <array>
#include <span>

#include "parallel/data_parallel/zero/engine.hpp"
#include "parallel/data_parallel/zero/module_walk.hpp"
#include "parallel/slots.hpp"

// What stage 3 sends and copies during one micro-batch.

namespace tutti::zero {

/// ZeRO lets the host run only a few reductions ahead.
inline constexpr Slot reductions_in_flight = 2;

/// Writes the gathers that the coordinator asks for, and waits for each where a parameter of it is first used.
class GatherWriter {
 public:
  GatherWriter(const Engine& engine, BlockBuilder& block, Position position);

  void start(std::string_view label, std::span<const std::size_t> parameters);
  void wait_for(const Visit& module);
  void drop(std::span<const std::size_t> parameters);

 private:
  struct Gather {
    Slot slot = no_slot;
    ElementwiseKernel copy_out;
  };

  void start_in(GroupId group, std::string_view label, std::span<const std::size_t> parameters);
  void finish_through(std::size_t count);

  static_assert(slot_count == 64);

  const Engine& engine_;
  BlockBuilder& block_;
  std::vector<Gather> gathers_;
  std::vector<std::size_t> gather_of_;  ///< For each parameter, the number of its last gather, from 1.
  std::vector<bool> has_secondary_;     ///< Under hpZ, from a parameter's first drop in a step on.
  std::vector<std::size_t> alike_;
  std::size_t finished_ = 0;
  std::uint64_t free_slots_ = ~std::uint64_t{0} << (gradient_slot + reductions_in_flight);
};

/// Fills and sends the buckets of gradients.
class ReductionWriter {
 public:
  ReductionWriter(const Engine& engine, BlockBuilder& block, Position position)
      : engine_(engine), block_(block), position_(position) {}

  void add(std::size_t parameter);
  void end_backward();

 private:
  void finish(Slot turn);
  void send();
  void pass_on(Slot slot);

  const Engine& engine_;
  BlockBuilder& block_;
  Position position_;
  Count elems_ = 0;
  Count shard_ = 0;
  Count tensors_ = 0;
  Slot turn_ = 0;
  std::array<Count, reductions_in_flight> staged_bytes_{};
};

}  // namespace tutti::zero
