#include "plan/sections.hpp"

#include "frameworks/common/transformer.hpp"
#include "frameworks/framework.hpp"
#include "predict/simulator.hpp"

namespace tutti {
namespace {

SectionCost parameters_of(const std::vector<Tensor>& tensors, const Layout& layout) {
  SectionCost cost;
  for (const Tensor& tensor : tensors) {
    if (tensor.experts > 0) {
      cost.expert_parameters += tensor.elems() / (layout.ep * layout.etp);
    } else {
      cost.dense_parameters += tensor.elems() / layout.tp;
    }
  }
  return cost;
}

}  // namespace

SectionCost& SectionCost::operator+=(const SectionCost& more) {
  forward_s += more.forward_s;
  backward_s += more.backward_s;
  saved_bytes += more.saved_bytes;
  dense_parameters += more.dense_parameters;
  expert_parameters += more.expert_parameters;
  return *this;
}

SectionCosts::SectionCosts(const Job& job, const CostModel& costs) : kinds_(1), kind_of_layer_(job.model.layers) {
  const Framework& framework = framework_named(job.framework);
  if (framework.layer_rules == nullptr) return;

  Workload workload;
  workload.ranks = job.layout.gpus();
  workload.programs.resize(1);
  const RankGrid grid = make_rank_grid(job.layout);
  const LayerGroups groups{workload.add_role("tp", {grid.tp}), workload.add_role("cp", {grid.cp}),
                           workload.add_role("ep", {grid.ep}), workload.add_role("etp", {grid.etp}),
                           workload.add_role("etp-ep", {grid.etp, grid.ep})};
  Transformer transformer(workload, job, groups, framework.layer_rules(job));

  input_ = parameters_of(input_tensors(job.model), job.layout);
  output_ = parameters_of(output_tensors(job.model), job.layout);
  std::vector<const Section*> layers;
  for (Count layer = 0; layer < job.model.layers; ++layer) {
    const auto kind = static_cast<std::uint8_t>(layer_kind(job.model, layer));
    kind_of_layer_[layer] = kind;
    if (kind >= layers.size()) layers.resize(kind + 1U);
    if (layers[kind] != nullptr) continue;
    layers[kind] = &transformer.layer(layer, job.recompute);
    kinds_.resize(layers.size());
    kinds_[kind] = parameters_of(layer_tensors(job.model, layer), job.layout);
  }
  const Section& input = transformer.input();
  const Section& output = transformer.output();

  Simulator simulator(workload, costs, {});
  const std::vector<MemoryEffect> effects = memory_effects(workload);
  const auto measure = [&](const Section& section, SectionCost& cost) {
    cost.forward_s = simulator.least_time_s(section.forward);
    cost.backward_s = simulator.least_time_s(section.backward);
    if (section.forward != no_block)
      cost.saved_bytes = effects[section.forward].kept[static_cast<std::size_t>(MemoryKind::activations)];
  };
  measure(input, input_);
  measure(output, output_);
  for (std::size_t kind = 0; kind < layers.size(); ++kind) {
    if (layers[kind] != nullptr) measure(*layers[kind], kinds_[kind]);
  }
}

std::vector<SectionCost> SectionCosts::of_chunks(std::span<const Count> split) const {
  std::vector<SectionCost> chunks(split.size());
  std::size_t layer = 0;
  for (std::size_t chunk = 0; chunk < split.size(); ++chunk) {
    for (Count left = split[chunk]; left > 0; --left) chunks[chunk] += kinds_[kind_of_layer_[layer++]];
  }
  chunks.front() += input_;
  chunks.back() += output_;
  return chunks;
}

}  // namespace tutti
