#include "cluster/timed_kernels.hpp"

#include "api/calibrate_kernels.hpp"
#include "inputs/cluster_file.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "predict/predict.hpp"
#include "predict/timed_share.hpp"
#include "support/errors.hpp"
#include "support/jobs.hpp"
#include "support/scratch.hpp"
#include "traces/aicb/aiob.hpp"
#include "traces/workload_formats.hpp"

namespace tutti {
namespace {

using testing::Contains;
using testing::HasSubstr;

const Matmul timed_gemm{64, 32, 16};
const Attention timed_attention{4, 128, 128, 32, 32, 1.0 / 3};

Cluster with_two_timed_kernels() {
  Cluster cluster = cluster_from("cluster=h100");
  auto timed = std::make_shared<TimedKernels>("NVIDIA H100 80GB HBM3");
  timed->set(timed_gemm, 1);
  timed->set(timed_attention, 2);
  cluster.timed_kernels = timed;
  return cluster;
}

TEST(TimedKernels, HoldForTheirOwnShapePassAndLibrary) {
  const Cluster cluster = with_two_timed_kernels();
  const CostModel costs(cluster, "megatron");
  const double scale = cluster.constants.device.time_scale;
  EXPECT_DOUBLE_EQ(costs.kernel(timed_gemm).device_s, scale);
  EXPECT_DOUBLE_EQ(costs.kernel(timed_attention).device_s, 2 * scale);
  Attention backward = timed_attention;
  backward.backward = true;
  for (const Kernel& other : std::vector<Kernel>{Matmul{32, 64, 16}, Matmul{64, 32, 16, 1, DType::fp16}, backward})
    EXPECT_LT(costs.kernel(other).device_s, 1e-3);
  EXPECT_FALSE(CostModel(cluster, "fsdp2").is_timed(timed_attention));
}

TEST(TimedKernels, AreStoredWithTheirDeviceAndDroppedForAnother) {
  const Scratch scratch;
  const std::string path = scratch.path("ours.yaml");
  save_cluster(with_two_timed_kernels(), path);
  Warnings warnings;
  const Cluster again = load_cluster({{"cluster", path}}, warnings);
  EXPECT_THAT(warnings.messages(), testing::IsEmpty());
  EXPECT_EQ(again.timed_kernels->seconds_of(timed_attention), 2);

  const auto told = HasSubstr("timed on NVIDIA H100 80GB HBM3, so their times are not used for b200");
  EXPECT_EQ(load_cluster({{"cluster", path}, {"device", "b200"}}, warnings).timed_kernels, nullptr);
  EXPECT_THAT(warnings.messages(), Contains(told));
  Warnings of_edited;
  const Value edited =
      Value::object({{"device", "b200"}, {"timed_kernels", cluster_document(again).at("timed_kernels")}});
  EXPECT_EQ(read_cluster_value(edited, "edited", of_edited).timed_kernels, nullptr);
  EXPECT_THAT(of_edited.messages(), Contains(told));
}

TEST(TimedKernels, ABadRowIsRefusedWithItsPlace) {
  const auto read = [](const std::string& rows) {
    const std::string text = R"({"device": "cpu", "timed_kernels": {"device": "cpu", "timed_on": "x", "kernels": [)";
    Warnings warnings;
    return read_cluster_value(parse_json(text + rows + "]}}", "ours"), "ours", warnings);
  };
  const std::string good = R"({"op": "matmul", "m": 1, "n": 1, "k": 1, "time_us": 1})";
  EXPECT_REFUSED(read(good + "," + good), "kernels[1]: an earlier kernel has the same shape");
  EXPECT_REFUSED(read(R"({"op": "matmul", "m": 1})"), "kernels[0]: needs one time_us");
  EXPECT_REFUSED(read(R"({"op": "matmul", "time_us": -1})"), "must be above 0");
  EXPECT_REFUSED(read(R"({"op": "matmul", "mm": 1, "time_us": 1})"), "unknown key \"mm\"");
  EXPECT_REFUSED(read(R"({"op": "host_pass", "time_us": 1})"), "is never timed");
}

TEST(TimedKernels, AJobsOwnAreTimedAndWhatNeedsPyTorchIsToldOf) {
  const Workload workload =
      workload_of(job_from("framework=ddp layers=1 hidden=32 heads=2 ffn=32 vocab=32 seq_len=8 dtype=fp32"));
  Cluster cluster = cluster_from("cluster=cpu");
  api::Context context;
  const TimedJob job = api::time_job_kernels(workload, "false", cluster, context);
  EXPECT_THAT(context.warnings.messages(), Contains(HasSubstr("PyTorch is needed for 2 kernels")));
  const CostModel costs(cluster, "ddp");
  for (const StepKernel& each : step_kernels(workload)) {
    if (std::holds_alternative<Matmul>(each.kernel)) {
      EXPECT_TRUE(costs.is_timed(each.kernel)) << each.label;
    } else if (std::holds_alternative<Attention>(each.kernel) || is_optimizer(each.kernel)) {
      EXPECT_FALSE(costs.is_timed(each.kernel)) << each.label;
    }
  }
  EXPECT_GT(job.measured_share, 0);
  EXPECT_LT(job.measured_share, 1);
}

TEST(TimedKernels, AnAiobFileHoldsOneLayersForwardPass) {
  const std::string job = "layers=4 hidden=64 heads=4 ffn=96 vocab=256 seq_len=32 micro_batches=4 ";
  Cluster cluster = cluster_from("cluster=h100");
  auto timed = std::make_shared<TimedKernels>("a GPU");
  timed->set(Matmul{32, 192, 64}, 1);  // Both the qkv and the gated MLP's first.
  timed->set(Matmul{32, 64, 96}, 2);
  timed->set(Matmul{32, 256, 64}, 4);
  timed->set(Attention{4, 32, 32, 16, 16}, 8);
  cluster.timed_kernels = timed;
  const Scratch scratch;
  for (const char* layout : {"pp=1", "pp=2 vpp=2 recompute=full"}) {
    Warnings warnings;
    export_workload(workload_of(job_from(job + layout)), "aiob", scratch.path("times"), &cluster, warnings);
    std::map<std::string, long> seconds;
    for (const AiobTimes::Section& section : parse_aiob_times(read_text(scratch.path("times")), "times").sections) {
      EXPECT_GT(section.mean_us, 0) << section.name;
      if (section.mean_us > 1e5) seconds[section.name] = std::lround(section.mean_us / 1e6);
    }
    const std::map<std::string, long> expected{
        {"atten_qkv", 1}, {"atten_flash", 8}, {"mlp_linear_1", 1}, {"mlp_linear_2", 2}, {"logit_time", 4}};
    EXPECT_EQ(seconds, expected) << layout;
  }
}

}  // namespace
}  // namespace tutti
