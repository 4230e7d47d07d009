#include "parallel/pipeline/stages.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/fail.hpp"

namespace tutti {
namespace {

bool same_chunk(const Chunk& a, const Chunk& b) {
  return a.has_input == b.has_input && a.has_output == b.has_output && a.layers == b.layers;
}

/// The layer's parameter that may be shared with another, or null. No layer has two.
const LocalParameter* tied_parameter(const LoweredLayer& layer) {
  if (layer.module->is_decoder) return nullptr;
  const auto found = std::ranges::find_if(
      layer.parameters, [](const LocalParameter& each) { return each.parameter->tie != Parameter::Tie::none; });
  return found == layer.parameters.end() ? nullptr : &*found;
}

}  // namespace

std::vector<Count> with_end_layers(std::vector<Count> decoder_layers, const ModuleTree& tree) {
  ++decoder_layers.front();
  decoder_layers.back() += std::ssize(tree.output);
  return decoder_layers;
}

bool splits_backward(const Pipeline& pipeline) {
  if (!pipeline.shape.listed) return pipeline.schedule->lists_every_action;
  return std::ranges::any_of(pipeline.shape.listed->stages, [](const std::vector<Action>& actions) {
    return std::ranges::count(actions, Action::Kind::weight_gradient, &Action::kind) > 0;
  });
}

Pipeline single_stage(const Job& job, const ModuleTree& tree) {
  return {.shape = {.microbatches = job.microbatches()}, .chunk_layers = with_end_layers({job.model.layers()}, tree)};
}

std::vector<const LocalParameter*> Chunk::parameters() const {
  std::vector<const LocalParameter*> all;
  for (const LoweredLayer* layer : layers) {
    for (const LocalParameter& parameter : layer->parameters) all.push_back(&parameter);
  }
  return all;
}

void Chunk::run_forward(BlockBuilder& block) const {
  for (const LoweredLayer* layer : layers) block.run(layer->forward);
}

void run_backward_of(BlockBuilder& block, const LoweredLayer& layer, Action::Kind kind) {
  if (kind == Action::Kind::backward && layer.whole_backward != no_block) return block.run(layer.whole_backward);
  if (kind != Action::Kind::weight_gradient) block.run(layer.backward);
  if (kind != Action::Kind::input_gradient) block.run(layer.weight_gradient);
}

void Chunk::run_backward(BlockBuilder& block, Action::Kind kind) const {
  for (const LoweredLayer* layer : layers | std::views::reverse) run_backward_of(block, *layer, kind);
}

bool Stage::has_output() const { return std::ranges::any_of(chunks, &Chunk::has_output); }

Count Stage::decoder_layers() const {
  Count layers = 0;
  for (const Chunk* chunk : chunks) layers += chunk->decoder_layers;
  return layers;
}

Count Stage::scale_bytes() const {
  Count bytes = 0;
  for (const Chunk* chunk : chunks) {
    for (const LoweredLayer* layer : chunk->layers) bytes += layer->scale_bytes;
  }
  return bytes;
}

const Chunk& Stage::only_chunk(std::string_view strategy) const {
  if (chunks.size() > 1) fail("{} is modelled for one chunk on a stage, and --vpp is {}", strategy, chunks.size());
  return *chunks.front();
}

Stages::Stages(Workload& workload, const Job& job, const Implementation& implementation, const LayerGroups& groups,
               const Pipeline& pipeline)
    : workload_(workload),
      lowering_(workload, job, implementation, groups, splits_backward(pipeline)),
      pipeline_(pipeline),
      stages_(pipeline.shape.stages) {
  const ModuleTree& tree = implementation.tree;
  std::vector<std::array<Count, 3>> tied_elems(stages_.size());  // By Parameter::Tie.
  bool trains_tied = false;
  std::size_t next = 0;
  for (Count index = 0; index < std::ssize(pipeline.chunk_layers); ++index) {
    const Count stage = pipeline.schedule->stage_of(pipeline.shape, index);
    Chunk chunk{.has_input = index == 0, .has_output = index + 1 == std::ssize(pipeline.chunk_layers)};
    chunk.layers.reserve(pipeline.chunk_layers[index]);
    Count position = 0;
    for (const std::size_t end = next + pipeline.chunk_layers[index]; next < end; ++next) {
      const std::uint16_t type = tree.type_at(next);
      const bool is_decoder = tree.types[type].is_decoder;
      const bool recomputes = is_decoder && pipeline.checkpointing.recomputes(position);
      const LoweredLayer* layer = &lowering_.layer(type, recomputes ? job.recompute : Recompute::none);
      if (const LocalParameter* tied = tied_parameter(*layer)) {
        Count& held = tied_elems[stage][static_cast<std::size_t>(tied->parameter->tie)];
        trains_tied = trains_tied || tied->trained();
        if (std::exchange(held, tied->elems) > 0) layer = &lowering_.layer(type, Recompute::none, false);
      }
      chunk.layers.push_back(layer);
      chunk.decoder_layers += next > 0 && next <= tree.decoder.size() ? 1 : 0;
      position = is_decoder ? position + 1 : next == 0 ? 0 : Checkpointing::after_decoder;
    }
    const auto known = std::ranges::find_if(chunks_, [&](const Chunk& other) { return same_chunk(chunk, other); });
    stages_[stage].index = stage;
    stages_[stage].chunks.push_back(known != chunks_.end() ? &*known : &chunks_.emplace_back(std::move(chunk)));
  }

  const auto embedding = [](const auto& held) { return held[static_cast<std::size_t>(Parameter::Tie::embedding)]; };
  if (trains_tied && std::ranges::count_if(tied_elems, [&](const auto& held) { return embedding(held) > 0; }) > 1) {
    for (Stage& stage : stages_) stage.tied_elems = embedding(tied_elems[stage.index]);
  }
  if (job.recompute != Recompute::full || pipeline.checkpointing.group == 1) return;
  for (Chunk& chunk : chunks_) group_checkpoints(chunk);
}

// The last layer of a group runs the forward of all again.
void Stages::group_checkpoints(Chunk& chunk) {
  const std::vector<const LoweredLayer*> plain = chunk.layers;
  BlockBuilder again(workload_);
  Count position = 0;
  for (std::size_t index = 0; index < plain.size(); ++index) {
    if (!plain[index]->recomputation) continue;
    LoweredLayer& layer = own_layers_.emplace_back(*plain[index]);
    const Count dropped = pipeline_.checkpointing.keeps_input(position) ? 0 : layer.saved_bytes;
    BlockBuilder after(workload_);
    after.run(layer.after_forward);
    after.free(MemoryKind::activations, dropped);
    again.allocate(MemoryKind::activations, dropped);
    again.run(layer.before_backward);
    position = index + 1 < plain.size() && plain[index + 1]->recomputation ? position + 1 : 0;
    layer.after_forward = after.finish();
    layer.before_backward = pipeline_.checkpointing.keeps_input(position) ? again.finish() : no_block;
    layer.recomputation.reset();
    layer.join_blocks(workload_);
    chunk.layers[index] = &layer;
  }
}

PassedTensor Stages::passed_tensor() const {
  const LoweredLayer& first = **std::ranges::find_if(stages_.back().chunks.front()->layers, &LoweredLayer::module);
  return {first.input_dtype, first.input_elems};
}

const LoweredLayer* Stages::add_calls(BlockId forward, BlockId backward) {
  return &own_layers_.emplace_back(
      LoweredLayer{.after_forward = forward, .before_backward = backward, .forward = forward, .backward = backward});
}

Count Stages::workspace_bytes(const Stage& stage) const {
  std::vector<const LoweredLayer*> layers;
  for (const Chunk* chunk : stage.chunks) std::ranges::unique_copy(chunk->layers, std::back_inserter(layers));
  return lowering_.workspace_bytes(layers);
}

}  // namespace tutti
