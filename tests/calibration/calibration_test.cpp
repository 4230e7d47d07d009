#include "plan/run_calibration.hpp"

#include "cluster/placement.hpp"
#include "frameworks/framework.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

/// Layouts of one small model, timed on `real` and to be predicted from the preset.
std::vector<Observation> runs_on(const Cluster& real, std::initializer_list<std::array<Count, 3>> layouts) {
  std::vector<Observation> runs;
  for (const auto& [gpus, tp, pp] : layouts) {
    const Options options{{"layers", "8"},
                          {"hidden", "4096"},
                          {"ffn", "11008"},
                          {"heads", "32"},
                          {"vocab", "32000"},
                          {"seq_len", "4096"},
                          {"global_batch", "64"},
                          {"gpus", std::to_string(gpus)},
                          {"tp", std::to_string(tp)},
                          {"pp", std::to_string(pp)}};
    Warnings warnings;
    auto workload =
        std::make_shared<const Workload>(make_workload(make_job(options, make_model(options), warnings), warnings));
    Observation& run = runs.emplace_back(observe_run(std::move(workload), *find_cluster_preset("h100"), 1));
    run.measured_s = run.predict_s(real);
  }
  return runs;
}

std::vector<Observation> six_runs_on(const Cluster& real) {
  return runs_on(real, {{8, 1, 1}, {8, 4, 2}, {16, 2, 1}, {32, 8, 1}, {64, 1, 1}, {64, 2, 4}});
}

double worst_error_on_other_runs(const RunCalibration& calibration, const Cluster& real) {
  std::vector<double> errors;
  for (Observation& run : runs_on(real, {{8, 2, 1}, {16, 1, 2}, {32, 1, 1}, {64, 4, 2}})) {
    calibration.apply_to(run.cluster);
    errors.push_back(error_of(run));
  }
  return error_quantile(errors, 1);
}

TEST(RunCalibration, AbsorbsASlowerCluster) {
  Cluster real = *find_cluster_preset("h100");
  real.constants.device.time_scale = 1.3;
  const RunCalibration calibration(six_runs_on(real));
  EXPECT_LT(worst_error_on_other_runs(calibration, real), 0.02);
  const CalibrationErrors& errors = calibration.errors();
  EXPECT_NEAR(error_quantile(errors.before, 0.5), 1 - 1 / 1.3, 1e-6);
  EXPECT_LT(error_quantile(errors.left_out, 0.5), 0.02);
}

TEST(RunCalibration, TellsASlowNetworkFromASlowDevice) {
  Cluster real = *find_cluster_preset("h100");
  real.constants.network.efficiency /= 2;
  EXPECT_LT(worst_error_on_other_runs(RunCalibration(six_runs_on(real)), real), 0.05);
}

TEST(RunCalibration, IsNotLedByOneWildRun) {
  const Cluster real = *find_cluster_preset("h100");
  std::vector<Observation> runs = six_runs_on(real);
  runs[2].measured_s *= 3;
  EXPECT_LT(worst_error_on_other_runs(RunCalibration(runs), real), 0.04);
}

TEST(RunCalibration, KeepsConstantsWithinBounds) {
  std::vector<Observation> runs = six_runs_on(*find_cluster_preset("h100"));
  for (Observation& run : runs) run.measured_s /= 1000;
  Cluster cluster = runs.front().cluster;
  RunCalibration(runs).apply_to(cluster);
  for (const Constant& constant : all_constants()) {
    EXPECT_GE(constant.of(cluster.constants), constant.least) << constant.key();
    EXPECT_LE(constant.of(cluster.constants), constant.most) << constant.key();
  }
}

TEST(Fit, GivesTheStandardErrorOfAMean) {
  const Cluster cluster = *find_cluster_preset("h100");
  const auto predict_s = [](const Cluster& tried) { return tried.constants.device.time_scale; };
  const std::vector<Observation> exact(100, {.cluster = cluster, .predict_s = predict_s, .measured_s = 1});
  const Adjustment fitted =
      fit_unknowns(exact, Adjustment({{"device.time_scale", 10}, {"device.host_slowdown", 0.01}}), {.noise = 0.05});
  EXPECT_NEAR(fitted.standard_error(constant_named("device.time_scale"), cluster), 0.05 / 10, 1e-4);
  // Nothing depends on this one, so it keeps its prior's spread.
  EXPECT_NEAR(fitted.standard_error(constant_named("device.host_slowdown"), cluster),
              0.01 * cluster.constants.device.host_slowdown, 1e-4);
}

std::vector<MeasuredCollective> benchmark_on(const Cluster& real, Collective op, Count ranks) {
  std::vector<MeasuredCollective> calls;
  const Placement placement = benchmark_placement(real, ranks, real.gpus_per_node);
  for (Count bytes = 1024; bytes <= Count{1} << 32; bytes *= 4) {
    calls.push_back({op, bytes, placement, CostModel(real, "").collective(op, bytes, placement).device_s});
  }
  return calls;
}

TEST(LinkCalibration, RecoversTheNetwork) {
  Cluster cluster = *find_cluster_preset("a100");
  Cluster real = cluster;
  real.constants.network.efficiency = 0.45;
  real.constants.network.latency_us *= 3;
  const CalibrationErrors errors = calibrate_links(cluster, benchmark_on(real, Collective::all_gather, 32), false);
  EXPECT_NEAR(cluster.constants.network.efficiency, 0.45, 0.02);
  EXPECT_LT(error_quantile(errors.after, 1), 0.05);
  EXPECT_FALSE(cluster.calibrated_on.empty());
}

TEST(LinkCalibration, FindsAnUnknownLineRate) {
  Cluster cluster = *find_cluster_preset("cpu");
  cluster.shared_bus = true;
  Cluster real = cluster;
  real.network_gbps = 0.2;
  calibrate_links(cluster, benchmark_on(real, Collective::all_reduce, 2), true);
  EXPECT_NEAR(cluster.network_gbps * cluster.constants.network.efficiency, 0.2 * real.constants.network.efficiency,
              0.002);
}

TEST(DeviceCalibration, RecoversACpuAndIgnoresItsCaches) {
  Cluster cluster = *find_cluster_preset("cpu");
  Cluster real = cluster;
  real.device.fp32_tflops = 0.03;
  real.device.memory_gb_per_s = 40;
  const CostModel costs(real, "");
  std::vector<Kernel> kernels{ElementwiseKernel{0}, ElementwiseKernel{1 << 28}, ElementwiseKernel{1 << 29}};
  for (Count size = 32; size <= 2048; size *= 2) kernels.emplace_back(Matmul{size, size, size, 1, DType::fp32});
  std::vector<MeasuredKernel> profile{{ElementwiseKernel{1 << 20}, 1e-6}};
  for (const Kernel& kernel : kernels) profile.push_back({kernel, costs.kernel(kernel).device_s});
  calibrate_device(cluster, profile);
  for (const Kernel& other : {Kernel(Matmul{4096, 512, 1376, 1, DType::fp32}), Kernel(ElementwiseKernel{1 << 26})}) {
    EXPECT_NEAR(CostModel(cluster, "").kernel(other).device_s / costs.kernel(other).device_s, 1, 0.03);
  }
}

}  // namespace
}  // namespace tutti
