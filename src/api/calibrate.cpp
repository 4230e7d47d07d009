#include "api/calibrate.hpp"

#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "base/numbers.hpp"
#include "cluster/presets.hpp"
#include "device/device.hpp"
#include "inputs/cluster_file.hpp"
#include "inputs/log_options.hpp"
#include "job/job_options.hpp"
#include "measure/profile.hpp"

namespace tutti::api {
namespace {

struct CalibrateOptions {
  std::vector<std::string> paths;
  bool profile = false;
  std::string save;
};

CalibrateOptions read_calibrate_options(OptionReader& in) {
  CalibrateOptions options{
      .paths = in.paths(
          {"files", "FILE",
           "Tables of runs with step_time_s, training logs, nccl-tests, OSU or IMB logs, and results of tutti bench",
           OptionSpec::Kind::positionals}),
      .profile =
          in.toggle({"profile", "", "Measure this machine's device: its GPU, or its CPU with --cluster cpu"}, false),
      .save = in.path({"save", "FILE", "The cluster file to write: JSON if it ends in .json, and otherwise YAML"})
                  .value_or("")};
  read_logged_op(in);
  if (options.paths.empty() && !options.profile)
    in.note("there is nothing to calibrate on: give files of measurements, or --profile");
  return options;
}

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

CalibrationErrors calibrate_on_this_device(Cluster& cluster, Context& context) {
  const std::unique_ptr<Device> device = cluster.host_is_device ? open_cpu() : open_cuda();
  const DeviceSpec* preset = recognise_device(device->name());
  if (!cluster.host_is_device && (preset == nullptr || preset->name != cluster.device.name)) {
    context.warnings.add(
        fmt::format("this machine has {}, but the cluster has {}", device->name(), cluster.device.name));
  }
  const auto progress = [&](std::string_view line) {
    check_interrupt();
    context.progress(line);
  };
  std::vector<MeasuredKernel> profile;
  for (const auto& [kernel, seconds] : profile_device(*device, {.progress = progress}))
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

}  // namespace

const OptionGroups& calibrate_options() {
  static const OptionGroups groups{{"Measurements", specs_of<read_calibrate_options>()},
                                   {"Cluster to start from", cluster_option_specs()},
                                   {"How it works", cluster_switch_specs()},
                                   {"Model of runs that name none", model_option_specs()},
                                   {"What runs or logs leave out", job_option_specs()}};
  return groups;
}

CalibrateRequest read_calibrate(const Options& given, Warnings& warnings) {
  OptionReader in(given);
  check_values(in, calibrate_options());
  const CalibrateOptions options = read_calibrate_options(in);
  if (in.has_problems()) check_what_is_given(in, calibrate_options());
  in.finish();
  CalibrateRequest request{.inputs = read_calibration_inputs(options.paths, given, warnings),
                           .profile = options.profile,
                           .line_rate_stated = given.has("network_gbps"),
                           .save = options.save};
  request.cluster = cluster_to_calibrate(given, request.inputs, warnings);
  return request;
}

// From the parts to the whole, so that runs explain only what the direct measurements leave.
CalibrationResult calibrate(const CalibrateRequest& request, Context& context) {
  Warnings& warnings = context.warnings;
  const CalibrationInputs& inputs = request.inputs;
  CalibrationResult result{.before = request.cluster, .after = request.cluster, .file = request.save};
  Cluster& cluster = result.after;
  std::vector<CalibrationStage>& stages = result.stages;
  if (request.profile) stages.push_back({"kernels", calibrate_on_this_device(cluster, context)});
  const std::vector<MeasuredCollective> calls = place_calls(inputs.calls, cluster, warnings);
  for (CalibrationStage& stage : calibrate_on_benchmarks(cluster, calls, inputs.overlaps, request.line_rate_stated))
    stages.push_back(std::move(stage));
  if (!inputs.runs.empty()) stages.push_back({"runs", calibrate_on_rows(cluster, inputs.runs, warnings)});
  warn_of_poor_fit(stages, warnings);
  if (!request.save.empty()) save_cluster(cluster, request.save);
  return result;
}

}  // namespace tutti::api
