// Better hardware is not predicted slower, and what is the same hardware is predicted the same.

#include "api/predict.hpp"
#include "base/numbers.hpp"
#include "cluster/placement.hpp"
#include "support/errors.hpp"
#include "support/jobs.hpp"
#include "support/recordings.hpp"
#include "support/scratch.hpp"

namespace tutti {
namespace {

double step_s(const std::string& flags) {
  api::Context context;
  const auto outcome = api::predict(api::read_predict(options_of_flags(flags), context.warnings), context);
  return std::get<PredictResult>(outcome).prediction.step_time_s;
}

double all_reduce_s(const std::string& cluster_text, Count ranks) {
  const Cluster cluster = cluster_from(cluster_text);
  return expected_seconds(cluster, Collective::all_reduce, 1024 * mib,
                          benchmark_placement(cluster, ranks, std::min(ranks, cluster.gpus_per_node)));
}

const std::string experts = "--model qwen3-30b-a3b --layers 4 --gpus 256 --seq-len 4096 --zero-stage 1 ";

TEST(Hardware, AScatteredJobIsNoFasterThanAPackedOne) {
  for (const char* job : {"--cluster gb200 --ep 64", "--cluster h100 --ep 128", "--cluster h100 --ep 16"}) {
    for (const int nodes : {4, 16, 18, 24, 32, 36, 64}) {
      const std::string flags = fmt::format("{}{} --oversubscription 4 --nodes-per-switch {}", experts, job, nodes);
      EXPECT_GE(step_s(flags + " --placement scattered"), step_s(flags)) << flags;
    }
  }
}

TEST(Hardware, BridgesDoNotSlowPcieCardsDown) {
  const std::string job = experts + "--ep 16 --device h100 --gpu-link ";
  EXPECT_LE(step_s(job + "nvlink --nvlink-domain 2 --gpu-link-gb-per-s 300"), 1.02 * step_s(job + "pcie"));
}

TEST(Hardware, AMeshsPairHasOneLinkInANodeOfAnySize) {
  EXPECT_NEAR(all_reduce_s("device=mi300x gpus_per_node=2", 2) / all_reduce_s("device=mi300x", 2), 1, 0.01);
}

TEST(Hardware, PcieBoundsWhatPassesOverIt) {
  EXPECT_GT(all_reduce_s("device=gh200 gpu_link=pcie", 4), 1024.0 * mib * 1.5 / 64e9);
  EXPECT_DOUBLE_EQ(all_reduce_s("device=l40s gpus_per_node=1 network_gbps=3200", 2),
                   all_reduce_s("device=l40s gpus_per_node=1 network_gbps=256", 2));
  EXPECT_REFUSED(cluster_from("device=l40s gpu_link_gb_per_s=450"), "PCIe carries at most 128");
  EXPECT_REFUSED(cluster_from("device=l40s nvlink_domain=16"), "PCIe joins the GPUs of one node");
}

TEST(Hardware, ADevicesNameHasNoBearingOnItsSpeed) {
  const Scratch scratch;
  const std::string job = "--model llama-3-8b --layers 2 --seq-len 8192 --device ";
  const auto renamed = [&](const std::string& preset, const std::string& name) {
    const std::string text(file_of_preset(*find_device_preset(preset)));
    return scratch.file("device.yaml", replace_all(text, "name: " + preset, "name: " + name));
  };
  for (const char* preset : {"gb300", "gb200", "h100-sxm-80gb", "h800-sxm-80gb"}) {
    for (const char* name : {"ours", "b200"})
      EXPECT_NEAR(step_s(job + renamed(preset, name)) / step_s(job + preset), 1, 1e-9) << preset << " as " << name;
  }
  EXPECT_NEAR(step_s(job + "h800") / step_s(job + "h100"), 1, 1e-9);
}

TEST(Hardware, ALoneNodeInARackIsWarnedOf) {
  const auto warnings_on = [](int gpus) {
    api::Context context;
    const std::string flags =
        fmt::format("--model gpt2 --framework fsdp2 --seq-len 64 --cluster gb200 --gpus {}", gpus);
    api::predict(api::read_predict(options_of_flags(flags), context.warnings), context);
    return join(context.warnings.messages(), "\n");
  };
  EXPECT_THAT(warnings_on(76), testing::HasSubstr("19 nodes leave a rack with only 1 node"));
  EXPECT_THAT(warnings_on(80), testing::Not(testing::HasSubstr("rack")));
}

TEST(Hardware, NcclIsLeftAnAlgorithmForEachCollective) {
  EXPECT_EQ(nccl_algorithms_text(with_rings_where_needed(*parse_nccl_algorithms("tree"))), "ring,tree;allreduce:tree");
}

}  // namespace
}  // namespace tutti
