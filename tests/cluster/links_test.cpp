#include "cluster/nccl_choice.hpp"
#include "cluster/placement.hpp"
#include "cluster/presets.hpp"
#include "support/errors.hpp"
#include "support/ideal_cluster.hpp"

namespace tutti {
namespace {

using enum Collective;
using testing::AllOf;
using testing::HasSubstr;

constexpr Count mebibyte = Count{1} << 20;
constexpr Count gibibyte = Count{1} << 30;

Cluster cluster_with(const Options& options) {
  Warnings warnings;
  return make_cluster(options, std::nullopt, warnings);
}

double seconds_of(const Cluster& cluster, Collective op, Count bytes, Count ranks, Count per_node = 0) {
  return expected_seconds(cluster, op, bytes,
                          benchmark_placement(cluster, ranks, per_node > 0 ? per_node : cluster.gpus_per_node));
}

CommunicatorShape h100_nodes(double nodes, double per_node = 8) {
  return {.ranks = nodes * per_node,
          .domains = nodes,
          .local_gb_per_s = 450,
          .nics = per_node,
          .nic_gb_per_s = 50,
          .has_nvls = true};
}

NcclEnvironment only(std::string_view algorithms) {
  return {.algorithms = parse_nccl_algorithms(algorithms).value_or(NcclList{})};
}

TEST(NcclChoice, GoesFromLatencyToBandwidth) {
  const auto chosen = [](const CommunicatorShape& comm, Collective op, Count bytes) {
    const NcclChoice choice = choose_for_collective(comm, op, static_cast<double>(bytes), {});
    return std::pair(choice.algorithm, choice.protocol);
  };
  using enum NcclAlgorithm;
  using enum NcclProtocol;
  EXPECT_EQ(chosen(h100_nodes(1), all_reduce, 1024), std::pair(ring, ll));
  EXPECT_EQ(chosen(h100_nodes(1), all_reduce, gibibyte), std::pair(nvls, simple));
  EXPECT_EQ(chosen(h100_nodes(1), all_gather, gibibyte), std::pair(ring, simple));
  EXPECT_EQ(chosen(h100_nodes(2), all_reduce, gibibyte), std::pair(nvls_tree, simple));
  EXPECT_EQ(chosen(h100_nodes(64), all_reduce, 1024), std::pair(tree, ll));
  EXPECT_EQ(chosen(h100_nodes(64), all_reduce, 4 * mebibyte), std::pair(tree, ll128));
  EXPECT_EQ(chosen(h100_nodes(10, 2), all_reduce, gibibyte), std::pair(ring, simple));
  EXPECT_EQ(chosen(h100_nodes(64, 1), all_gather, mebibyte).first, pat);
}

TEST(NcclChoice, GivesSmallCallsFewChannels) {
  EXPECT_EQ(choose_for_collective(h100_nodes(2), all_gather, 1024, {}).channels, 1);
  EXPECT_EQ(choose_for_collective(h100_nodes(2), all_gather, gibibyte, {}).channels, 16);
  EXPECT_EQ(choose_for_send(h100_nodes(2), gibibyte).channels, 4);
  EXPECT_EQ(choose_for_send(h100_nodes(10), gibibyte).channels, 1);
}

TEST(NcclChoice, ObeysTheEnvironment) {
  const auto algorithm = [](Collective op, std::string_view list) {
    return choose_for_collective(h100_nodes(2), op, gibibyte, only(list)).algorithm;
  };
  EXPECT_EQ(algorithm(all_reduce, "Ring"), NcclAlgorithm::ring);
  EXPECT_EQ(algorithm(all_reduce, "^NVLSTree,ring"), NcclAlgorithm::tree);
  EXPECT_EQ(algorithm(all_reduce, "ring;AllReduce:tree,collnetdirect"), NcclAlgorithm::tree);
  EXPECT_EQ(algorithm(all_gather, "tree"), NcclAlgorithm::ring);
}

TEST(NcclEnvironment, ReadsBackWhatItWrites) {
  for (const char* text : {"auto", "ring", "^nvls", "ring;allreduce:tree,nvlstree", "reduce:ring"}) {
    ASSERT_TRUE(parse_nccl_algorithms(text)) << text;
    EXPECT_EQ(parse_nccl_algorithms(nccl_algorithms_text(only(text).algorithms)), parse_nccl_algorithms(text)) << text;
  }
  for (const char* text : {"", "rign", "collnetdirect", "ring;", "gather:ring", "^"})
    EXPECT_FALSE(parse_nccl_algorithms(text)) << text;
}

TEST(Links, ARingOfTwoNodesSendsTwiceWhatATreeDoes) {
  const Cluster usual = cluster_with({{"cluster", "a100"}, {"network_gbps", "400"}});
  const Cluster ring = cluster_with({{"cluster", "a100"}, {"network_gbps", "400"}, {"nccl_algo", "ring"}});
  const double ring_s = seconds_of(ring, all_reduce, 4 * gibibyte, 16);
  EXPECT_NEAR(ring_s / seconds_of(usual, all_reduce, 4 * gibibyte, 16), 2 * 15.0 / 16, 0.1);
  const Placement logged = under_load_of({.ranks = 16, .nccl = only("ring")}, usual, benchmark_placement(usual, 16, 8));
  EXPECT_EQ(expected_seconds(usual, all_reduce, 4 * gibibyte, logged), ring_s);
}

// Measured by NVIDIA (dgxc-benchmarking), xxrjun (nccl-tests-cluster), boeschf (nccl-benchmark-on-alps-2025) and
// CoreWeave (nccl-tests). The constants were fitted to them, so this only guards against drift.
TEST(Links, StayNearPublishedTimes) {
  const auto ratio = [](const char* cluster, Collective op, Count bytes, Count ranks, double measured_us) {
    return seconds_of(cluster_with({{"cluster", cluster}}), op, bytes, ranks) * 1e6 / measured_us;
  };
  EXPECT_NEAR(ratio("h100", all_reduce, gibibyte, 8, 4029), 1, 0.1);
  EXPECT_NEAR(ratio("h100", all_gather, 4 * gibibyte, 80, 13541), 1, 0.1);
  EXPECT_NEAR(ratio("h100", all_to_all, gibibyte, 80, 21160), 1, 0.1);
  EXPECT_NEAR(ratio("gh200", all_reduce, 512 * mebibyte, 2048, 18270), 1, 0.15);
  EXPECT_NEAR(ratio("gb200", all_reduce, 2 * gibibyte, 1440, 14980), 1, 0.15);
}

TEST(Links, OnlyWhatWasMeasuredIsFitted) {
  for (const ScopedValue& value : fitted_link_values())
    EXPECT_THAT(value.scope, testing::Not(testing::AnyOf("", "tcp", "omni-path")));
  const auto on = [](const char* network) {
    return cluster_with({{"cluster", "h100"}, {"network", network}}).constants.network;
  };
  EXPECT_LT(on("efa").latency_us, on("tcp").latency_us);
  const Cluster pcie = cluster_with({{"device", "h100-pcie-80gb"}});
  Constants stated{};
  set_unfitted_links(pcie.device, *find_network_preset("tcp"), stated);
  EXPECT_EQ(pcie.constants.nvlink.start_us, stated.nvlink.start_us);
}

TEST(Links, AGroupOnAMeshHasOnlyTheLinksBetweenItsMembers) {
  const Cluster mesh = ideal_cluster({{"gpu_link", "mesh"}, {"gpu_link_gb_per_s", "70"}});
  EXPECT_DOUBLE_EQ(seconds_of(mesh, all_gather, 1'000'000'000, 8), 7.0 / 8 / 70);
  EXPECT_DOUBLE_EQ(seconds_of(mesh, all_gather, 1'000'000'000, 2), 1.0 / 2 / 10);
  EXPECT_DOUBLE_EQ(seconds_of(mesh, send, 1'000'000'000, 8), 1.0 / 10);
}

TEST(Links, PcieIsSlowerWithoutPeerAccessAndBetweenSockets) {
  const auto busbw = [](const char* link, Count ranks) {
    const double seconds =
        seconds_of(cluster_with({{"device", "l40s"}, {"gpu_link", link}}), all_reduce, gibibyte, ranks);
    return gibibyte * bus_factor(all_reduce, ranks) / seconds / 1e9;
  };
  EXPECT_THAT(busbw("pcie", 4), AllOf(testing::Gt(20), testing::Lt(24)));
  EXPECT_LT(busbw("pcie", 8), 16);
  EXPECT_LT(busbw("pcie-no-peer", 4), 16);
}

TEST(Links, BridgedPairsMeetOverPcie) {
  const Cluster bridged = ideal_cluster({{"gpus_per_node", "4"}, {"nvlink_domain", "2"}, {"network_gbps", "0"}});
  EXPECT_DOUBLE_EQ(seconds_of(bridged, all_gather, 1'000'000'000, 2), 0.5 / 100);
  EXPECT_DOUBLE_EQ(seconds_of(bridged, all_gather, 1'000'000'000, 4), 0.75 / bridged.device.host_gb_per_s);
}

TEST(Tiers, OversubscriptionSparesPackedRingsAndOneSwitch) {
  const Cluster flat = ideal_cluster({{"network_gbps", "400"}});
  const auto ratio = [&](Collective op, Count ranks, const char* placement) {
    const Cluster tapered = ideal_cluster(
        {{"network_gbps", "400"}, {"oversubscription", "4"}, {"nodes_per_switch", "4"}, {"placement", placement}});
    return seconds_of(tapered, op, gibibyte, ranks) / seconds_of(flat, op, gibibyte, ranks);
  };
  EXPECT_DOUBLE_EQ(ratio(all_gather, 32, "scattered"), 1);
  EXPECT_NEAR(ratio(all_gather, 8192, "scattered"), 4, 0.02);
  EXPECT_DOUBLE_EQ(ratio(all_gather, 8192, "packed"), 1);
  EXPECT_NEAR(ratio(all_to_all, 8192, "packed"), 4, 0.02);
}

TEST(Tiers, BadOptionsAreNamedTogether) {
  EXPECT_THAT(
      message_of<InputError>([] {
        cluster_with({{"cluster", "h99"}, {"topology", "torus"}, {"nccl_algo", "rign"}, {"nodes_per_switch", "0"}});
      }),
      AllOf(HasSubstr("--cluster h99"), HasSubstr("--topology torus"), HasSubstr("--nccl-algo rign"),
            HasSubstr("--nodes-per-switch 0")));
  EXPECT_REFUSED(cluster_with({{"cluster", "gb200"}, {"segment", "19"}}), "--segment 19: a segment");
  EXPECT_REFUSED(cluster_with({{"cluster", "h100"}, {"spine_oversubscription", "2"}}), "--nodes-per-spine");
  EXPECT_REFUSED(cluster_with({{"device", "l40s"}, {"gpu_link", "nvlink"}}), "gpu_link_gb_per_s");
}

}  // namespace
}  // namespace tutti
