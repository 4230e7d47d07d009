#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "base/warnings.hpp"
#include "cluster/cost.hpp"
#include "plan/calibration_fit.hpp"
#include "workload/workload.hpp"

namespace tutti {

struct MeasuredKernel {
  Kernel kernel;
  double seconds = 0;
};

struct MeasuredCollective {
  Collective op = Collective::all_reduce;
  Count bytes = 0;
  Placement placement;
  double seconds = 0;
};

/// GEMMs, alone and started together with a collective.
struct MeasuredOverlap {
  double alone_s = 0;
  double together_s = 0;
  double collective_s = 0;  ///< Beside them.
};

/// One kind of measurement against its predictions. Errors are predicted over measured, less one.
struct CalibrationErrors {
  std::vector<double> measured_s;
  std::vector<double> before;
  std::vector<double> after;
  std::vector<double> left_out;  ///< Of each, by a fit that did not see it. Empty if no such fits were made.
};

struct CalibrationStage {
  std::string_view measured;  ///< "kernels", "collectives", "overlaps", "replays" or "runs".
  CalibrationErrors errors;
};

/// Calls `visit(seen, unseen)` for each of up to eight ways to leave some of the items out: with the others, and with
/// the indices of those. Each item is left out once, but a lone one never.
template <typename Item, typename Visit>
void for_each_fold(std::span<const Item> items, Visit visit) {
  const std::size_t folds = items.size() > 1 ? std::min<std::size_t>(items.size(), 8) : 0;
  for (std::size_t fold = 0; fold < folds; ++fold) {
    std::vector<Item> seen;
    std::vector<std::size_t> unseen;
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (i % folds == fold) {
        unseen.push_back(i);
      } else {
        seen.push_back(items[i]);
      }
    }
    visit(std::span<const Item>(seen), std::span<const std::size_t>(unseen));
  }
}

std::vector<double> errors_under(std::span<const Observation> observations, const Adjustment& adjustment);
CalibrationErrors errors_before(std::span<const Observation> observations);

Observation observe_collective(const MeasuredCollective& measured, Cluster cluster);

/// Fits the kernels' constants. A CPU has no data sheet, so its peaks are taken from the profile too.
/// Elementwise kernels that fit in a cache are left out, since a training step's tensors do not.
CalibrationErrors calibrate_device(Cluster& cluster, std::span<const MeasuredKernel> profile);

/// Fits the links' constants. With `open_line_rate`, `network_gbps` is a guess, and is measured too.
CalibrationErrors calibrate_links(Cluster& cluster, std::span<const MeasuredCollective> measured, bool open_line_rate);

/// Sets `kernels.overlap_slowdown` to the median of what the measurements show.
CalibrationErrors calibrate_overlap(Cluster& cluster, std::span<const MeasuredOverlap> measured);

/// The links and then the overlap, with a stage for each that has measurements. A CPU cluster's line rate is only a
/// guess, and is measured too unless the user has stated it.
std::vector<CalibrationStage> calibrate_on_benchmarks(Cluster& cluster, std::span<const MeasuredCollective> calls,
                                                      std::span<const MeasuredOverlap> overlaps, bool line_rate_stated);

/// Warns of each stage whose measurements the fit has left far off, and throws Error if by more than a factor of two.
void check_fit(std::span<const CalibrationStage> stages, Warnings& warnings);

}  // namespace tutti
