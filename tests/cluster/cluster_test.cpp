#include "cluster/cluster.hpp"

#include "cluster/cost.hpp"
#include "cluster/error_estimate.hpp"
#include "cluster/presets.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Cluster cluster_of(const Options& options) {
  Warnings warnings;
  return make_cluster(options, std::nullopt, warnings);
}

TEST(Cluster, PresetH100IsNodesOfEight) {
  EXPECT_EQ(describe(cluster_of({{"cluster", "h100"}})), "nodes of 8 h100-sxm-80gb, 3200 Gbit/s infiniband each");
}

TEST(Cluster, ADomainOfOneNodeFollowsTheNode) {
  EXPECT_EQ(cluster_of({{"device", "a100-sxm-40gb"}, {"gpus_per_node", "4"}}).nvlink_domain, 4);
  EXPECT_EQ(cluster_of({{"device", "gb200"}, {"gpus_per_node", "2"}}).nvlink_domain, 72);
}

TEST(Cluster, SaysWhatItAssumes) {
  Warnings warnings;
  make_cluster({{"network_gbps", "400"}}, std::nullopt, warnings);
  EXPECT_THAT(warnings.messages(), ElementsAre(HasSubstr("assuming H100")));
}

TEST(Cluster, AnotherDeviceEndsTheCalibration) {
  Cluster calibrated = cluster_of({{"cluster", "h100"}});
  calibrated.calibrated_on = {"6 training runs"};
  calibrated.constants.device.time_scale = 2;
  Warnings warnings;
  EXPECT_EQ(make_cluster({{"device", "h100"}}, calibrated, warnings).constants.device.time_scale, 2);
  EXPECT_TRUE(warnings.messages().empty());
  const Cluster changed = make_cluster({{"device", "b200"}}, calibrated, warnings);
  EXPECT_EQ(changed.constants.device.time_scale, 1);
  EXPECT_THAT(error_estimate_text(changed, {}), testing::StartsWith("Not calibrated"));
  EXPECT_THAT(warnings.messages(), ElementsAre(HasSubstr("calibrated with another device")));
}

TEST(Cluster, AnotherLineRateAfterCalibrationIsWarnedOf) {
  Cluster calibrated = cluster_of({{"cluster", "h100"}});
  calibrated.calibrated_on = {"30 timed collectives"};
  Warnings warnings;
  make_cluster({{"network_gbps", "400"}}, calibrated, warnings);
  EXPECT_THAT(warnings.messages(), ElementsAre(HasSubstr("calibrated at 3200")));
}

TEST(Cluster, RefusesWhatCannotBe) {
  EXPECT_REFUSED(cluster_of({{"device", "h101"}}), "h100-sxm-80gb");
  EXPECT_REFUSED(cluster_of({{"cluster", "h100"}, {"network", "pigeon"}}), "infiniband");
  EXPECT_REFUSED(cluster_of({{"cluster", "h100"}, {"nvlink_domain", "12"}}), "whole nodes");
  EXPECT_REFUSED(cluster_of({{"cluster", "h100"}, {"oversubscription", "0.5"}}), "--oversubscription");
  EXPECT_REFUSED(require_room_for(cluster_of({{"cluster", "h100"}, {"network_gbps", "0"}}), 9), "no network");
  EXPECT_REFUSED(require_room_for(cluster_of({{"cluster", "h100"}, {"max_gpus", "64"}}), 65), "has 64");
}

TEST(Presets, EveryConstantIsWithinItsBounds) {
  for (const DeviceSpec& device : device_presets()) {
    for (const NetworkPreset& network : network_presets()) {
      const Constants constants = preset_constants(device, network);
      for (const Constant& constant : all_constants()) {
        EXPECT_GE(constant.of(constants), constant.least) << device.name << ' ' << constant.key();
        EXPECT_LE(constant.of(constants), constant.most) << device.name << ' ' << constant.key();
      }
    }
  }
}

TEST(Presets, EveryConstantHasItsOwnPlace) {
  Constants constants{};
  for (const Constant& constant : all_constants()) constant.in(constants) += 1;
  for (const Constant& constant : all_constants()) EXPECT_EQ(constant.of(constants), 1) << constant.key();
}

TEST(Presets, GloosBackendTraitsComeAndGoWithTheCpu) {
  const Cluster gpus = cluster_of({{"cluster", "cpu"}, {"device", "h100"}});
  EXPECT_FALSE(gpus.rings_only || gpus.reduce_scatter_as_all_reduce || gpus.staged_collectives || gpus.host_is_device);
  EXPECT_TRUE(cluster_of({{"cluster", "h100"}, {"device", "cpu"}}).staged_collectives);
}

TEST(Presets, RecogniseDriversNames) {
  EXPECT_EQ(recognise_device("NVIDIA H100 80GB HBM3")->name, "h100-sxm-80gb");
  EXPECT_EQ(recognise_device("NVIDIA A100-SXM4-40GB")->name, "a100-sxm-40gb");
  EXPECT_EQ(recognise_device("NVIDIA GH200 120GB")->name, "gh200");
  EXPECT_EQ(recognise_device("NVIDIA H100 PCIe")->name, "h100-pcie-80gb");
  EXPECT_EQ(recognise_device("NVIDIA A100 80GB PCIe")->name, "a100-pcie-80gb");
  EXPECT_EQ(recognise_device("NVIDIA GeForce RTX 4090")->name, "rtx-4090");
  EXPECT_EQ(recognise_device("Tesla V100-SXM2-32GB")->name, "v100-sxm-32gb");
  for (const char* other : {"NVIDIA H100 NVL", "NVIDIA A100-PCIE-40GB", "NVIDIA H20-3e", "Tesla V100-SXM2-16GB"}) {
    EXPECT_EQ(recognise_device(other), nullptr) << other;
  }
}

}  // namespace
}  // namespace tutti
