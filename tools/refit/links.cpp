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

/// How far a constant may move for all, and for each generation of NVLink or kind of network on its own.
struct LinkFreedom {
  std::string_view key;
  double shared = 0;
  double own = 0;
};

// What belongs to a network's hardware and transport moves only for the networks that were measured. What belongs to
// NCCL moves for all of those together.
constexpr auto link_freedoms = std::to_array<LinkFreedom>({
    {"nvlink.efficiency", 0.04, 0.025},
    {"nvlink.start_us", 0.3, 0.3},
    {"nvlink.hop_us", 0.3, 0.3},
    {"nvlink.ramp_us", 1, 0.5},
    {"nvlink.own_step", 0.3, 0.2},
    {"nvlink.ll_share", 0.3, 0.2},
    {"nvlink.ll128_share", 0.05},
    {"nvlink.ll128_latency", 0.3},
    {"nvlink.simple_latency", 0.3},
    {"nvlink.switch_efficiency", 0, 0.1},
    {"nvlink.switch_us", 0.5},
    {"nvlink.switch_chunk_kib", 0.5},
    {"nvlink.direct_efficiency", 0.1, 0.05},
    {"nvlink.direct_peer_us", 0.5},
    {"nvlink.mixed_efficiency", 0.05},
    {"network.efficiency", 0, 0.03},
    {"network.latency_us", 0, 0.35},
    {"network.message_us", 0, 0.5},
    {"network.all_to_all_efficiency", 0, 0.25},
    {"network.ll_share", 0.2, 0.3},
    {"network.ll128_share", 0.05, 0.15},
    {"network.ll128_latency", 0.2},
    {"network.simple_latency", 0.15, 0.2},
    {"network.tree_efficiency", 0.1},
    {"network.tree_fill", 0.3},
    {"network.channel_gb_per_s", 0.3},
});

/// For each section, a cluster of each scope that some row measures.
using MeasuredScopes = std::map<std::string_view, std::map<std::string, Cluster>>;

MeasuredScopes measured_scopes(const Samples& samples) {
  MeasuredScopes scopes;
  for (const Sample& sample : samples) {
    const Cluster& cluster = sample.observation.cluster;
    if (is_nvlink(cluster.gpu_link)) scopes["nvlink"].emplace(cluster.device.family, cluster);
    if (cluster.network_gbps > 0) scopes["network"].emplace(cluster.network_kind, cluster);
  }
  return scopes;
}

std::vector<Unknown> link_unknowns(const MeasuredScopes& scopes) {
  std::vector<Unknown> unknowns;
  for (const auto& [key, shared, own] : link_freedoms) {
    const auto measured = scopes.find(constant_named(key).section);
    if (measured == scopes.end()) continue;
    if (shared > 0) unknowns.push_back({std::string(key), shared});
    if (own == 0) continue;
    for (const auto& scope : measured->second) unknowns.push_back({std::string(key), own, scope.first});
  }
  return unknowns;
}

std::vector<LinkFit::Fitted> moved_values(const Adjustment& adjustment, const MeasuredScopes& scopes) {
  std::vector<LinkFit::Fitted> values;
  for (const auto& [section, clusters] : scopes) {
    for (const auto& [scope, unfitted] : clusters) {
      Cluster fitted = unfitted;
      adjustment.apply_to(fitted);
      for (const Constant& constant : all_constants()) {
        const double value = constant.of(fitted.constants);
        const bool unused = constant.name.starts_with("switch_") && fitted.constants.nvlink.switch_efficiency == 0;
        if (constant.section == section && value != constant.of(unfitted.constants) && !unused)
          values.push_back({scope, &constant, value});
      }
    }
  }
  return values;
}

std::string fitted_links_source(std::span<const LinkFit::Fitted> values) {
  std::string lines;
  for (const auto& [scope, constant, value] : values)
    lines += fmt::format("    {{\"{}\", \"{}\", {:.3g}}},\n", scope, constant->key(), value);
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
  for (const auto& [scope, constant, value] : values) {
    if (scope == cluster.network_kind || (is_nvlink(cluster.gpu_link) && scope == cluster.device.family))
      constant->in(cluster.constants) = value;
  }
}

LinkFit refit_links(const std::string& path, bool leave_out, Table& errors, Warnings& warnings) {
  Samples samples = read_collectives(path, warnings);
  const MeasuredScopes scopes = measured_scopes(samples);
  const Problem links(std::move(samples), link_unknowns(scopes), 1000, 0.1);
  print_estimates("constant of links", links.estimates());
  const Scores scores = score(links, leave_out, false);
  print_scores("collectives of 1 MiB or more", links.samples, scores);
  add_error_rows(links.samples, scores, errors);
  LinkFit fit{.values = moved_values(links.fitted, scopes)};
  fit.source = fitted_links_source(fit.values);
  return fit;
}

}  // namespace tutti::refit
