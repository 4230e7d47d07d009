#include "report/replay_report.hpp"

#include <fmt/core.h>

#include <ostream>

#include "base/units.hpp"
#include "report/job_text.hpp"
#include "report/page.hpp"
#include "report/run_setting.hpp"
#include "report/table.hpp"
#include "results/replay_file.hpp"

namespace tutti {
namespace {

void print_replay_summary(const ReplayResult& result, std::ostream& out) {
  constexpr std::string_view compute_words[] = {"skipped (--compute wait or run adds it)", "waited out", "executed"};
  const Spread steps = spread_of(result.steps_s);
  Table table({"", ""});
  table.add_row({"Step time", fmt::format("{} (median of {}; {} to {})", human_seconds(steps.median), steps.samples,
                                          human_seconds(steps.min), human_seconds(steps.max))});
  if (result.predicted_step_s) table.add_row({"Predicted", human_seconds(*result.predicted_step_s) + " for what ran"});
  table.add_row({"Compute", std::string(compute_words[static_cast<std::size_t>(result.compute)])});
  table.add_row({"Calls", with_commas(result.calls) + " a step on rank 0"});
  if (result.setup_s) table.add_row({"Set-up", human_seconds(*result.setup_s) + ", once"});
  table.add_row({"Buffers", human_bytes(static_cast<double>(result.buffer_bytes)) + " on the fullest rank"});
  if (result.wrong) {
    table.add_row({"Check", *result.wrong == 0 ? "every element arrived right"
                                               : "FAILED: " + with_commas(*result.wrong) + " wrong elements"});
  }
  table.print(out);
  if (!result.first_wrong.empty()) print_wrapped(out, "First, " + result.first_wrong, "  ");
}

void print_replay_rows(const ReplayResult& result, std::ostream& out) {
  constexpr std::size_t most_rows = 25;
  std::vector<std::string> header{"operation", "group", "type", "size", "calls", "mean", "max", "bus bw"};
  if (!result.cluster.empty()) header.emplace_back("predicted");
  Table table(header);
  for (const ReplayRow& row : std::span(result.rows).first(std::min(most_rows, result.rows.size()))) {
    std::vector<std::string> cells{std::string(name_of(row.op)),    fmt::format("{} ({})", row.group, row.group_size),
                                   std::string(name_of(row.dtype)), human_bytes(static_cast<double>(row.bytes)),
                                   with_commas(row.calls),          human_seconds(row.mean_s),
                                   human_seconds(row.max_s),        human_bandwidth(row.bus_bytes_per_second())};
    if (row.predicted_s) cells.push_back(human_seconds(*row.predicted_s));
    table.add_row(std::move(cells));
  }
  out << '\n';
  table.print(out);
  if (result.rows.size() > most_rows) {
    out << fmt::format("{} rows that take less time are left out; --format csv has all.\n",
                       result.rows.size() - most_rows);
  }
}

void print_replay(const ReplayResult& result, std::ostream& out) {
  print_wrapped(out, "Replayed by " + describe(result.setting), "  ");
  if (!result.cluster.empty()) print_wrapped(out, "Predicted for " + result.cluster, "  ");
  out << '\n';
  print_replay_summary(result, out);
  if (!result.rows.empty()) print_replay_rows(result, out);
  // A run that ends early never gets to give these as warnings.
  if (!result.error.empty()) {
    for (const std::string& change : result.changes) print_wrapped(out, "Note: " + change, "  ");
  }
  print_early_end(out, result.error);
}

void print_replay_csv(const ReplayResult& result, std::ostream& out) {
  print_objects_csv(out, replay_result_to_value(result).at("operations").as_array());
}

}  // namespace

std::vector<TimelineEvent> timeline_of(const ReplayResult& result) {
  std::vector<TimelineEvent> events;
  events.reserve(result.timeline.size());
  for (const ReplayEvent& event : result.timeline) {
    events.push_back({event.rank, event.stream, event.label, event.start_s, event.end_s, event.bytes});
  }
  return events;
}

Report report_of(ReplayOfInput finished) {
  const auto result = std::make_shared<const ReplayOfInput>(std::move(finished));
  const auto page = [result] {
    const LoadedWorkload& input = result->input;
    Value more = Value::object({{"title", input_title(input)}, {"layout", input.job ? layout_text(*input.job) : ""}});
    const Cluster* cluster = result->predicted_for ? &*result->predicted_for : nullptr;
    if (result->error.empty()) more.set("drawings", drawings_value(*result->workload, cluster, timeline_of(*result)));
    return more;
  };
  return {.data = replay_result_to_value(*result),
          .views = {{"table", [result](std::ostream& out) { print_replay(*result, out); }},
                    {"csv", [result](std::ostream& out) { print_replay_csv(*result, out); }}},
          .page = page,
          .status = result->wrong.value_or(0) > 0 ? 1 : 0};
}

}  // namespace tutti
