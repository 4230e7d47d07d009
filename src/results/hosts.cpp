#include "results/hosts.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/numbers.hpp"
#include "cluster/placement.hpp"

namespace tutti {

HostMap::HostMap(std::span<const std::string> hosts) {
  std::map<std::string_view, Count> numbers;
  for (const std::string& name : hosts) {
    const auto [entry, is_new] = numbers.try_emplace(name, std::ssize(numbers));
    if (is_new) ranks_by_host.emplace_back();
    local_rank.push_back(std::ssize(ranks_by_host[entry->second]));
    ranks_by_host[entry->second].push_back(std::ssize(host_of));
    host_of.push_back(entry->second);
  }
}

Count HostMap::hosts_holding(std::span<const Count> ranks) const {
  std::set<Count> held;
  for (const Count rank : ranks) held.insert(host_of[rank]);
  return std::ssize(held);
}

Placement placement_on(const Cluster& cluster, const HostMap& hosts, std::span<const Count> members) {
  std::vector<Count> first_gpu{0};
  for (const std::vector<Count>& ranks : hosts.ranks_by_host) {
    first_gpu.push_back(first_gpu.back() + round_up(std::ssize(ranks), cluster.gpus_per_node));
  }
  std::set<Count> domains;
  std::map<Count, Count> per_node;
  std::array<std::set<Count>, switch_tier_names.size()> switches;
  std::set<Count> sockets;
  std::set<Count> rails;
  for (const Count rank : members) {
    const Count gpu = first_gpu[hosts.host_of[rank]] + hosts.local_rank[rank];
    domains.insert(gpu / gpus_of_domain(cluster));
    ++per_node[gpu / cluster.gpus_per_node];
    for (std::size_t tier = 0; tier < switches.size(); ++tier)
      switches[tier].insert(gpu / cluster.gpus_per_node / cluster.switches[tier].nodes);
    sockets.insert(gpu / socket_gpus(cluster).value_or(cluster.gpus_per_node));
    rails.insert(gpu % cluster.gpus_per_node);
  }
  Count least = std::ssize(members);
  for (const auto& [node, held] : per_node) least = std::min(least, held);
  return {.ranks = std::ssize(members),
          .domains = std::ssize(domains),
          .nodes = std::ssize(per_node),
          .least_per_node = least,
          .job_gpus = std::ssize(hosts.host_of),
          .span_nodes = per_node.empty() ? 1 : per_node.rbegin()->first - per_node.begin()->first + 1,
          .switches = {std::ssize(switches[0]), std::ssize(switches[1])},
          .socket_sharers = sockets.size() > per_node.size() ? 1 : 0,
          .changes_rail = rails.size() > 1};
}

}  // namespace tutti
