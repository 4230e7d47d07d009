#include "frameworks/megatron/chunks.hpp"

#include <algorithm>

#include "frameworks/megatron/passes.hpp"

namespace tutti::megatron {
namespace {

LayerGroups layer_groups(const Groups& groups) {
  return {.tp = groups.tp,
          .cp = groups.cp,
          .ep = groups.ep,
          .etp = groups.etp,
          .etp_ep = groups.etp_ep,
          .tp_cp = groups.tp_cp};
}

}  // namespace

ChunkWriter::ChunkWriter(const Context& context)
    : context_(context),
      transformer_(context.workload, context.job, layer_groups(context.groups), context.settings.layers) {
  const Model& model = context.job.model;
  kinds_.reserve(static_cast<std::size_t>(model.layers));
  for (Count layer = 0; layer < model.layers; ++layer) kinds_.push_back(layer_kind(model, layer));
}

bool ChunkWriter::same_layers(const Chunk& a, const Chunk& b) const {
  const auto first = kinds_.begin();
  return a.layers == b.layers && a.has_input == b.has_input && a.has_output == b.has_output &&
         std::equal(first + a.first_layer, first + a.first_layer + a.layers, first + b.first_layer);
}

void ChunkWriter::list_parameters(Chunk& chunk) {
  chunk.parameters.reserve(static_cast<std::size_t>(chunk.layers) + 2);
  if (chunk.has_input) chunk.parameters.push_back(&input_.emplace(input_parameters(context_)));
  for (Count layer = chunk.first_layer; layer < chunk.first_layer + chunk.layers; ++layer) {
    auto& known = layers_[static_cast<std::size_t>(kinds_[static_cast<std::size_t>(layer)])];
    if (!known) known = layer_parameters(context_, layer);
    chunk.parameters.push_back(&*known);
  }
  if (chunk.has_output) chunk.parameters.push_back(&output_.emplace(output_parameters(context_)));
}

void ChunkWriter::write_passes(Chunk& chunk, const Chunk* alike) {
  const Settings& settings = context_.settings;
  const PassWriter writer(context_, transformer_, chunk);
  Passes& passes = chunk.passes;
  passes.forward = alike != nullptr ? alike->passes.forward : writer.forward(false);
  passes.backward = alike != nullptr ? alike->passes.backward : writer.backward(false);

  const bool replicated = context_.replica_count(false) > 1 || context_.replica_count(true) > 1;
  const bool gathers = settings.overlap_param_gather && !settings.align_param_gather && replicated;
  passes.first_forward = gathers ? writer.forward(true) : passes.forward;

  // An aligned stage holds its reductions back, so that they do not slow the backward passes that others wait for.
  const bool holds_back = settings.align_grad_reduce && (context_.job.layout.vpp > 1 || !chunk.has_input);
  const bool reduces = settings.overlap_grad_reduce && !holds_back;
  passes.last_backward = reduces ? writer.backward(true) : passes.backward;
  if (settings.overlap_grad_reduce && holds_back) {
    BlockBuilder block(context_.workload);
    for (const GradientBucket& bucket : chunk.buckets) emit_gradient_reduction(block, context_, bucket, gradient_slot);
    chunk.start_reductions = block.finish();
  }
}

const Chunk& ChunkWriter::chunk(Count index, Count first_layer, Count layers) {
  const Layout& layout = context_.job.layout;
  Chunk chunk{.first_layer = first_layer,
              .layers = layers,
              .has_input = index == 0,
              .has_output = index == layout.chunks() - 1,
              .leads_stage = index < layout.pp};
  const Chunk* alike = nullptr;
  for (const Chunk& known : chunks_) {
    if (!same_layers(known, chunk)) continue;
    if (known.leads_stage == chunk.leads_stage) return known;
    alike = &known;
  }
  list_parameters(chunk);
  const Count cap_elems = chunk.has_input ? context_.settings.bucket_elems : 0;
  chunk.buckets = fill_gradient_buckets(context_, chunk.parameters, cap_elems, !chunk.leads_stage);
  write_passes(chunk, alike);
  return chunks_.emplace_back(std::move(chunk));
}

}  // namespace tutti::megatron
