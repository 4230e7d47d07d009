#include "plan/layer_costs.hpp"

#include <deque>

#include "parallel/experts/overlap.hpp"
#include "predict/simulator.hpp"

namespace tutti {
namespace {

LayerGroups add_layer_groups(Workload& workload, const Layout& layout) {
  const RankGrid grid = make_rank_grid(layout);
  return {workload.add_role("tp", {grid.tp}),
          workload.add_role("cp", {grid.cp}),
          workload.add_role("ep", {grid.ep}),
          workload.add_role("etp", {grid.etp}),
          workload.add_role("etp-ep", {grid.etp, grid.ep}),
          workload.add_role("tp-cp", {grid.tp, grid.cp})};
}

/// A copy of a tied embedding is left out, since the split decides whether there is one. So is a head that serves
/// several predictions.
bool counts_parameter(const LocalParameter& local, std::size_t type, const Model& model) {
  const Parameter::Tie tie = local.parameter->tie;
  return tie == Parameter::Tie::none || (tie == Parameter::Tie::embedding ? type == 0 : model.mtp.depth == 0);
}

}  // namespace

LayerCost& LayerCost::operator+=(const LayerCost& more) {
  time_s += more.time_s;
  saved_bytes += more.saved_bytes;
  dense_elems += more.dense_elems;
  expert_elems += more.expert_elems;
  frozen_bytes += more.frozen_bytes;
  return *this;
}

LayerCosts::LayerCosts(const Job& job, const Implementation& implementation, const Checkpointing& checkpointing,
                       const CostModel& costs)
    : tree_(&implementation.tree), checkpointing_(checkpointing) {
  Workload workload;
  workload.ranks = job.layout.gpus();
  workload.programs.resize(1);
  Lowering lowering(workload, job, implementation, add_layer_groups(workload, job.layout));
  std::deque<LoweredLayer> overlapped;
  const auto lower_types = [&](Recompute recompute) {
    std::vector<const LoweredLayer*> layers(tree_->types.size());
    for (std::size_t type = 0; type < layers.size(); ++type) {
      layers[type] = &lowering.layer(type, tree_->types[type].is_decoder ? recompute : Recompute::none);
      if (!job.ep_overlap) continue;
      LoweredLayer& own = overlapped.emplace_back(*layers[type]);
      for (BlockId* pass : {&own.forward, &own.backward}) *pass = without_expert_traffic(workload, *pass);
      layers[type] = &own;
    }
    return layers;
  };
  const auto layers = lower_types(job.recompute);
  const auto plain_layers =
      checkpointing.recomputes(Checkpointing::after_decoder) ? decltype(layers){} : lower_types(Recompute::none);

  Simulator simulator(workload, costs, {});
  const auto measure = [&](const std::vector<const LoweredLayer*>& lowered) {
    std::vector<LayerCost> types(lowered.size());
    for (std::size_t type = 0; type < types.size(); ++type) {
      const LoweredLayer& layer = *lowered[type];
      types[type] = {simulator.least_time_s(layer.forward) + simulator.least_time_s(layer.backward), layer.saved_bytes};
      for (const LocalParameter& local : layer.parameters) {
        if (!counts_parameter(local, type, job.model)) continue;
        if (local.trained()) {
          (local.experts > 0 ? types[type].expert_elems : types[type].dense_elems) += local.elems;
        } else {
          types[type].frozen_bytes += local.bytes();
        }
      }
    }
    return types;
  };
  types_ = measure(layers);
  not_recomputed_ = measure(plain_layers);
}

std::vector<LayerCost> LayerCosts::of_chunks(std::span<const Count> chunk_layers) const {
  const bool all_alike = checkpointing_ == Checkpointing{};
  std::vector<LayerCost> chunks(chunk_layers.size());
  std::size_t next = 0;
  for (std::size_t chunk = 0; chunk < chunks.size(); ++chunk) {
    Count position = 0;
    for (const std::size_t end = next + chunk_layers[chunk]; next < end; ++next) {
      const std::uint16_t type = tree_->type_at(next);
      LayerCost cost = types_[type];
      if (!all_alike && tree_->types[type].is_decoder) {
        if (!checkpointing_.recomputes(position)) cost = not_recomputed_[type];
        if (!checkpointing_.keeps_input(position)) cost.saved_bytes = 0;
        ++position;
      } else {
        position = next == 0 ? 0 : Checkpointing::after_decoder;
      }
      chunks[chunk] += cost;
    }
  }
  return chunks;
}

}  // namespace tutti
