#pragma once

#include "measure/bench/plan.hpp"
#include "measure/calls.hpp"

namespace tutti {

/// One row's worth of a plan.
struct BenchCase {
  const BenchOp* op = nullptr;
  DType dtype = DType::fp32;
  ReduceOp reduction = ReduceOp::sum;
  Count root = 0;
  Count bytes = 0;  ///< As asked for.
  Count bits = 32;
};

struct PatternSize {
  Count elems = 0;  ///< nccl-tests' count.
  Count bytes = 0;
  double bus_factor = 1;
};

/// Rounds down to whole elements, and each member's share to 16 bytes, as nccl-tests does.
PatternSize size_of(const BenchCase& what, Count members);

/// Calls that have no in-place form stay out of place.
constexpr bool has_in_place(Collective op) { return !is_point_to_point(op) && op != Collective::all_to_all; }

/// One member's calls for a case: a collective, or a batch of sends and receives.
class Pattern {
 public:
  Pattern(const BenchCase& what, std::span<const Count> weights, Communicator& group);
  Pattern(const Pattern&) = delete;
  Pattern& operator=(const Pattern&) = delete;

  Footprint footprint(bool in_place) const;
  void bind(std::byte* in, std::byte* out, bool in_place = false);

  void run() const { run_calls(group_, calls_); }
  Request post() const { return post_calls(group_, calls_); }

  void prepare(Device& device, std::uint64_t serial) const;
  Count wrong(Device& device, std::uint64_t serial) const;

 private:
  void make_uneven(Call call, std::span<const Count> weights);

  Communicator& group_;
  std::vector<Call> calls_;
  std::vector<Count> in_counts_;
  std::vector<Count> out_counts_;
};

}  // namespace tutti
