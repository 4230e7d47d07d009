#pragma once

#include <optional>
#include <span>
#include <string>

#include "cluster/cluster.hpp"
#include "logs/benchmark_log.hpp"
#include "model/model.hpp"
#include "report/table.hpp"
#include "traces/aicb/aiob.hpp"
#include "traces/trace.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// What `inspect` has to say of a file, or of two.
struct Inspection {
  Value data = Value::object();
  std::string text;
  Table rows{{}};       ///< For CSV.
  bool failed = false;  ///< A threshold was passed.

  void add_line(std::string_view line);
  void add_table(const Table& table);
  /// The layer types and their order, for a model that lists them.
  void add_layers(const Model& model);
};

/// The first rank's calls as the files list them, and who arrives late or never if several ranks are listed.
Inspection inspect_trace(const Trace& trace);
/// The first rank's calls, in set-up and one step.
Inspection inspect_workload(const Workload& workload);
/// The steps' first differing call, and their totals. With a threshold, more bytes than that in `now` fail.
Inspection compare_workloads(const Workload& now, const Workload& before, std::optional<double> threshold);

/// With a cluster, beside the times that it should give. With a threshold too, falling further behind those fails.
Inspection inspect_benchmarks(std::span<const BenchmarkRun> runs, const Cluster* cluster,
                              std::optional<double> threshold, Warnings& warnings);
/// Fails if a size is slower in `now` by more than the threshold, a fraction. Throws InputError if no size is in both.
Inspection compare_benchmarks(std::span<const BenchmarkRun> now, std::span<const BenchmarkRun> before, double threshold,
                              Warnings& warnings);

Inspection inspect_model(const Model& model);
Inspection inspect_compute_times(const AiobTimes& times);
/// The plain members of an object, under the key `name`.
Inspection inspect_settings(std::string_view name, const Value& settings);

}  // namespace tutti
