#include "api/diagnose.hpp"

#include "inputs/cluster_file.hpp"

namespace tutti::api {
namespace {

DiagnoseOptions read_diagnose_tests(OptionReader& in) {
  constexpr NumberRange share{0, 0.99};
  DiagnoseOptions tests;
  tests.tolerance =
      in.number({"tolerance", "SHARE",
                 "Share by which a rank or link may be slower than its peers (default: 0.15 on GPUs, 0.35 on CPUs)"},
                share);
  tests.cluster_tolerance = in.number(
      {"cluster_tolerance", "SHARE", "Share by which the typical rank or link may be slower than --cluster predicts"},
      share, tests.cluster_tolerance);
  tests.link_bytes = in.bytes(
      {"link_bytes", "SIZE", "Message size for testing each link (default: 128M on GPUs, 4M on CPUs)"}, {.least = 1});
  tests.compute_seconds = in.number({"compute_seconds", "S", "Seconds of each GEMM test and memory test on a rank"},
                                    {0.001, 3600}, tests.compute_seconds);
  tests.most_passes = in.count({"passes", "N", "While anything looks wrong, measure again, up to N times in all"}, {},
                               tests.most_passes);
  tests.all_pairs =
      in.toggle({"all_pairs", "", "Test every pair of hosts, and every pair within a host"}, tests.all_pairs);
  return tests;
}

std::vector<std::string> read_diagnosed_paths(OptionReader& in) {
  return in.paths({"files", "FILE", "Logs of nccl-tests on single hosts or pairs, or their folder. Nothing is run",
                   OptionSpec::Kind::positionals});
}

}  // namespace

const OptionGroups& diagnose_options() {
  static const OptionGroups groups{{"Existing logs", specs_of<read_diagnosed_paths>()},
                                   {"Tests", specs_of<read_diagnose_tests>()},
                                   running_option_group(),
                                   cluster_option_group()};
  return groups;
}

DiagnoseRequest read_diagnose(const Options& given, Warnings& warnings) {
  OptionReader in(given);
  check_values(in, diagnose_options());
  DiagnoseRequest request{
      .tests = read_diagnose_tests(in), .running = read_running_options(in), .paths = read_diagnosed_paths(in)};
  if (!request.paths.empty()) {
    constexpr std::string_view rule = "is for tests that tutti runs, and cannot be combined with logs";
    in.refuse_any({"link_bytes", "compute_seconds", "passes", "all_pairs"}, rule);
    in.refuse_group(specs_of<read_running_options>(), rule);
  }
  in.attempt([&] { request.cluster = optional_cluster(given, warnings); });
  if (!names_cluster(given)) in.refuse_any({"cluster_tolerance"}, "needs --cluster");
  if (request.paths.empty()) note_missing_ranks(in, request.running);
  in.finish();
  return request;
}

RanksOutcome<DiagnoseResult> diagnose(DiagnoseRequest request, Context& context,
                                      const RanksCaller<DiagnoseResult>& caller) {
  request.tests.cluster = request.cluster ? &*request.cluster : nullptr;
  const auto measure = [&](Transport& transport, KeptResult<DiagnoseResult>& kept) {
    return tutti::diagnose(transport, request.tests, [&](const DiagnoseResult& so_far, std::string_view next) {
      context.progress(next);
      if (!so_far.ranks.empty()) kept.keep(so_far);
    });
  };
  return measure_on_ranks(request.running, {.posts = false}, context, caller, measure);
}

}  // namespace tutti::api
