#include "io/files.hpp"
#include "cli/commands.hpp"
#include "inputs/cluster_file.hpp"
#include "io/yaml.hpp"
#include "support/errors.hpp"
#include "support/scratch.hpp"

namespace tutti {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

class CostFiles : public testing::Test, protected Scratch {
 protected:
  Cluster cluster_in(const std::string& text) {
    return load_cluster({{"cluster", file("c.yaml", "format: tutti-cluster\nversion: 1\n" + text)}}, call_.warnings);
  }

  /// With the model and the batch as flags.
  static Options beside_a_job(Options options) {
    options.fill_from({{"model", "llama-3-8b"}, {"seq_len", "2048"}, {"global_batch", "16"}, {"gpus", "8"}});
    return options;
  }

  Value::Array rows_of(const Options& options) {
    return predict_command().run(options, call_).data.at("rows").as_array();
  }

  Invocation call_;
};

TEST_F(CostFiles, AClusterComesBackAsItWasSaved) {
  Cluster cluster = make_cluster(
      {{"cluster", "gb200"}, {"network", "efa"}, {"network_gbps", "0.25"}, {"shared_bus", "on"}, {"max_gpus", "144"}},
      std::nullopt, call_.warnings);
  cluster.constants.kernels.gap_us = 1.0 / 3;
  cluster.constants.frameworks.back().step_ms = 7;
  cluster.calibrated_on = {"6 training runs"};
  cluster.calibration_runs = 6;
  for (const char* name : {"saved.yaml", "saved.json"}) {
    save_cluster(cluster, path(name));
    const Cluster loaded = load_cluster({{"cluster", path(name)}}, call_.warnings);
    EXPECT_EQ(cluster_document(loaded), cluster_document(cluster));
    EXPECT_EQ(loaded.constants.kernels.gap_us, 1.0 / 3);
    EXPECT_TRUE(loaded.shared_bus);
  }
}

TEST_F(CostFiles, AShortClusterFileTakesTheRestFromItsPreset) {
  const Cluster cluster = cluster_in("device: a100\nconstants: {device: {memory_gib: 60}}");
  EXPECT_EQ(cluster.device.memory_gib, 60);
  EXPECT_EQ(cluster.device.peak_tflops, 312);
}

TEST_F(CostFiles, BadClusterFilesAreRefusedByName) {
  EXPECT_REFUSED(cluster_in("gpus_per_node: 8"), "c.yaml: device is missing");
  EXPECT_REFUSED(cluster_in("device: h100\nnetwork_gpbs: 1"), "unknown key network_gpbs");
  EXPECT_REFUSED(cluster_in("device: h100\ngpus_per_node: many"), "c.yaml: gpus_per_node");
  EXPECT_REFUSED(cluster_in("device: h100\nconstants: {network: {efficency: 1}}"), "did you mean network.efficiency");
  EXPECT_REFUSED(cluster_in("device: h100\nconstants: {network: {efficiency: 92}}"), "must be from 0.01 to 1");
  EXPECT_REFUSED(load_cluster({{"cluster", "h1000"}}, call_.warnings), "neither a file nor a preset");
}

TEST_F(CostFiles, ABadRowDoesNotStopTheOthers) {
  const std::string table = file("runs.csv", "id,tp,source,pipeline\na,2,x,1\nb,3,x,1\nc,,x,1\n");
  const Value::Array rows = rows_of(beside_a_job({{"runs", table}, {"cluster", "h100"}, {"tp", "2"}}));
  EXPECT_EQ(rows[1].find("step_time_s"), nullptr);
  EXPECT_THAT(rows[1].at("error").as_string(), HasSubstr("3"));
  EXPECT_EQ(rows[2].at("step_time_s"), rows[0].at("step_time_s"));
  EXPECT_THAT(call_.warnings.messages(),
              ElementsAre(HasSubstr("column pipeline"), HasSubstr("runs.csv:3"), HasSubstr("1 of 3")));
}

TEST_F(CostFiles, RunsCalibrateOnlyTheirOwnDevice) {
  const std::string jobs = file("jobs.csv", "device\nh100\nb200\n");
  const Value::Array plain = rows_of(beside_a_job({{"runs", jobs}}));
  const double measured_s = 1.4 * plain[0].at("step_time_s").as_number();
  const std::string known = file("known.csv", "device,step_time_s\nh100," + std::to_string(measured_s) + "\n");
  const Value::Array fitted = rows_of(beside_a_job({{"runs", jobs}, {"calibrate_on", known}}));
  EXPECT_NEAR(fitted[0].at("step_time_s").as_number() / measured_s, 1, 0.02);
  EXPECT_TRUE(fitted[0].at("calibrated").as_bool());
  EXPECT_EQ(fitted[1].at("step_time_s"), plain[1].at("step_time_s"));
  EXPECT_THAT(call_.warnings.messages(), Contains(HasSubstr("no run on b200")));
}

TEST_F(CostFiles, CalibratesOnALogAndPredictsItBack) {
  std::string log =
      "# nThread 1 nGpus 1 minBytes 8 maxBytes 8 step: 2(factor) warmup iters: 5 iters: 20\n# Using devices\n";
  for (int rank = 0; rank < 4; ++rank) {
    log += "#  Rank  " + std::to_string(rank) + " Group  0 Pid 1 on node" + std::to_string(rank) +
           " device  0 [0x07] NVIDIA H100 80GB HBM3\n";
  }
  log +=
      "#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw "
      "#wrong\n"
      "  1073741824      67108864     float    none      -1    40265   26.67   20.00      0    40265   26.67   20.00   "
      "   0\n"
      "  4294967296     268435456     float    none      -1   161061   26.67   20.00      0   161061   26.67   20.00   "
      "   0\n";
  calibrate_command().run({{"files", file("gather.log", log)}, {"op", "all_gather"}, {"save", path("ours.yaml")}},
                          call_);
  const std::string table = file("calls.csv", "op,bytes,gpus,ranks_per_node\nall_gather,2G,4,1\n");
  const Value::Array rows = rows_of({{"collectives", table}, {"cluster", path("ours.yaml")}});
  EXPECT_NEAR(rows[0].at("busbw_gbps").as_number(), 20, 0.4);
}

TEST_F(CostFiles, BadMeasurementsLeaveTheOldFile) {
  const std::string saved = file("ours.yaml", "old");
  const auto calibrate = [&](const std::string& text) {
    return calibrate_command().run(
        beside_a_job({{"files", file("in.csv", text)}, {"cluster", "h100"}, {"save", saved}}), call_);
  };
  EXPECT_REFUSED(calibrate("tp,step_time_s\n1,2\n2,-1\n"), "in.csv:3");
  EXPECT_REFUSED(calibrate("device,step_time_s\nh100,2\na100,3\n"), "one device");
  EXPECT_REFUSED(calibrate("tp,seconds\n1,2\n"), "step_time_s");
  EXPECT_EQ(read_text(saved), "old");
}

TEST_F(CostFiles, OneJobIsToldHowToCalibrate) {
  EXPECT_REFUSED(predict_command().run({{"calibrate_on", "runs.csv"}}, call_), "tutti calibrate RUNS.csv --save FILE");
}

}  // namespace
}  // namespace tutti
