#include "results/replay_file.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/versioned.hpp"
#include "results/setting_file.hpp"

namespace tutti {
namespace {

constexpr std::string_view replay_kind = "replay";
constexpr int replay_version = 1;

Value::Array replay_operations(const ReplayResult& result) {
  Value::Array rows;
  for (const ReplayRow& row : result.rows) {
    rows.push_back(Value::object({{"op", name_of(row.op)},
                                  {"group", row.group},
                                  {"group_size", row.group_size},
                                  {"dtype", name_of(row.dtype)},
                                  {"bytes", row.bytes},
                                  {"calls", row.calls},
                                  {"mean_s", row.mean_s},
                                  {"min_s", row.min_s},
                                  {"max_s", row.max_s},
                                  {"busbw_gbs", row.bus_bytes_per_second() / 1e9},
                                  {"predicted_s", value_or_null(row.predicted_s)}}));
  }
  return rows;
}

ComputeMode read_compute_mode(const std::string& name) {
  const auto* found = std::ranges::find(compute_mode_names, name);
  if (found == std::end(compute_mode_names))
    fail("compute is {}, but must be one of {}", name, join(compute_mode_names, ", "));
  return static_cast<ComputeMode>(found - std::begin(compute_mode_names));
}

}  // namespace

Value replay_result_to_value(const ReplayResult& result) {
  const Spread steps = spread_of(result.steps_s);
  Value data = result_header(replay_kind, replay_version, result.setting);
  if (!result.error.empty()) data.set("error", result.error);
  data.set("job_ranks", result.job_ranks)
      .set("compute", compute_mode_names[static_cast<std::size_t>(result.compute)])
      .set("changes", Value::array_of(result.changes))
      .set("step_time_s", steps.median)
      .set("step_spread_s", spread_to_value(steps))
      .set("steps_s", Value::array_of(result.steps_s))
      .set("setup_s", value_or_null(result.setup_s))
      .set("calls", result.calls)
      .set("wrong", value_or_null(result.wrong))
      .set("buffer_bytes", result.buffer_bytes);
  if (!result.first_wrong.empty()) data.set("first_wrong", result.first_wrong);
  if (!result.cluster.empty()) {
    data.set("cluster", result.cluster).set("predicted_step_time_s", value_or_null(result.predicted_step_s));
  }
  data.set("operations", replay_operations(result));
  Value::Array events;
  for (const ReplayEvent& event : result.timeline) {
    events.push_back(Value::object({{"rank", event.rank},
                                    {"stream", event.stream},
                                    {"label", event.label},
                                    {"start_s", event.start_s},
                                    {"end_s", event.end_s},
                                    {"bytes", event.bytes}}));
  }
  if (!events.empty()) data.set("timeline", std::move(events));
  return data;
}

ReplaySummary read_replay_summary(const Value& document, std::string_view source) {
  version_of(document, replay_kind, replay_version, source);
  if (const Value* error = document.find("error")) fail("the replay ended early: {}", error->to_text());
  ReplaySummary summary{.setting = read_run_setting(document),
                        .compute = read_compute_mode(document.at("compute").as_string("compute")),
                        .steps = std::ssize(document.at("steps_s").as_array("steps_s")),
                        .step_time_s = document.at("step_time_s").as_number("step_time_s")};
  if (!(summary.step_time_s > 0)) fail("step_time_s is {}, but must be above 0", summary.step_time_s);
  for (const Value& change : document.at("changes").as_array("changes")) summary.changes.push_back(change.to_text());
  if (const Value* predicted = document.find("predicted_step_time_s"); predicted != nullptr && !predicted->is_null())
    summary.predicted_step_s = predicted->as_number("predicted_step_time_s");
  return summary;
}

}  // namespace tutti
