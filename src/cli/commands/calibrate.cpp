#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "cli/commands.hpp"
#include "cluster/presets.hpp"
#include "device/device.hpp"
#include "inputs/calibration_inputs.hpp"
#include "inputs/cluster_file.hpp"
#include "job/job_options.hpp"
#include "measure/profile.hpp"
#include "report/calibration_report.hpp"

namespace tutti {
namespace {

constexpr auto calibrate_specs = std::to_array<OptionSpec>({
    {"files", "FILE", "Tables of runs with step_time_s, nccl-tests, OSU or IMB logs, and results of tutti bench",
     OptionSpec::Kind::positionals},
    {"profile", "", "Measure this machine's device: its GPU, or its CPU with --cluster cpu", OptionSpec::Kind::toggle},
    {"save", "FILE", "The cluster file to write: JSON if it ends in .json, and otherwise YAML"},
    {"op", "NAME", "The collective of a log that does not tell it"},
});

/// The cluster that the flags name, or else that of the first run, or else the usual one of the measured device.
Cluster cluster_to_calibrate(const Options& options, const CalibrationInputs& inputs, Warnings& warnings) {
  const auto names_device = [](const Options& given) { return given.has("cluster") || given.has("device"); };
  if (names_device(options)) return load_cluster(options, warnings);
  if (!inputs.runs.empty() && names_device(inputs.runs.front().options)) {
    Options own = options;
    own.fill_from(inputs.runs.front().options);
    return load_cluster(own, warnings);
  }
  const DeviceSpec* device = recognise_device(inputs.device);
  if (device == nullptr) {
    fail("say which cluster to start from: --cluster h100, --cluster cpu, another preset or a file{}",
         inputs.device.empty() ? "" : fmt::format(" (no preset is known for {})", inputs.device));
  }
  Cluster cluster = make_cluster(options, find_cluster_preset(device->name), warnings);
  if (!cluster.host_is_device) warnings.add(fmt::format("no --cluster is given: assuming {}", describe(cluster)));
  return cluster;
}

CalibrationErrors calibrate_on_this_device(Cluster& cluster, Invocation& invocation) {
  const std::unique_ptr<Device> device = cluster.host_is_device ? open_cpu() : open_cuda();
  const DeviceSpec* preset = recognise_device(device->name());
  if (!cluster.host_is_device && (preset == nullptr || preset->name != cluster.device.name)) {
    invocation.warnings.add(
        fmt::format("this machine has {}, but the cluster has {}", device->name(), cluster.device.name));
  }
  std::vector<MeasuredKernel> profile;
  for (const auto& [kernel, seconds] : profile_device(*device, {.progress = invocation.progress}))
    profile.push_back({kernel, seconds});
  if (cluster.host_is_device) cluster.device.memory_gib = static_cast<double>(device->available_bytes()) / gib;
  return calibrate_device(cluster, profile);
}

CalibrationErrors calibrate_on_rows(Cluster& cluster, std::span<const TableRow> rows, Warnings& warnings) {
  RowClusters clusters(cluster);
  std::vector<Observation> runs = observe_run_rows(rows, clusters, warnings);
  for (const Observation& run : runs) {
    if (run.cluster.device.name == cluster.device.name) continue;
    fail("a run on {} cannot calibrate a cluster of {}: give the runs of one device", run.cluster.device.name,
         cluster.device.name);
  }
  const RunCalibration calibration(std::move(runs));
  calibration.apply_to(cluster);
  return calibration.errors();
}

Report run_calibrate(const Options& options, Invocation& invocation) {
  const bool profile = options.toggle("profile").value_or(false);
  const std::vector<std::string> files = options.all("files");
  if (files.empty() && !profile) fail("there is nothing to calibrate on: give files of measurements, or --profile");
  Warnings& warnings = invocation.warnings;
  const CalibrationInputs inputs = read_calibration_inputs(files, options, warnings);
  const Cluster before = cluster_to_calibrate(options, inputs, warnings);

  // From the parts to the whole, so that runs explain only what the direct measurements leave.
  Cluster cluster = before;
  std::vector<CalibrationStage> stages;
  if (profile) stages.push_back({"kernels", calibrate_on_this_device(cluster, invocation)});
  const std::vector<MeasuredCollective> calls = place_calls(inputs.calls, cluster, warnings);
  for (CalibrationStage& stage : calibrate_on_benchmarks(cluster, calls, inputs.overlaps, options.has("network_gbps")))
    stages.push_back(std::move(stage));
  if (!inputs.runs.empty()) stages.push_back({"runs", calibrate_on_rows(cluster, inputs.runs, warnings)});
  warn_of_poor_fit(stages, warnings);

  const std::string path(options.text("save").value_or(""));
  if (!path.empty()) save_cluster(cluster, path);
  const Value data = calibration_data(before, cluster, stages, path);
  return {.data = data,
          .views = {{"table", [data](std::ostream& out) { print_calibration(out, data); }},
                    {"csv", [data](std::ostream& out) { print_calibration_csv(out, data); }}}};
}

}  // namespace

Command calibrate_command() {
  return {.name = "calibrate",
          .summary = "Fit a cluster file to your own measurements",
          .example = "tutti calibrate --cluster h100 all_gather.log runs.csv --save ours.yaml",
          .groups = {{"Measurements", calibrate_specs},
                     {"Cluster to start from", cluster_option_specs()},
                     {"How it works", cluster_switch_specs()},
                     {"Model of runs that name none", model_option_specs()},
                     {"What runs or logs leave out", job_option_specs()}},
          .run = run_calibrate};
}

}  // namespace tutti
