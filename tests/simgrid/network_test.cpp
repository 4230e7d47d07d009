// SimGrid sends each flow of a collective over the links of a platform, and shares them fairly. The cost model's
// closed forms must give the same times.

#include <gtest/gtest.h>

#ifdef TUTTI_HAS_SIMGRID

#include <map>
#include <simgrid/s4u.hpp>

#include "predict/placement.hpp"
#include "support/ideal_cluster.hpp"
#include "support/jobs.hpp"

namespace tutti {
namespace {

namespace sg = simgrid::s4u;

constexpr Count buffer_bytes = Count{3} << 26;

struct Scenario {
  std::string name;
  Collective op;
  Count gpus;
  Cluster cluster;
  Axis group{1, gpus};       ///< All instances run at once.
  std::vector<Count> slots;  ///< Where each node is plugged in. Empty if in order.
  double simulated_s = 0;
};

struct Flow {
  Count from;
  Count to;
  Count bytes;
};

using Path = std::vector<sg::Link*>;

/// The links of a cluster, each made when a path first needs it, and each for one direction.
class Platform {
 public:
  Platform(sg::NetZone& zone, const Scenario& scenario)
      : zone_(zone), scenario_(scenario), cluster_(scenario.cluster), node_gpus_(cluster_.gpus_per_node) {}

  Path path(Count from, Count to) {
    if (cluster_.shared_bus) return {link("bus", 0, cluster_.network_gbps * 1e9 / 8)};
    Path path;
    if (from / joined_gpus(cluster_) == to / joined_gpus(cluster_)) {
      add_local(from, to, path);
      return path;
    }
    const Count on_rail = from - from % node_gpus_ + to % node_gpus_;
    const bool forwards =
        cluster_.topology == Topology::rail_only || (cluster_.topology == Topology::rail_optimised && cluster_.pxn);
    if (forwards && on_rail != from) add_local(from, on_rail, path);
    add_network(forwards ? on_rail : from, to, path);
    return path;
  }

 private:
  sg::Link* link(const std::string& kind, Count number, double rate) {
    const std::string name = scenario_.name + ' ' + kind + ' ' + std::to_string(number);
    sg::Link*& made = links_[name];
    if (made == nullptr) made = zone_.create_link(name, rate)->seal();
    return made;
  }

  void add_local(Count from, Count to, Path& path) {
    const double rate = cluster_.gpu_link_gb_per_s * 1e9;
    if (cluster_.gpu_link == GpuLink::mesh) {
      path.push_back(link("mesh", from * scenario_.gpus + to, rate / static_cast<double>(node_gpus_ - 1)));
      return;
    }
    path.insert(path.end(), {link("local out", from, rate), link("local in", to, rate)});
    const Count half = node_gpus_ / 2;
    if (cluster_.gpu_link == GpuLink::pcie && from / half != to / half)
      path.push_back(link("socket", from / half, rate));
  }

  void add_network(Count from, Count to, Path& path) {
    const double port_rate = cluster_.network_gbps * 1e9 / 8 / static_cast<double>(node_gpus_);
    path.insert(path.end(), {link("port out", from, port_rate), link("port in", to, port_rate)});
    double rate_of_port = port_rate;
    for (std::size_t tier = 0; tier < cluster_.switches.size(); ++tier) {
      const auto [nodes, oversubscription] = cluster_.switches[tier];
      if (oversubscription == 1) continue;
      rate_of_port /= oversubscription;
      const bool of_one_rail = tier == 0 && cluster_.topology != Topology::fat_tree;
      const auto switch_of = [&, held = nodes](Count gpu) {
        const Count slot = scenario_.slots.empty() ? gpu / node_gpus_ : scenario_.slots[gpu / node_gpus_];
        return slot / held * node_gpus_ + (of_one_rail ? gpu % node_gpus_ : 0);
      };
      if (switch_of(from) == switch_of(to)) return;
      const double rate = rate_of_port * static_cast<double>(nodes * (of_one_rail ? 1 : node_gpus_));
      const std::string kind(switch_tier_names[tier]);
      path.insert(path.end(), {link(kind + " up", switch_of(from), rate), link(kind + " down", switch_of(to), rate)});
    }
  }

