#include <algorithm>
#include <sstream>

#include "cli/commands.hpp"
#include "inputs/cluster_file.hpp"
#include "inputs/job_file.hpp"
#include "inputs/job_source.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "modules/counts.hpp"
#include "results/bench_file.hpp"
#include "support/errors.hpp"
#include "support/scratch.hpp"
#include "traces/workload_file.hpp"

namespace tutti {
namespace {

std::string stored(const std::string& name) { return "data/stored/version-1/" + name; }

constexpr std::string_view stored_run = "001-dp2-tp1-pp1-mb1";

/// Expects every value of `old` in `now`, which may have gained keys and a version.
void expect_kept(const Value& old, const Value& now, const std::string& where = {}) {
  if (old.is_object()) {
    for (const auto& [key, value] : old.as_object()) {
      ASSERT_NE(now.find(key), nullptr) << where << '.' << key;
      if (key != "version") expect_kept(value, now.at(key), key);
    }
  } else if (old.is_array()) {
    ASSERT_EQ(now.as_array().size(), old.as_array().size()) << where;
    for (std::size_t i = 0; i < old.as_array().size(); ++i) expect_kept(old.as_array()[i], now.as_array()[i], where);
  } else {
    EXPECT_EQ(now.to_text(), old.to_text()) << where;
  }
}

std::string as_version_9(const std::string& path) { return to_json(read_document(path).set("version", 9)); }

Value data_of(const Command& command, const Options& options) {
  Invocation invocation;
  Value data = command.run(options, invocation).data;
  EXPECT_THAT(invocation.warnings.messages(), ::testing::IsEmpty());
  return data;
}

Value inspection_of(const std::string& path) { return data_of(inspect_command(), {{"files", path}}); }

Value sweep_report_of(const std::string& folder) {
  const std::vector<Command> commands = sweep_command().subcommands;
  return data_of(*std::ranges::find(commands, "report", &Command::name), {{"folder", folder}});
}

/// A sweep's commands write to its folder.
std::string copied_sweep(const Scratch& scratch) {
  std::filesystem::copy(stored("sweep"), scratch.path("sweep"), std::filesystem::copy_options::recursive);
  return scratch.path("sweep");
}

TEST(Version1, JobOpensWhole) {
  Warnings warnings;
  const Job job = load_job({{"from_file", stored("job.yaml")}}, warnings);
  expect_kept(read_document(stored("job.yaml")), to_job_file(job));
  EXPECT_EQ(parameter_count(job.model), 476'736);  // The file leaves out the shape's defaults, which must stay.
}

TEST(Version1, JobWithLatentAttentionGetsDeepSeeksLayout) {
  Warnings warnings;
  const Job job = load_job({{"from_file", stored("latent-job.yaml")}}, warnings);
  EXPECT_EQ(job.model.name, "deepseek-v2-lite");
  EXPECT_EQ(job.model.module_layout, ModuleLayout::deepseek);
  Value document = read_document(stored("latent-job.yaml"));
  expect_kept(document, to_job_file(job).set("module_layout", "experts_first"));
  EXPECT_EQ(read_job_file(Value(document).set("version", 2), "").text("module_layout"), "experts_first");
  EXPECT_EQ(read_job_file(document.set("kv_lora_rank", 0), "").text("module_layout"), "experts_first");
}

TEST(Version2, JobOpensWhole) {
  const std::string path = "data/stored/version-2/job.yaml";
  Warnings warnings;
  const Job job = load_job({{"from_file", path}}, warnings);
  expect_kept(read_document(path), to_job_file(job));
  EXPECT_EQ(parameter_count(job.model), 1'044'436);  // The file leaves out the blocks' defaults, which must stay.
}

TEST(Version1, ClusterOpensWhole) {
  for (const std::string& path : {stored("cluster.yaml"), stored("sweep/cluster.yaml")}) {
    Warnings warnings;
    const Cluster cluster = load_cluster({{"cluster", path}}, warnings);
    const Value old = read_document(path);
    // Today's document, with what has moved put back. The kernels' constants changed, and are tested by their times.
    Value now = cluster_document(cluster);
    Value constants = now.at("constants");
    const auto with = [&](std::string_view section, std::string_view key, const Value& value) {
      constants.set(section, Value(constants.at(section)).set(key, value));
    };
    with("nvlink", "gb_per_s", cluster.gpu_link_gb_per_s);
    with("network", "send_gb_per_s", cluster.constants.network.channel_gb_per_s);
    for (const auto& [key, figure] : now.at("device").as_object()) with("device", key, figure);
    with("device", "clock", cluster.constants.device.sustained_rate);
    constants.set("kernels", old.at("constants").at("kernels"));
    for (const std::string_view framework : costed_frameworks)
      with(framework, "tuned_attention", old.at("constants").at(framework).at("tuned_attention"));
    const Options options = options_of(cluster);
    for (const char* key : {"device", "nvlink_domain", "oversubscription", "nodes_per_switch"})
      now.set(key, options.text(key).value_or(""));
    expect_kept(old, now.set("constants", constants));
  }
}

TEST(Version1, WorkloadOpensWhole) {
  Warnings warnings;
  std::ostringstream again;
  write_workload_file(load_workload({{"workload", stored("workload.json")}}, warnings), again);
  expect_kept(read_document(stored("workload.json")), parse_json(again.str(), ""));
  EXPECT_EQ(inspection_of(stored("workload.json")).at("calls").at("send").as_count(), 6);
}

TEST(Version1, ResultsOpenWhole) {
  const Value bench = read_document(stored("bench.json"));
  expect_kept(bench, bench_result_to_value(read_bench_result(bench, "")));
  for (const std::string& path :
       {stored("diagnose.json"), stored("sweep/").append(stored_run) + "/attempt-1/result.json"})
    expect_kept(read_document(path), inspection_of(path).at("settings"));
}

TEST(Version1, SweepOpensWhole) {
  const Scratch scratch;
  const Value run = sweep_report_of(copied_sweep(scratch)).at("runs").as_array().at(0);
  const Value record = read_document(stored("sweep/").append(stored_run) + "/run.json");
  EXPECT_EQ(run.at("status").to_text(), "completed");
  EXPECT_EQ(run.at("measured").to_text(), "traffic");
  EXPECT_EQ(run.at("step_time_s").as_number(), 0.006478496);
  expect_kept(record.at("prediction").at("peak_memory_gib"), run.at("predicted_peak_memory_gib"));
  expect_kept(record.at("job"), run.at("job"));
}

TEST(NewerVersion, IsRefusedInEveryFile) {
  const Scratch scratch;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(stored(""))) {
    if (entry.path().extension() != ".json" && entry.path().extension() != ".yaml") continue;
    EXPECT_REFUSED(inspection_of(scratch.file("newer", as_version_9(entry.path()))), "newer: version is 9, but this")
        << entry.path();
  }
}

TEST(NewerVersion, IsNamedInASweep) {
  const std::string run = std::string(stored_run) + "/";
  for (const std::string& name : {std::string("sweep.json"), std::string("cluster.yaml"), run + "state.json",
                                  run + "run.json", run + "attempt-1/end.json", run + "attempt-1/result.json"}) {
    const Scratch scratch;
    const std::string folder = copied_sweep(scratch);
    scratch.file("sweep/" + name, as_version_9(stored("sweep/" + name)));
    std::string report;  // A fault of one run is its note, so that the others are still shown.
    const std::string refusal = message_of<InputError>([&] { report = to_json(sweep_report_of(folder)); });
    EXPECT_THAT(report + refusal, ::testing::HasSubstr(name + ": version is 9, but this tutti reads"));
  }
}

}  // namespace
}  // namespace tutti
