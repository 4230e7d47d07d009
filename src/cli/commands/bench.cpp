#include "measure/bench/bench.hpp"

#include <fmt/core.h>

#include "cli/bench_options.hpp"
#include "cli/commands.hpp"
#include "cli/on_ranks.hpp"
#include "inputs/cluster_file.hpp"
#include "report/bench_report.hpp"
#include "results/bench_file.hpp"

namespace tutti {
namespace {

Report report_of_bench(BenchResult finished) {
  const auto result = std::make_shared<const BenchResult>(std::move(finished));
  return {.data = bench_result_to_value(*result),
          .views = {{"table", [result](std::ostream& out) { print_bench(*result, out); }},
                    {"csv", [result](std::ostream& out) { print_bench_csv(*result, out); }},
                    {"nccl-tests", [result](std::ostream& out) { print_nccl_tests(*result, out); }}},
          .status = total_wrong(*result) > 0 ? 1 : 0};
}

Report run_bench(const Options& given, Invocation& invocation) {
  constexpr double least_share = 0.9;  // As in nccl-tests.
  const Options options = with_nccl_tests_conventions(given, invocation.warnings);
  BenchPlan plan = read_bench_plan(options);
  warn_of_idle_options(options, plan, invocation.warnings);
  const std::optional<double> wanted_gbs = options.number("min_busbw");
  const std::optional<Cluster> cluster = optional_cluster(options, invocation.warnings);
  plan.cluster = cluster ? &*cluster : nullptr;

  return report_from_ranks(
      options, invocation, {.posts = posts_calls(plan)}, [&](Transport& transport, KeptResults& kept) {
        warn_if_crowded(transport, invocation.warnings);
        BenchResult result =
            bench(transport, plan, invocation.warnings, [&](const BenchResult& so_far, std::string_view next) {
              invocation.progress(next);
              if (so_far.points.empty() || transport.rank() > 1) return;
              kept.keep([partial = so_far](std::string_view error) mutable {
                partial.error = error;
                return report_of_bench(partial);
              });
            });
        if (transport.rank() != 0) return Report{};
        const double reached_gbs = average_busbw_gbs(result);
        Report report = report_of_bench(std::move(result));
        if (wanted_gbs && reached_gbs < least_share * *wanted_gbs) {
          invocation.warnings.add(fmt::format(
              "failed: the average bus bandwidth, {:.3g} GB/s, is below 90% of {:g} GB/s", reached_gbs, *wanted_gbs));
          report.status = 1;
        }
        return report;
      });
}

}  // namespace

Command bench_command() {
  return {.name = "bench",
          .summary = "Time collectives and point-to-point messages on a fabric",
          .example = "tutti bench all_reduce -b 8 -e 16M -f 8 --ranks 2",
          .groups = bench_option_groups(),
          .formats = {"table", "json", "csv", "nccl-tests", "html"},
          .run = run_bench,
          .subcommands = {grad_reduce_command()}};
}

}  // namespace tutti
