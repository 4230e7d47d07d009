#include "measure/diagnose/diagnose.hpp"

#include "api/option_groups.hpp"
#include "cli/commands.hpp"
#include "cli/on_ranks.hpp"
#include "inputs/cluster_file.hpp"
#include "report/diagnose_report.hpp"

namespace tutti {
namespace {

constexpr OptionSpec diagnose_specs[] = {
    {"tolerance", "SHARE", "How far below its peers a rank or link may be (default 0.15 on GPUs, 0.35 on CPUs)"},
    {"cluster_tolerance", "SHARE", "How far below the cluster's rates they all may be (default 0.3)"},
    {"link_bytes", "SIZE", "The link test's message (default 128M on GPUs, 4M on CPUs)"},
    {"compute_seconds", "S", "The length of each test of a rank (default 0.1)"},
    {"passes", "N", "While anything looks wrong, measure again, up to N times in all (default 5)"},
    {"all_pairs", "", "Test every pair of hosts, and every pair within a host", OptionSpec::Kind::toggle},
};

DiagnoseOptions read_diagnose_options(const Options& options) {
  DiagnoseOptions read{.link_bytes = options.bytes("link_bytes"), .tolerance = options.number("tolerance", 0, 0.99)};
  if (read.link_bytes == 0) options.reject("link_bytes", "must be at least 1");
  read.cluster_tolerance = options.number("cluster_tolerance", 0, 0.99).value_or(read.cluster_tolerance);
  read.compute_seconds = options.number("compute_seconds", 0.001, 3600).value_or(read.compute_seconds);
  read.most_passes = options.count("passes").value_or(read.most_passes);
  read.all_pairs = options.toggle("all_pairs").value_or(read.all_pairs);
  return read;
}

Report report_of_diagnosis(DiagnoseResult finished) {
  const auto result = std::make_shared<const DiagnoseResult>(std::move(finished));
  return {.data = diagnose_data(*result),
          .views = {{"table", [result](std::ostream& out) { print_diagnosis(*result, out); }},
                    {"csv", [result](std::ostream& out) { print_diagnosis_csv(*result, out); }}},
          .status = result->healthy() ? 0 : 1};
}

Report run_diagnose(const Options& options, Invocation& invocation) {
  DiagnoseOptions settings = read_diagnose_options(options);
  const std::optional<Cluster> cluster = optional_cluster(options, invocation.warnings);
  settings.cluster = cluster ? &*cluster : nullptr;
  if (!cluster && options.has("cluster_tolerance")) options.reject("cluster_tolerance", "needs --cluster");
  return report_from_ranks(options, invocation, {.posts = false}, [&](Transport& transport, KeptResults& kept) {
    DiagnoseResult result = diagnose(transport, settings, [&](const DiagnoseResult& so_far, std::string_view next) {
      invocation.progress(next);
      if (so_far.ranks.empty()) return;
      kept.keep([partial = so_far](std::string_view error) mutable {
        partial.error = error;
        return report_of_diagnosis(partial);
      });
    });
    return transport.rank() == 0 ? report_of_diagnosis(std::move(result)) : Report{};
  });
}

}  // namespace

Command diagnose_command() {
  return {.name = "diagnose",
          .summary = "Find the slow rank, host or link; exit status 1 if there is one",
          .example = "tutti diagnose --ranks 4",
          .groups = {{"Tests", diagnose_specs}, {"Running", running_option_specs()}, api::cluster_option_group()},
          .formats = {"table", "json", "csv", "html"},
          .run = run_diagnose};
}

}  // namespace tutti
