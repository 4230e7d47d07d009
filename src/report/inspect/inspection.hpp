#pragma once

#include <span>
#include <string>

#include "report/table.hpp"
#include "results/inspection.hpp"

namespace tutti {

/// What `inspect` has to say of a file, or of two, in each form.
struct Inspection {
  Value data = Value::object();
  std::string text;
  Table rows{{}};       ///< For CSV.
  bool failed = false;  ///< A threshold was passed.

  void add_line(std::string_view line);
  void add_table(const Table& table);
  /// The layer types and their order, for a model that lists them.
  void add_layers(const Model& model);
  /// Who is missing or late, in the text and the data.
  void add_arrivals(const Arrivals& arrivals);
};

Inspection inspect_calls(const CallSummary& summary);
Inspection inspect_comparison(const WorkloadComparison& comparison);
Inspection inspect_benchmarks(std::span<const BenchmarkRun> runs, const BenchmarkCheck& check);
Inspection inspect_comparison(std::span<const BenchmarkRun> runs, const BenchmarkComparison& comparison);
Inspection inspect_hang(const Hang& hang);
std::string suspect_in_words(const Hang::Suspect& suspect);
Inspection inspect_model(const Model& model);
Inspection inspect_compute_times(const AiobTimes& times);
/// The plain members of an object, under the key `name`.
Inspection inspect_settings(std::string_view name, const Value& settings);

}  // namespace tutti
