#include <algorithm>
#include <ostream>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "cli/command_input.hpp"
#include "cli/commands.hpp"
#include "cli/option_groups.hpp"
#include "inputs/cluster_file.hpp"
#include "report/workload_report.hpp"
#include "workload/check.hpp"

namespace tutti {
namespace {

constexpr OptionSpec workload_specs[] = {
    {"show_ranks", "RANKS",
     "Such as 0,7 or 0-3 or all (default: all in CSV; otherwise the first stage's first rank and the last's)"},
    {"list", "", "List every call, as --format csv always does", OptionSpec::Kind::toggle},
    {"check", "", "Prove that the ranks agree and that nothing deadlocks", OptionSpec::Kind::toggle},
    {"to", "FORMAT",
     "Export the workload to --output (tutti, aicb, simai, chakra, param), or the job (job, config, megatron, "
     "deepspeed, nanotron, torchtitan)"},
};

std::vector<RankRange> shown_ranks(const Options& options, std::string_view format, const Workload& workload) {
  const auto text = options.text("show_ranks");
  if (text == "all" || (!text && format == "csv")) return {{0, workload.ranks - 1}};
  if (!text) return telling_ranks(workload);
  const auto ranges = parse_ranges(*text);
  if (!ranges) options.reject("show_ranks", "must be ranks or ranges such as 0,7 or 0-3, or all");
  if (std::ranges::max(*ranges, {}, &RankRange::last).last >= workload.ranks)
    options.reject("show_ranks", fmt::format("the ranks are 0 to {}", workload.ranks - 1));
  return *ranges;
}

std::optional<Report> export_input(const CommandInput& input, Warnings& warnings) {
  const Options& options = input.options;
  const auto format = export_format_of(options);
  if (!format) return std::nullopt;
  for (const std::string_view listing_only : {"show_ranks", "list"}) {
    if (options.has(listing_only)) options.reject(listing_only, "cannot go with --to, which writes every rank");
  }
  if (format->of_job) {
    if (!input.job) options.reject("to", "needs a job, and a workload file holds none");
    return job_export_report(*input.job, format->name, options, warnings);
  }
  return workload_export_report(input.workload, format->name, options, warnings);
}

Report run_workload(const Options& given, Invocation& invocation) {
  const auto input = std::make_shared<const CommandInput>(load_input(given, invocation.warnings));
  if (names_cluster(input->options))
    require_room_for(load_cluster(input->options, invocation.warnings), input->workload.ranks);
  const bool checked = given.toggle("check").value_or(false);
  if (checked) {
    if (const auto fault = find_fault(input->workload)) fail<Error>("the check failed: {}", *fault);
  }
  if (auto exported = export_input(*input, invocation.warnings)) return *std::move(exported);

  const std::string_view format = invocation.format;
  const std::vector<RankRange> ranks = shown_ranks(given, format, input->workload);
  const bool listed = given.toggle("list").value_or(false);
  // A listing is streamed, and must not first build data for every rank.
  Report report;
  if (format == "json" || (format == "table" && !listed)) report.data = workload_summary(input->workload, ranks);
  if (format == "json") report.data.set("checked", checked || given.has("workload"));
  if (format == "json" && listed) report.data.set("calls", calls_value(input->workload, ranks));
  std::function<void(Count)> on_rank;
  // Without --output, the listing itself may be going to the terminal.
  if (given.has("output")) {
    on_rank = [progress = invocation.progress, all = input->workload.ranks](Count rank) {
      progress(fmt::format("listing rank {} of {}", rank, all));
    };
  }
  report.views = {{"csv", [=](std::ostream& out) { print_calls_csv(input->workload, ranks, out, on_rank); }},
                  {"table", [=, summary = report.data](std::ostream& out) {
                     out << input_text(*input);
                     if (checked) out << "Checked: the ranks agree, and nothing deadlocks.\n";
                     if (listed) return print_calls(input->workload, ranks, out);
                     print_workload_summary(summary, out);
                   }}};
  return report;
}

}  // namespace

Command workload_command() {
  return {.name = "workload",
          .summary = "List the calls that each rank of a job will make",
          .example = "tutti workload --model llama-3-70b --gpus 512 --tp 8 --pp 4 --seq-len 8192 --global-batch 1024",
          .groups = with_job_and_cluster({workload_source_group(), {"Listing", workload_specs}}),
          .run = run_workload};
}

}  // namespace tutti
