#include "links.hpp"

#include "base/fail.hpp"

namespace tutti::refit {
namespace {

void reset_links(Cluster& cluster) {
  set_unfitted_links(cluster.device, *find_network_preset(cluster.network_kind), cluster.constants);
}

Samples read_collectives(const std::string& path, Warnings& warnings) {
  Samples samples;
  RowClusters clusters;
  for (const TableRow& row : read_collective_table(path, {}, warnings)) {
    const auto time_us = row.options.number("time_us", 1e-3);
    if (!time_us) fail("{}: time_us is missing", row.where);
    Cluster cluster = clusters.of(row, warnings);
    MeasuredCollective call = collective_of_row(row, cluster);
    call.seconds = *time_us / 1e6;
    Sample& sample = samples.emplace_back(sample_of(row, observe_collective(call, std::move(cluster))));
    reset_links(sample.observation.cluster);
    sample.scored = call.bytes >= Count{1} << 20;
    if (!sample.scored) sample.observation.weight = 0.15;
  }
  return samples;
}

struct LinkFreedom {
  std::string_view key;
  double shared = 0;
  double own = 0;
};

void add_for_generations(std::initializer_list<LinkFreedom> freedoms, std::vector<Unknown>& unknowns) {
  for (const auto& [key, shared, own] : freedoms) {
    if (shared > 0) unknowns.push_back({std::string(key), shared});
    if (own == 0) continue;
    for (const char* family : {"ampere", "hopper", "blackwell"}) unknowns.push_back({std::string(key), own, family});
  }
}

void add_for_networks(std::initializer_list<LinkFreedom> freedoms, std::vector<Unknown>& unknowns) {
  for (const auto& [key, shared, own] : freedoms) {
    unknowns.push_back({std::string(key), shared});
    if (own == 0) continue;
    for (const NetworkPreset& network : network_presets())
      unknowns.push_back({std::string(key), own, std::string(network.name)});
  }
}

std::vector<Unknown> collective_unknowns() {
  std::vector<Unknown> unknowns;
  add_for_generations({{"nvlink.efficiency", 0.04, 0.025},
                       {"nvlink.start_us", 0.3, 0.3},
                       {"nvlink.hop_us", 0.3, 0.3},
                       {"nvlink.own_step", 0.3, 0.2},
                       {"nvlink.ll_share", 0.3, 0.2},
                       {"nvlink.ll128_share", 0.1, 0.05},
                       {"nvlink.ll128_latency", 0.3},
                       {"nvlink.simple_latency", 0.3},
                       {"nvlink.switch_efficiency", 0, 0.1},
                       {"nvlink.switch_us", 0.5, 0.3},
                       {"nvlink.direct_efficiency", 0.1, 0.05},
                       {"nvlink.direct_peer_us", 0.5},
                       {"nvlink.mixed_efficiency", 0.05, 0.15}},
                      unknowns);
  add_for_networks({{"network.efficiency", 0.03, 0.04},
                    {"network.latency_us", 0.2, 0.3},
                    {"network.message_us", 0.2, 0.4},
                    {"network.ll_share", 0.2, 0.3},
                    {"network.ll128_share", 0.05, 0.15},
                    {"network.ll128_latency", 0.15, 0.2},
                    {"network.simple_latency", 0.15, 0.2},
                    {"network.tree_efficiency", 0.1, 0.1},
                    {"network.all_to_all_efficiency", 0.03, 0.15},
                    {"network.send_gb_per_s", 0.3}},
                   unknowns);
  return unknowns;
}

std::string fitted_links_source(const LinkFit& fit) {
  std::string lines;
  const auto add = [&](std::string_view scope, std::string_view section, Cluster cluster) {
    fit.apply_to(cluster);
    for (const Constant& constant : all_constants()) {
      if (constant.section == section && constant.name != "gb_per_s")
        lines +=
            fmt::format("    {{\"{}\", \"{}\", {:.3g}}},\n", scope, constant.key(), constant.of(cluster.constants));
    }
  };
  add("ampere", "nvlink", *find_cluster_preset("a100"));
  add("hopper", "nvlink", *find_cluster_preset("h100"));
  add("blackwell", "nvlink", *find_cluster_preset("b200"));
  for (const NetworkPreset& network : network_presets()) {
    Cluster cluster = *find_cluster_preset("h100");
    cluster.network_kind = network.name;
    add(network.name, "network", cluster);
  }
  return fmt::format(R"(// Written by scripts/refit. link_constants.cpp says what each constant means.

#include "cluster/link_presets.hpp"

namespace tutti {{
namespace {{

constexpr ScopedValue fitted_link_table[] = {{
{}}};

}}  // namespace

std::span<const ScopedValue> fitted_link_values() {{ return fitted_link_table; }}

}}  // namespace tutti
)",
                     lines);
}

}  // namespace

void LinkFit::apply_to(Cluster& cluster) const {
  reset_links(cluster);
  adjustment.apply_to(cluster);
}

LinkFit refit_links(const std::string& path, bool leave_out, Table& errors, Warnings& warnings) {
  const Problem links(read_collectives(path, warnings), collective_unknowns(), 1000, 0.1);
  print_estimates("constant of links", links.estimates());
  const Scores scores = score(links, leave_out, false);
  print_scores("collectives of 1 MiB or more", links.samples, scores);
  add_error_rows(links.samples, scores, errors);
  LinkFit fit{.adjustment = links.fitted};
  fit.source = fitted_links_source(fit);
  return fit;
}

}  // namespace tutti::refit
