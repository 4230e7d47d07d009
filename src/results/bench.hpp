#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/collective.hpp"
#include "base/statistics.hpp"
#include "cluster/placement.hpp"
#include "results/setting.hpp"

// Times are in microseconds per call. Bandwidths are in decimal GB/s, as in nccl-tests.

namespace tutti {

/// The same call with its output over its input.
struct InPlaceFigures {
  double time_us = 0;
  std::optional<Count> wrong;
};

struct PairFigures {
  double one_way_us = 0;
  double round_trip_us = 0;
  double one_way_gbs = 0;  ///< Over a window of messages.
  double two_way_gbs = 0;  ///< Both directions together.
  Count window = 0;
};

/// The call with another collective, or with compute, beside it.
struct OverlapFigures {
  std::string beside;
  double beside_alone_us = 0;
  double together_us = 0;  ///< The call itself.
  double beside_together_us = 0;
  double both_us = 0;  ///< Until both have ended.
  double overlap = 0;  ///< The time saved over one after the other, as a share of the shorter: 0 none, 1 all.
};

struct QuantisedFigures {
  Count bits = 0;
  Count wire_bytes = 0;  ///< What the buffer comes to, with its scales.
  double quantise_us = 0;
  double send_us = 0;
  double restore_us = 0;
  double max_error = 0;  ///< Both errors are relative to the root mean square of the exact result.
  double rms_error = 0;
};

/// One operation at one size, in one group.
struct BenchPoint {
  std::string op;
  /// Set if the row times one even, unquantised call, so that CostModel::collective describes it. `send` stands for
  /// every rank sending to the next, or for one pair.
  std::optional<Collective> collective;
  DType dtype = DType::fp32;
  std::string reduction = "none";
  Count root = -1;
  Count group = 0;  ///< Index into BenchResult::groups.
  Count ranks = 1;  ///< Of the group.
  Count nodes = 1;  ///< Hosts that hold one of them.
  Count bytes = 0;  ///< The larger of one rank's input and output.
  Count elems = 0;  ///< nccl-tests' count: for each rank, where the buffer is divided among them.
  double time_us = 0;
  double algbw_gbs = 0;
  double busbw_gbs = 0;
  std::optional<Count> wrong;  ///< Elements, over all ranks. Nothing if unchecked.
  Spread iterations_us;        ///< Of the slowest rank in each iteration.
  Count slowest_rank = 0;
  std::optional<double> expected_us;
  std::optional<double> gflops;  ///< Of a GEMM alone.
  std::optional<InPlaceFigures> in_place;
  std::optional<PairFigures> pair;
  std::optional<OverlapFigures> overlap;
  std::optional<QuantisedFigures> quantised;

  /// In place and out of place.
  Count all_wrong() const { return wrong.value_or(0) + (in_place ? in_place->wrong.value_or(0) : 0); }
  double in_place_speedup() const { return in_place && in_place->time_us > 0 ? time_us / in_place->time_us : 1; }
};

struct BenchResult {
  RunSetting setting;
  std::string cluster;                     ///< What the expected times are for. Empty if there are none.
  std::vector<std::vector<Count>> groups;  ///< The ranks of each. They all ran at once.
  Count warmups = 0;
  Count iterations = 0;
  bool blocking = false;
  std::vector<BenchPoint> points;
  std::string error;      ///< Why the run ended early. Empty if it did not.
  bool too_slow = false;  ///< It failed --min-busbw. This is not stored.

  BenchmarkGroup group_of(const BenchPoint& point) const {
    BenchmarkGroup group{point.ranks, point.nodes, 0, point.collective == Collective::send && !point.pair};
    for (const std::vector<Count>& members : groups) group.all_ranks += std::ssize(members);
    return group;
  }
};

/// In place and out of place.
Count total_wrong(const BenchResult& result);

/// One row for concurrent groups: the slowest, with the wrong elements of all.
std::vector<BenchPoint> slowest_of_groups(const BenchResult& result);
/// In place and out of place, as the footer of nccl-tests gives it.
double mean_busbw_gbs(std::span<const BenchPoint> rows);

}  // namespace tutti
