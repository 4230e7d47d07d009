#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/collective.hpp"
#include "base/statistics.hpp"
#include "cluster/cluster.hpp"
#include "results/loaded_workload.hpp"
#include "results/setting.hpp"

namespace tutti {

enum class ComputeMode : std::uint8_t { skip, wait, run };
inline constexpr std::string_view compute_mode_names[] = {"skip", "wait", "run"};

/// The calls of one operation, group and size. A call's time runs from its start on its stream to its end, so it holds
/// any wait for other ranks. Each call of a batch has the batch's time.
struct ReplayRow {
  Collective op = Collective::barrier;
  std::string group;
  Count group_size = 1;
  DType dtype = DType::uint8;
  Count bytes = 0;
  Count calls = 0;  ///< In one step, of the rank that makes most.
  double mean_s = 0;
  double min_s = 0;
  double max_s = 0;
  std::optional<double> predicted_s;  ///< With nothing beside it.

  double bus_bytes_per_second() const {
    return mean_s > 0 ? static_cast<double>(bytes) * bus_factor(op, group_size) / mean_s : 0;
  }
};

/// A TimelineEvent that owns its text.
struct ReplayEvent {
  Count rank = 0;
  std::string stream;
  std::string label;
  double start_s = 0;
  double end_s = 0;
  Count bytes = 0;
};

struct ReplayResult {
  RunSetting setting;
  ComputeMode compute = ComputeMode::skip;
  Count job_ranks = 1;
  std::shared_ptr<const Workload> workload;  ///< As it ran.
  std::vector<std::string> changes;          ///< How what ran differs from the workload.
  Count calls = 0;                           ///< Of rank 0 in one step.
  Count buffer_bytes = 0;                    ///< For messages, on the rank that has most.
  std::optional<double> setup_s;
  std::vector<double> steps_s;  ///< The slowest rank's time for each.
  std::string cluster;          ///< Empty if nothing is predicted.
  std::optional<double> predicted_step_s;
  std::optional<Count> wrong;   ///< Elements, over all ranks and phases. Nothing if unchecked.
  std::string first_wrong;      ///< The lowest rank's first call with one.
  std::vector<ReplayRow> rows;  ///< By falling time in a step.
  std::vector<ReplayEvent> timeline;
  std::string error;  ///< Why the run ended early. The times are then the reporting rank's alone.
};

/// With what the command was given, which a page names and draws.
struct ReplayOfInput : ReplayResult {
  LoadedWorkload input;
  std::optional<Cluster> predicted_for;
};

}  // namespace tutti
