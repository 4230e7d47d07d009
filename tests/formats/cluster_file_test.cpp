#include "inputs/cluster_file.hpp"

#include "cluster/placement.hpp"
#include "io/files.hpp"
#include "logs/benchmark_log.hpp"
#include "support/errors.hpp"
#include "support/jobs.hpp"
#include "support/scratch.hpp"

namespace tutti {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class ClusterFile : public testing::Test, protected Scratch {
 protected:
  Cluster read(const std::string& text, int version = 2) {
    const std::string head = "format: tutti-cluster\nversion: " + std::to_string(version) + "\n";
    return load_cluster({{"cluster", file("c.yaml", head + text)}}, warnings_);
  }

  Cluster saved_and_read(const Cluster& cluster) {
    save_cluster(cluster, path("saved.yaml"));
    return load_cluster({{"cluster", path("saved.yaml")}}, warnings_);
  }

  Warnings warnings_;
};

double call_us(const Cluster& cluster, Collective op, Count bytes, Count ranks, Count per_node = 8) {
  return 1e6 * expected_seconds(cluster, op, bytes, benchmark_placement(cluster, ranks, per_node));
}

TEST_F(ClusterFile, TiersSpellTheOptions) {
  const Cluster cluster = read(R"(device: gb200
topology: rail-only
tiers:
  - {kind: nvswitch, gpus: 4, gb_per_s: 800}
  - {kind: rack, gpus: 36}
  - {kind: leaf, nodes: 18, oversubscription: 2}
  - {kind: spine, nodes: 144, oversubscription: 3.5}
)");
  EXPECT_EQ(cluster_document(cluster).set("name", "gb200"),
            cluster_document(cluster_from(
                "cluster=gb200 topology=rail-only gpu_link_gb_per_s=800 nvlink_domain=36 nodes_per_switch=18 "
                "oversubscription=2 nodes_per_spine=144 spine_oversubscription=3.5")));
}

TEST_F(ClusterFile, EveryShapeComesBackAsItWasSaved) {
  for (const char* shape :
       {"cluster=cpu", "cluster=mi300x pxn=false", "cluster=h100 nvlink_domain=4 pcie_between_domains=false",
        "cluster=a100-pcie-80gb gpu_link=nvlink gpu_link_gb_per_s=300 nvlink_domain=2",
        "cluster=gb200 segment=8 placement=scattered nccl_algo=^nvls;allreduce:tree nccl_proto=simple",
        "cluster=h100 network=efa topology=rail-only oversubscription=2 nodes_per_spine=64 spine_oversubscription=2"}) {
    const Cluster cluster = cluster_from(shape);
    const Cluster again = saved_and_read(cluster);
    EXPECT_EQ(cluster_document(again), cluster_document(cluster)) << shape;
    EXPECT_EQ(describe(again), describe(cluster));
  }
  EXPECT_THAT(warnings_.messages(), testing::IsEmpty());
}

TEST_F(ClusterFile, WhatCannotBeRightIsRefusedWithItsKey) {
  const auto with_tiers = [&](const std::string& tiers) { return read("device: h100\ntiers: [" + tiers + "]"); };
  EXPECT_REFUSED(with_tiers("{kind: nvswitch, gb_per_s: -450}"), "c.yaml: tiers[0].gb_per_s -450");
  EXPECT_REFUSED(with_tiers("{kind: nvswitch}, {kind: leaf, nodes: 0}"), "tiers[1].nodes 0");
  EXPECT_REFUSED(with_tiers("{kind: leaf, oversubscription: 0.5}"), "tiers[0].oversubscription 0.5");
  EXPECT_REFUSED(with_tiers("{kind: nvswitch, gpus: 8}, {kind: rack, gpus: 4}"), "tiers[1].gpus 4");
  EXPECT_REFUSED(with_tiers("{kind: leaf, nodes: 32}, {kind: spine, nodes: 16}"), "tiers[1].nodes 16");
  EXPECT_REFUSED(with_tiers("{kind: spine}, {kind: leaf}"), "tiers[1].kind leaf");
  EXPECT_REFUSED(with_tiers("{kind: leaf, gpus: 8}"), "tiers[0]: unknown key gpus");
  EXPECT_REFUSED(with_tiers("{kind: torus}"), "tiers[0].kind torus");
  EXPECT_REFUSED(read("device: h100\noversubscription: 2\ntiers: [{kind: leaf, oversubscription: 3}]"), "keep one");
  EXPECT_REFUSED(read("device: h100\nnetwork_gbps: -400"), "c.yaml: network_gbps -400");
  EXPECT_REFUSED(read("device: h100\nconstants: {nvlink: {gb_per_s: -1}}", 1), "nvlink.gb_per_s -1");
  EXPECT_REFUSED(read("device: h100\ntopology: rail-only", 1), "needs version: 2");
}

// The file was calibrated on the first two, an all-reduce on two nodes that was forced onto rings. The other figures
// are what the release that wrote it predicted.
TEST_F(ClusterFile, ACalibrationOfVersion1StillCounts) {
  const Cluster opened = load_cluster({{"cluster", "data/stored/version-1/ring-cluster.yaml"}}, warnings_);
  for (const Cluster& cluster : {opened, saved_and_read(opened)}) {
    EXPECT_NEAR(call_us(cluster, Collective::all_reduce, Count{1} << 29, 16) / 10746.1, 1, 0.005);
    EXPECT_NEAR(call_us(cluster, Collective::all_reduce, Count{1} << 32, 16) / 84919.1, 1, 0.005);
    EXPECT_NEAR(call_us(cluster, Collective::all_reduce, Count{1} << 20, 8), 48.4451, 1e-3);
    EXPECT_NEAR(call_us(cluster, Collective::all_gather, Count{1} << 26, 64), 2017.83, 0.01);
    EXPECT_NEAR(call_us(cluster, Collective::all_to_all, Count{1} << 26, 32), 8629.76, 0.01);
    EXPECT_NEAR(call_us(cluster, Collective::send, Count{1} << 26, 2, 1), 10588, 0.1);
  }
  EXPECT_THAT(warnings_.messages(), testing::IsEmpty());
  make_cluster({{"nccl_algo", "tree"}}, opened, warnings_);
  EXPECT_THAT(warnings_.messages(), ElementsAre(HasSubstr("--nccl-algo tree has no effect")));
}

TEST_F(ClusterFile, OversubscriptionOfVersion1StaysScattered) {
  Value document = read_document("data/stored/version-1/ring-cluster.yaml");
  document.set("oversubscription", 3).set("nodes_per_switch", 2);
  const Cluster cluster = saved_and_read(read_cluster_document(document, "old", warnings_));
  EXPECT_NEAR(call_us(cluster, Collective::all_gather, Count{1} << 26, 64), 4093.15, 0.01);
  EXPECT_NEAR(call_us(cluster, Collective::all_to_all, Count{1} << 26, 32), 17243, 0.1);
}

TEST_F(ClusterFile, AShortFileOfVersion1ChangesThePresets) {
  const Cluster cluster = read("device: h100\nconstants: {nvlink: {gb_per_s: 32}, network: {send_gb_per_s: 10}}", 1);
  EXPECT_FALSE(cluster.version_1_collectives);
  EXPECT_EQ(cluster.gpu_link_gb_per_s, 32);
  EXPECT_NEAR(call_us(cluster, Collective::send, 1'000'000'000, 2, 1), 1e5, 100);
}

TEST_F(ClusterFile, AnotherDeviceOfVersion1GoesByTheFilesName) {
  const Cluster cluster = read("name: pcie-boxes\ndevice: h100\nconstants: {device: {peak_tflops: 756}}", 1);
  EXPECT_THAT(describe(saved_and_read(cluster)), testing::StartsWith("nodes of 8 pcie-boxes,"));
  EXPECT_EQ(read("name: racks\ndevice: gb200\nconstants: {device: {peak_tflops: 2450}}", 1).device.name, "gb200");
}

TEST(BenchmarkLog, StatesNcclsEnvironment) {
  Warnings warnings;
  const auto environment = [&](const std::string& lines) {
    const std::string table =
        "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n"
        "  1048576  262144  float  sum  -1  100.0  10.49  18.35  0  100.0  10.49  18.35  0\n";
    return parse_benchmark_log(lines + table, "a.log", {.gpus = 8}, warnings).front().group().nccl;
  };
  EXPECT_EQ(environment("a:1:2 [0] NCCL INFO NCCL_ALGO set by environment to Ring\n").algorithms,
            parse_nccl_algorithms("ring"));
  EXPECT_EQ(environment("+ mpirun -x NCCL_PROTO=\"^LL\" ./all_reduce_perf\n").protocols, parse_nccl_protocols("^ll"));
  EXPECT_EQ(environment("# export NCCL_ALGO=Tree\n"), NcclEnvironment{});
  EXPECT_EQ(environment("NCCL_ALGO=Tree\nNCCL_ALGO=Ring\n"), NcclEnvironment{});
  EXPECT_THAT(warnings.messages(), testing::Contains(HasSubstr("NCCL_ALGO has several values")));
}

}  // namespace
}  // namespace tutti
