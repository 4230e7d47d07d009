#include <ostream>

#include "cli/command_input.hpp"
#include "cli/commands.hpp"
#include "cli/option_groups.hpp"
#include "cli/predict_tables.hpp"
#include "inputs/cluster_file.hpp"
#include "inputs/job_file.hpp"
#include "io/versioned.hpp"
#include "job/job_options.hpp"
#include "report/job_text.hpp"
#include "report/page.hpp"
#include "report/prediction_report.hpp"
#include "report/table.hpp"
#include "traces/perfetto.hpp"

namespace tutti {
namespace {

constexpr int prediction_version = 1;

constexpr OptionSpec timeline_specs[] = {
    {"timeline", "FILE", "Also write the predicted step as a Perfetto trace"},
    {"timeline_detail", "KIND", "blocks (default): forward and backward passes; or operations: every kernel and call"},
};

void write_predicted_timeline(const CommandInput& input, const Cluster& cluster) {
  static constexpr std::string_view details[] = {"blocks", "operations"};
  const auto detail = input.options.choice("timeline_detail", details);
  const auto path = input.options.text("timeline");
  if (detail && !path) input.options.reject("timeline_detail", "needs --timeline FILE");
  if (!path) return;
  const std::vector<TimelineEvent> events =
      predict_timeline(input.workload, cluster, static_cast<Detail>(detail.value_or(0)));
  write_perfetto(events, std::string(*path));
}

Report run_predict(const Options& given, Invocation& invocation) {
  if (auto tables = predict_tables(given, invocation)) return *std::move(tables);
  const CommandInput input = load_input(given, invocation.warnings);
  const Cluster cluster = load_cluster(input.options, invocation.warnings);
  if (cluster.host_is_device && input.job && input.job->framework == "fsdp2" && input.job->overlap) {
    invocation.warnings.add("FSDP2 overlaps by means of streams, which a CPU does not have: add --no-overlap");
  }
  const Prediction prediction = predict(input.workload, cluster);
  write_predicted_timeline(input, cluster);

  Report report{.data =
                    versioned("prediction", prediction_version, prediction_value(input.workload, cluster, prediction))};
  report.data.set("title", input_title(input));
  if (input.job) {
    report.data.set("layout", layout_text(*input.job));
    report.data.set("model", input.job->model.name);
    report.data.set("job", to_value(options_of(*input.job)));
  }
  report.views = {{"table",
                   [data = report.data, head = input_text(input)](std::ostream& out) {
                     print_wrapped(out << head, data.at("cluster").as_string(), "  ");
                     print_prediction(data, out << '\n');
                   }},
                  {"csv", [data = report.data](std::ostream& out) { print_prediction_csv(data, out); }}};
  if (given.has("html")) report.page.set("drawings", predicted_drawings_value(input.workload, cluster));
  return report;
}

}  // namespace

Command predict_command() {
  return {.name = "predict",
          .summary = "Predict a job's step time, memory and traffic on a cluster",
          .example =
              "tutti predict --model llama-3-8b --cluster h100 --gpus 64 --tp 2 --zero-stage 1 --overlap \\\n"
              "      --seq-len 8192 --global-batch 512",
          .groups = with_job_and_cluster(
              {workload_source_group(), {"Timeline", timeline_specs}, {"Tables", predict_table_option_specs()}}),
          .formats = {"table", "json", "csv", "html"},
          .run = run_predict};
}

}  // namespace tutti
