#include "cluster/cost.hpp"

#include "cluster/placement.hpp"
#include "support/errors.hpp"
#include "support/ideal_cluster.hpp"

namespace tutti {
namespace {

constexpr Count gigabyte = 1'000'000'000;

Cost call_cost(const Cluster& cluster, Collective op, Count bytes, Count ranks, Count per_node = 0) {
  return CostModel(cluster, "")
      .collective(op, bytes, benchmark_placement(cluster, ranks, per_node > 0 ? per_node : cluster.gpus_per_node));
}

TEST(CollectiveCost, ARingCarriesTheBusBytes) {
  const Cluster cluster = ideal_cluster({{"network_gbps", "400"}});
  EXPECT_DOUBLE_EQ(call_cost(cluster, Collective::all_reduce, gigabyte, 8).device_s, 2 * 7.0 / 8 / 100);
  const Cost across = call_cost(cluster, Collective::all_gather, gigabyte, 16);
  EXPECT_DOUBLE_EQ(across.device_s, 15.0 / 16 / 50);
  EXPECT_DOUBLE_EQ(across.bytes[network], 1e9 * 15 / 16 / 8);
  EXPECT_DOUBLE_EQ(across.bytes[network] + across.bytes[nvlink], 1e9 * 15 / 16);
}

TEST(CollectiveCost, AGroupHasOnlyItsOwnShareOfTheNode) {
  const Cluster cluster = ideal_cluster({{"network_gbps", "400"}});
  EXPECT_DOUBLE_EQ(call_cost(cluster, Collective::all_gather, gigabyte, 2, 1).device_s, 0.5 / 6.25);
  // The last node's one rank is the narrowest point.
  EXPECT_DOUBLE_EQ(call_cost(cluster, Collective::all_gather, gigabyte, 9).device_s, 8.0 / 9 / 6.25);
}

TEST(CollectiveCost, GlooOnAShapedLoopback) {
  const Cluster bus = ideal_cluster({{"gpus_per_node", "1"},
                                     {"network_gbps", "1"},
                                     {"shared_bus", "true"},
                                     {"reduce_scatter_as_all_reduce", "true"}});
  EXPECT_DOUBLE_EQ(call_cost(bus, Collective::all_reduce, gigabyte, 2).device_s, 16);
  EXPECT_DOUBLE_EQ(call_cost(bus, Collective::reduce_scatter, gigabyte, 2).device_s, 16);
  EXPECT_DOUBLE_EQ(call_cost(bus, Collective::all_gather, gigabyte, 2).device_s, 8);
  EXPECT_DOUBLE_EQ(call_cost(bus, Collective::broadcast, gigabyte, 4).device_s, 24);
  EXPECT_DOUBLE_EQ(call_cost(bus, Collective::send, gigabyte, 2).device_s, 8);
}

TEST(CollectiveCost, StagingHoldsAFrameworksKernelsButNotABenchmark) {
  const Cluster cluster = ideal_cluster({{"staged_collectives", "true"}});
  const CostModel costs(cluster, "fsdp2");
  const auto held_s = [&](Collective op) { return costs.collective(op, gigabyte, {.ranks = 4}).held_s; };
  EXPECT_DOUBLE_EQ(held_s(Collective::all_gather), costs.kernel(ElementwiseKernel{2 * gigabyte}).device_s);
  EXPECT_DOUBLE_EQ(held_s(Collective::reduce_scatter), costs.kernel(ElementwiseKernel{2'500'000'000}).device_s);
  EXPECT_EQ(held_s(Collective::all_reduce), 0);
  EXPECT_EQ(call_cost(cluster, Collective::all_gather, gigabyte, 4).held_s, 0);
}

TEST(KernelCost, HostOperationsTakeOnlyTheHostsTime) {
  Cluster cluster = *find_cluster_preset("cpu");
  constant_named("fsdp2.operation_us").in(cluster.constants) = 20;
  EXPECT_DOUBLE_EQ(CostModel(cluster, "fsdp2").kernel(HostOperations{100}).device_s, 0.002);
  cluster.host_is_device = false;
  const Cost apart = CostModel(cluster, "fsdp2").kernel(HostOperations{100});
  EXPECT_DOUBLE_EQ(apart.host_s, 0.002);
  EXPECT_EQ(apart.device_s, 0);
  EXPECT_REFUSED(CostModel(cluster, "fsdp"), "framework fsdp has no constants");
}

TEST(CollectiveCost, TreesKeepLatencyLogarithmic) {
  const Cluster cluster = *find_cluster_preset("h100");
  const auto growth = [&](Collective op) {
    return call_cost(cluster, op, 8, 4096).device_s / call_cost(cluster, op, 8, 64).device_s;
  };
  EXPECT_LT(growth(Collective::all_reduce), 3);
  EXPECT_GT(growth(Collective::all_gather), 50);
}

void expect_sound_times(const Cluster& cluster, bool must_grow) {
  const double port_rate = cluster.network_gbps * 1e9 / 8 / static_cast<double>(cluster.gpus_per_node);
  for (int op = 0; op <= static_cast<int>(Collective::barrier); ++op) {
    for (const Count ranks : {2, 3, 8, 9, 72, 1000}) {
      if (port_rate == 0 && ranks > cluster.nvlink_domain) continue;
      double before_s = 0;
      for (Count bytes = 0; bytes < 100 * gigabyte; bytes = 7 * bytes + 1) {
        const Cost cost = call_cost(cluster, static_cast<Collective>(op), bytes, ranks);
        const double port_s = port_rate > 0 ? cost.bytes[network] / port_rate : 0;
        ASSERT_GE(cost.device_s, std::max({before_s, cost.wire_s[nvlink], cost.wire_s[network], port_s}))
            << describe(cluster) << ' ' << op << ' ' << ranks << ' ' << bytes;
        if (must_grow) before_s = cost.device_s;
      }
    }
  }
}

// Left to itself, NCCL may choose worse for a call than for a larger one.
TEST(CollectiveCost, NeverBeatsTheWireAndGrowsWithSizeUnderOneAlgorithm) {
  Warnings warnings;
  for (const std::string_view name : cluster_preset_names()) {
    expect_sound_times(make_cluster({{"cluster", name}}, std::nullopt, warnings), false);
    for (const char* algorithm : {"ring", "tree"}) {
      expect_sound_times(
          make_cluster({{"cluster", name}, {"nccl_algo", algorithm}, {"nccl_proto", "simple"}}, std::nullopt, warnings),
          true);
    }
  }
}

TEST(CollectiveCost, OneRankIsFree) {
  EXPECT_EQ(call_cost(*find_cluster_preset("h100"), Collective::all_reduce, gigabyte, 1).device_s, 0);
}

}  // namespace
}  // namespace tutti
