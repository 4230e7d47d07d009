#include "measure/replay/replay.hpp"

#include "api/input.hpp"
#include "api/option_groups.hpp"
#include "base/fail.hpp"
#include "cli/commands.hpp"
#include "cli/on_ranks.hpp"
#include "inputs/cluster_file.hpp"
#include "report/job_text.hpp"
#include "report/page.hpp"
#include "report/replay_report.hpp"
#include "results/replay_file.hpp"
#include "traces/perfetto.hpp"
#include "transport/launch/launcher.hpp"

namespace tutti {
namespace {

constexpr OptionSpec replay_specs[] = {
    {"steps", "N", "Timed steps (default 5)", OptionSpec::Kind::value, "--num-replays"},
    {"warmups", "N", "Steps before those (default 1)"},
    {"compute", "MODE", "skip (default); wait out its measured or predicted time; or run it on the device"},
    {"check", "", "Verify every element that arrives; the step time then includes that work", OptionSpec::Kind::toggle},
    {"setup", "", "Make the set-up phase's calls first (default on)", OptionSpec::Kind::toggle},
    {"shrink", "", "Replay a part of the job if fewer ranks are started than it has", OptionSpec::Kind::toggle,
     "--auto-shrink"},
    {"scale", "FACTOR", "Make every message this share of its size, above 0 and at most 1"},
    {"timeline", "FILE", "Trace one more step, and write it for ui.perfetto.dev"},
};

ReplayOptions read_replay_options(const Options& options) {
  constexpr Count most_steps = 10'000'000;
  ReplayOptions read;
  read.steps = options.count("steps", 1, most_steps).value_or(read.steps);
  read.warmups = options.count("warmups", 0, most_steps).value_or(read.warmups);
  read.compute = static_cast<ComputeMode>(options.choice("compute", compute_mode_names).value_or(0));
  read.check = options.toggle("check").value_or(read.check);
  read.setup = options.toggle("setup").value_or(read.setup);
  read.shrink = options.toggle("shrink").value_or(read.shrink);
  read.scale = options.number("scale", 0, 1).value_or(read.scale);
  if (read.scale == 0) options.reject("scale", "must be above 0");
  read.timeline = options.has("timeline") || options.has("html");
  return read;
}

Report report_of_replay(ReplayResult finished, const Value& heading) {
  const auto result = std::make_shared<const ReplayResult>(std::move(finished));
  return {.data = replay_result_to_value(*result),
          .views = {{"table", [result](std::ostream& out) { print_replay(*result, out); }},
                    {"csv", [result](std::ostream& out) { print_replay_csv(*result, out); }}},
          .page = [heading] { return heading; },
          .status = result->wrong.value_or(0) > 0 ? 1 : 0};
}

// Keeps the steps so far after 1, 2, 3 ... steps, and later after each further eighth, since each copies them all.
void keep_steps(const ReplayResult& so_far, const Value& heading, KeptResults& kept, Count& next_kept) {
  constexpr Count share = 8;
  const Count steps = std::ssize(so_far.steps_s);
  if (steps < next_kept) return;
  next_kept = steps + 1 + steps / share;
  kept.keep([partial = so_far, heading](std::string_view error) mutable {
    partial.error = error;
    return report_of_replay(partial, heading);
  });
}

// A file that does not state its number of ranks takes that of the run.
Options with_launched_ranks(Options options) {
  const std::optional<Launch> launch = find_launch(process_environment);
  if (launch && !options.has("ranks")) options.set("ranks", std::to_string(launch->size));
  return options;
}

Report run_replay(const Options& options, Invocation& invocation) {
  constexpr Count most_default_ranks = 8;
  ReplayOptions settings = read_replay_options(options);
  const std::optional<Cluster> cluster = optional_cluster(options, invocation.warnings);
  settings.cluster = cluster ? &*cluster : nullptr;
  const Options launched = with_launched_ranks(options);
  const LoadedWorkload input = api::load_input(api::with_source(launched, invocation.warnings), invocation.warnings);
  const Workload& workload = *input.workload;
  const Value heading =
      Value::object({{"title", input_title(input)}, {"layout", input.job ? layout_text(*input.job) : ""}});
  require_replayable(workload, settings);
  if (!launched.has("ranks") && workload.ranks > most_default_ranks) {
    fail(
        "the workload has {} ranks: start them under mpirun, srun or torchrun, or replay a part here with --ranks N "
        "--shrink",
        workload.ranks);
  }

  const RankNeeds needs{.posts = posts_calls(workload, settings), .default_ranks = static_cast<int>(workload.ranks)};
  return report_from_ranks(options, invocation, needs, [&](Transport& transport, KeptResults& kept) {
    warn_if_crowded(transport, invocation.warnings);
    Count next_kept = 1;
    invocation.progress("setting up and warming up");
    ReplayResult result = replay(transport, workload, settings, [&](const ReplayResult& so_far) {
      keep_steps(so_far, heading, kept, next_kept);
      invocation.progress(fmt::format("step {} of {}", so_far.steps_s.size(), settings.steps));
    });
    if (transport.rank() != 0) return Report{};
    for (const std::string& change : result.changes) invocation.warnings.add(change);
    if (const auto path = options.text("timeline")) write_perfetto(timeline_of(result), std::string(*path));
    Report report = report_of_replay(result, heading);
    report.page = [page = heading, result, cluster]() mutable {
      return page.set("drawings", drawings_value(*result.workload, cluster ? &*cluster : nullptr, timeline_of(result)));
    };
    return report;
  });
}

}  // namespace

Command replay_command() {
  return {.name = "replay",
          .summary = "Run a job's traffic on real ranks, and time it",
          .example =
              "tutti replay --layers 4 --hidden 512 --ffn 1024 --heads 8 --vocab 8192 --seq-len 256 \\\n"
              "    --global-batch 4 --gpus 2 --tp 2 --ranks 2 --check",
          .groups = api::with_job_and_cluster(
              {api::workload_source_group(), {"Replay", replay_specs}, {"Running", running_option_specs()}}),
          .formats = {"table", "json", "csv", "html"},
          .run = run_replay};
}

}  // namespace tutti
