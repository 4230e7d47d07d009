// SimGrid sends each flow of a collective over the links of a platform, and shares them fairly. The cost model's
// closed forms must give the same times.

#include <gtest/gtest.h>

#ifdef TUTTI_HAS_SIMGRID

#include <simgrid/s4u.hpp>

#include "cluster/placement.hpp"
#include "support/ideal_cluster.hpp"

namespace tutti {
namespace {

namespace sg = simgrid::s4u;

constexpr Count buffer_bytes = Count{3} << 26;

struct Scenario {
  std::string name;
  Collective op;
  Count gpus;
  Cluster cluster;
  double simulated_s = 0;
};

struct Flow {
  Count from;
  Count to;
  Count bytes;
};

/// Each GPU has NVLink and its own port, each in two directions. Each leaf switch has a link to the spine.
std::vector<sg::Host*> add_platform(sg::NetZone& zone, const Scenario& scenario) {
  const Cluster& cluster = scenario.cluster;
  const auto links = [&](const std::string& kind, double rate) {
    std::vector<sg::Link*> made;
    made.reserve(scenario.gpus);
    for (Count i = 0; i < scenario.gpus; ++i)
      made.push_back(zone.create_link(scenario.name + kind + std::to_string(i), rate)->seal());
    return made;
  };
  const double node_rate = cluster.network_gbps * 1e9 / 8;
  const double port_rate = node_rate / static_cast<double>(cluster.gpus_per_node);
  const double leaf_rate = node_rate * static_cast<double>(cluster.nodes_per_switch) / cluster.oversubscription;
  const std::array nvlinks{links("nvlink out", 100e9), links("nvlink in", 100e9)};
  const std::array ports{links("port out", port_rate), links("port in", port_rate)};
  const std::array leaves{links("leaf out", leaf_rate), links("leaf in", leaf_rate)};
  sg::Link* bus = links("bus", node_rate).front();

  std::vector<sg::Host*> hosts;
  hosts.reserve(scenario.gpus);
  for (Count i = 0; i < scenario.gpus; ++i)
    hosts.push_back(zone.create_host(scenario.name + std::to_string(i), 1e9)->seal());
  const Count per_leaf = cluster.gpus_per_node * cluster.nodes_per_switch;
  for (Count from = 0; from < scenario.gpus; ++from) {
    for (Count to = 0; to < scenario.gpus; ++to) {
      if (from == to) continue;
      std::vector<sg::Link*> path{ports[0][from], ports[1][to]};
      if (from / per_leaf != to / per_leaf)
        path.insert(path.end(), {leaves[0][from / per_leaf], leaves[1][to / per_leaf]});
      if (from / cluster.gpus_per_node == to / cluster.gpus_per_node) path = {nvlinks[0][from], nvlinks[1][to]};
      if (cluster.shared_bus) path = {bus};
      zone.add_route(hosts[from]->get_netpoint(), hosts[to]->get_netpoint(), nullptr, nullptr,
                     std::vector<sg::LinkInRoute>(path.begin(), path.end()), false);
    }
  }
  return hosts;
}

/// One step of as many rings as a node has GPUs. Ring r leaves each node by the port of its GPU r.
std::vector<Flow> ring_step(const Scenario& scenario) {
  const Count rails = scenario.cluster.gpus_per_node;
  std::vector<Flow> flows;
  for (Count rail = 0; rail < rails; ++rail) {
    const auto rank_at = [&](Count place) {
      return place % scenario.gpus / rails * rails + (place + rail + 1) % rails;
    };
    for (Count place = 0; place < scenario.gpus; ++place) {
      flows.push_back({rank_at(place), rank_at(place + 1), buffer_bytes / scenario.gpus / rails});
    }
  }
  return flows;
}

std::vector<std::vector<Flow>> steps_of(const Scenario& scenario) {
  if (scenario.op != Collective::all_to_all) {
    const Count laps = scenario.op == Collective::all_reduce ? 2 : 1;
    return {static_cast<std::size_t>(laps * (scenario.gpus - 1)), ring_step(scenario)};
  }
  std::vector<Flow> flows;
  for (Count from = 0; from < scenario.gpus; ++from) {
    for (Count to = 0; to < scenario.gpus; ++to) {
      if (from != to) flows.push_back({from, to, buffer_bytes / scenario.gpus});
    }
  }
  return {flows};
}

void play(Scenario& scenario, const std::vector<sg::Host*>& hosts) {
  for (const std::vector<Flow>& step : steps_of(scenario)) {
    std::vector<sg::CommPtr> transfers;
    transfers.reserve(step.size());
    for (const Flow& flow : step)
      transfers.push_back(sg::Comm::sendto_async(hosts[flow.from], hosts[flow.to], flow.bytes));
    for (const sg::CommPtr& transfer : transfers) transfer->wait();
  }
  scenario.simulated_s = sg::Engine::get_clock();
}

// A process can hold one engine, so the scenarios run side by side on links of their own.
TEST(SimGrid, AgreesWithTheClosedForms) {
  const Cluster single = ideal_cluster({{"gpus_per_node", "1"}, {"network_gbps", "100"}});
  const Cluster railed = ideal_cluster({{"gpus_per_node", "4"}, {"network_gbps", "400"}});
  const Cluster bus = ideal_cluster({{"gpus_per_node", "1"}, {"network_gbps", "1"}, {"shared_bus", "true"}});
  const Cluster tapered = ideal_cluster(
      {{"gpus_per_node", "1"}, {"network_gbps", "100"}, {"oversubscription", "3"}, {"nodes_per_switch", "4"}});
  std::vector<Scenario> scenarios{{"ring of nodes", Collective::all_reduce, 6, single},
                                  {"ring in a node", Collective::all_gather, 4, railed},
                                  {"rings on rails", Collective::reduce_scatter, 12, railed},
                                  {"all-to-all on two levels", Collective::all_to_all, 12, railed},
                                  {"ring on a bus", Collective::all_reduce, 4, bus},
                                  {"all-to-all on a bus", Collective::all_to_all, 3, bus},
                                  {"all-to-all over a narrow spine", Collective::all_to_all, 16, tapered}};

  sg::Engine engine("tutti");
  for (const char* setting : {"network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0"})
    sg::Engine::set_config(setting);
  sg::NetZone* zone = sg::create_full_zone("all");
  std::vector<std::vector<sg::Host*>> hosts;
  hosts.reserve(scenarios.size());
  for (const Scenario& scenario : scenarios) hosts.push_back(add_platform(*zone, scenario));
  zone->seal();
  for (std::size_t i = 0; i < scenarios.size(); ++i) {
    sg::Actor::create(scenarios[i].name, hosts[i].front(), [&, i] { play(scenarios[i], hosts[i]); });
  }
  engine.run();

  for (const Scenario& scenario : scenarios) {
    const Placement placement = benchmark_placement(scenario.cluster, scenario.gpus, scenario.cluster.gpus_per_node);
    const Cost cost = CostModel(scenario.cluster, "").collective(scenario.op, buffer_bytes, placement);
    EXPECT_NEAR(cost.device_s / scenario.simulated_s, 1, 1e-4) << scenario.name;
  }
}

}  // namespace
}  // namespace tutti

#else

TEST(SimGrid, AgreesWithTheClosedForms) { GTEST_SKIP() << "SimGrid (libsimgrid-dev) was not found at build time"; }

#endif