  sg::NetZone& zone_;
  const Scenario& scenario_;
  const Cluster& cluster_;
  Count node_gpus_;
  std::map<std::string, sg::Link*> links_;
};

std::vector<sg::Host*> add_platform(sg::NetZone& zone, const Scenario& scenario) {
  std::vector<sg::Host*> hosts;
  hosts.reserve(scenario.gpus);
  for (Count i = 0; i < scenario.gpus; ++i)
    hosts.push_back(zone.create_host(scenario.name + ' ' + std::to_string(i), 1e9)->seal());
  Platform platform(zone, scenario);
  for (Count from = 0; from < scenario.gpus; ++from) {
    for (Count to = 0; to < scenario.gpus; ++to) {
      if (from == to) continue;
      const Path path = platform.path(from, to);
      zone.add_route(hosts[from]->get_netpoint(), hosts[to]->get_netpoint(), nullptr, nullptr,
                     std::vector<sg::LinkInRoute>(path.begin(), path.end()), false);
    }
  }
  return hosts;
}

/// One step of as many rings as a node has members. Ring r enters each node at its member r, counted in turn from
/// where the last node's ring left, so that it crosses the network on a rail.
void add_ring_step(const std::vector<Count>& members, Count node_gpus, std::vector<Flow>& flows) {
  const Count size = std::ssize(members);
  const Count rails =
      std::ranges::count(members, members.front() / node_gpus, [&](Count gpu) { return gpu / node_gpus; });
  for (Count ring = 0; ring < rails; ++ring) {
    const auto member_at = [&](Count place) {
      const Count node = place % size / rails;
      return members[node * rails + (place + ring + node * (rails - 1)) % rails];
    };
    for (Count place = 0; place < size; ++place)
      flows.push_back({member_at(place), member_at(place + 1), buffer_bytes / size / rails});
  }
}

std::vector<std::vector<Flow>> steps_of(const Scenario& scenario) {
  const Axis& group = scenario.group;
  std::vector<Flow> flows;
  for (Count first = 0; first < scenario.gpus; ++first) {
    if (group.position(first) != 0) continue;
    std::vector<Count> members;
    members.reserve(group.size);
    for (Count i = 0; i < group.size; ++i) members.push_back(first + i * group.stride);
    if (scenario.op != Collective::all_to_all) {
      add_ring_step(members, scenario.cluster.gpus_per_node, flows);
      continue;
    }
    for (const Count from : members) {
      for (const Count to : members) {
        if (from != to) flows.push_back({from, to, buffer_bytes / group.size});
      }
    }
  }
  const Count laps = scenario.op == Collective::all_reduce ? 2 : 1;
  return {static_cast<std::size_t>(scenario.op == Collective::all_to_all ? 1 : laps * (group.size - 1)), flows};
}

double closed_form_s(const Scenario& scenario) {
  Workload workload;
  workload.ranks = scenario.gpus;
  const GroupId group = workload.add_role("group", {scenario.group});
  const Placement placement = Placer(workload, scenario.cluster).of_group(workload.groups[group]);
  return CostModel(scenario.cluster, "").collective(scenario.op, buffer_bytes, placement).device_s;
}

Cluster ideal(const std::string& shape) { return ideal_cluster(options_from(shape)); }

std::vector<Scenario> scenarios_in_order() {
  using enum Collective;
  const std::string single = "gpus_per_node=1 network_gbps=100 ";
  const std::string railed = "gpus_per_node=4 network_gbps=400 ";
  const std::string leaves = railed + "nodes_per_switch=2 oversubscription=4 ";
  const std::string spines =
      single + "nodes_per_switch=2 oversubscription=1.5 nodes_per_spine=4 spine_oversubscription=4";
  const std::string weak_link = railed + "gpu_link_gb_per_s=10 ";
  const Cluster bus = ideal("gpus_per_node=1 network_gbps=1 shared_bus=true");
  return {
      {"ring of nodes", all_reduce, 6, ideal(single)},
      {"ring in a node", all_gather, 4, ideal(railed)},
      {"rings on rails", reduce_scatter, 16, ideal(railed)},
      {"all-to-all on two levels", all_to_all, 12, ideal(railed)},
      {"ring on a bus", all_reduce, 4, bus},
      {"all-to-all on a bus", all_to_all, 3, bus},
      {"all-to-all over narrow leaves", all_to_all, 16, ideal(single + "nodes_per_switch=4 oversubscription=3")},
      {"a ring leaves a leaf once", all_gather, 16, ideal(single + "nodes_per_switch=4 oversubscription=3")},
      {"rings over narrow rails", all_gather, 16, ideal(leaves)},
      {"rings over a narrow fat tree", all_gather, 16, ideal(leaves + "topology=fat-tree")},
      {"strided rings", all_gather, 16, ideal(single + "nodes_per_switch=4 oversubscription=3"), {2, 8}},
      {"all-to-alls under their leaves by PXN", all_to_all, 16, ideal(leaves), {1, 8}},
      {"all-to-alls across rails without PXN", all_to_all, 16, ideal(leaves + "pxn=false"), {1, 8}},
      {"all-to-alls under a fat tree's leaves", all_to_all, 16, ideal(leaves + "topology=fat-tree pxn=false"), {1, 8}},
      {"all-to-all across rails and leaves", all_to_all, 24, ideal(leaves + "pxn=false")},
      {"all-to-all on rails only", all_to_all, 16, ideal(weak_link + "topology=rail-only pxn=false")},
      {"all-to-all on rails that meet", all_to_all, 16, ideal(weak_link + "pxn=false")},
      {"all-to-all over a narrow spine", all_to_all, 12, ideal(spines)},
      {"ring over a narrow spine", all_gather, 12, ideal(spines)},
      {"all-to-all in racks", all_to_all, 16, ideal(railed + "nvlink_domain=8")},
      {"all-to-alls on a mesh", all_to_all, 8, ideal("gpu_link=mesh"), {1, 4}},
      {"all-to-all between sockets", all_to_all, 8, ideal("gpu_link=pcie")},
      {"pairs between sockets", all_gather, 8, ideal("gpu_link=pcie"), {4, 2}}};
}

/// Every order of four nodes under two leaves.
std::vector<Scenario> scattered_scenarios() {
  const Cluster cluster =
      ideal("gpus_per_node=1 network_gbps=100 nodes_per_switch=2 oversubscription=4 placement=scattered");
  std::vector<Scenario> scenarios;
  std::vector<Count> slots{0, 1, 2, 3};
  do {
    scenarios.push_back(
        {"order " + std::to_string(scenarios.size()), Collective::all_gather, 4, cluster, {1, 4}, slots});
  } while (std::ranges::next_permutation(slots).found);
  return scenarios;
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
  std::vector<Scenario> scenarios = scenarios_in_order();
  const std::size_t in_order = scenarios.size();
  std::ranges::move(scattered_scenarios(), std::back_inserter(scenarios));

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

  for (const Scenario& scenario : std::span(scenarios).first(in_order))
    EXPECT_NEAR(closed_form_s(scenario) / scenario.simulated_s, 1, 1e-4) << scenario.name;
  // A scattered job is given the mean over its orders.
  const std::span scattered = std::span(scenarios).subspan(in_order);
  double mean_s = 0;
  for (const Scenario& scenario : scattered) mean_s += scenario.simulated_s / static_cast<double>(scattered.size());
  EXPECT_NEAR(closed_form_s(scattered.front()) / mean_s, 1, 1e-4);
  EXPECT_LT(scattered.front().simulated_s, 0.8 * mean_s);
}

}  // namespace
}  // namespace tutti

#else

TEST(SimGrid, AgreesWithTheClosedForms) { GTEST_SKIP() << "SimGrid (libsimgrid-dev) was not found at build time"; }

#endif
