#pragma once

#include "measure/bench/pattern.hpp"
#include "measure/bench/stopwatch.hpp"
#include "results/bench.hpp"
#include "results/hosts.hpp"

namespace tutti {

inline constexpr double us_per_s = 1e6;

/// Groups that run at once, and this rank's own among them.
class BenchGroups {
 public:
  BenchGroups(Transport& transport, std::vector<std::vector<Count>> groups, std::string_view name);

  const std::vector<std::vector<Count>>& all() const { return groups_; }
  /// Null if this rank is in none.
  Communicator* own() const { return own_.get(); }

 private:
  std::vector<std::vector<Count>> groups_;
  std::unique_ptr<Communicator> own_;
};

class MessageMemory {
 public:
  Buffer in;
  Buffer out;

  void allocate(Device& device, const Footprint& footprint, std::string_view what);

  // On a GPU these bind the calls to the next part of the buffers, as nccl-tests does for each call, so that the L2
  // cache does not flatter them. On a CPU the calls stay where they are, as in MPI's benchmarks.
  void move_on(Pattern& pattern, bool in_place = false) {
    if (!moves_) return;
    advance(pattern.footprint(in_place));
    pattern.bind(in.data() + in_offset_, out.data() + out_offset_, in_place);
  }
  void move_on(std::span<Call> calls, const Communicator& group);

 private:
  void advance(const Footprint& needed);

  bool moves_ = false;
  Count in_offset_ = 0;
  Count out_offset_ = 0;
};

struct GroupTiming {
  double time_us = 0;
  Count slowest_rank = 0;
  Spread iterations_us;
};

/// What the kinds of measurement share. Every rank makes the same calls, and gets the figures of every group.
struct BenchSession {
  Transport& transport;
  const BenchPlan& plan;
  HostMap hosts;
  BenchGroups groups;
  MessageMemory memory;
  std::uint64_t serial = 0;  ///< Of the last data that was written.

  std::vector<GroupTiming> timings(const Laps& own);
  std::vector<double> sums(double own);
  std::vector<double> maxima(double own);

  /// A row for each group, with its size, these times and the bandwidths that follow.
  std::vector<BenchPoint> points(const BenchCase& what, const Laps& own);

  /// Makes the plan's checked calls through `run`, and gives each group's wrong elements. Idle ranks give no patterns.
  std::vector<std::optional<Count>> check(std::span<const Pattern* const> patterns, const std::function<void()>& run);
};

/// Decimal GB/s.
double gbs_of(double bytes, double time_us);

}  // namespace tutti
