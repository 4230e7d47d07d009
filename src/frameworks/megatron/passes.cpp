#include "frameworks/megatron/passes.hpp"

#include <algorithm>
#include <numeric>

namespace tutti::megatron {
namespace {

constexpr Use section_start{Part::embedding};
constexpr Part section_end = Part::loss;

/// Megatron's forward pre-hooks. Dense and expert buckets each form a chain, which runs from the last to the first.
class GatherHooks {
 public:
  GatherHooks(const Context& context, std::span<const GradientBucket> buckets)
      : context_(context), buckets_(buckets), order_(buckets.size()), posted_(buckets.size()) {
    std::iota(order_.rbegin(), order_.rend(), std::size_t{0});
    std::ranges::stable_sort(order_, {}, [&](std::size_t index) {
      return std::pair(buckets[index].first_use.section, buckets[index].first_use.use.part);
    });
  }

  bool any_in(std::size_t section) const { return next_ < order_.size() && place().section == section; }

  void fire_up_to(BlockBuilder& block, std::size_t section, Part part) {
    for (; any_in(section) && place().use.part <= part; ++next_) {
      const std::size_t index = order_[next_];
      post(block, index);
      block.wait(slot(index));
      if (index > 0 && buckets_[index - 1].expert == buckets_[index].expert) post(block, index - 1);
    }
  }

 private:
  const Place& place() const { return buckets_[order_[next_]].first_use; }
  Slot slot(std::size_t index) const { return gather_slot(static_cast<Count>(index), buckets_[index].expert); }

  void post(BlockBuilder& block, std::size_t index) {
    if (posted_[index]) return;
    posted_[index] = true;
    emit_parameter_gather(block, context_, buckets_[index], slot(index));
  }

  const Context& context_;
  std::span<const GradientBucket> buckets_;
  std::vector<std::size_t> order_;
  std::vector<bool> posted_;
  std::size_t next_ = 0;
};

/// Megatron's hooks on the accumulation of gradients.
class ReductionHooks {
 public:
  ReductionHooks(const Context& context, std::span<const GradientBucket> buckets)
      : context_(context), order_(buckets.begin(), buckets.end()) {
    for (GradientBucket& bucket : order_) {
      Use& use = bucket.first_use.use;
      // Both embeddings get their gradients after the traffic that they share.
      if (use.part == Part::position_embedding) use = section_start;
      if (use == shared_gate_use) use = {Part::shared_down, true};
    }
    std::ranges::stable_sort(order_, std::greater{}, &GradientBucket::first_use);
  }

  bool any_in(std::size_t section) const { return next_ < order_.size() && order_[next_].first_use.section == section; }

  /// Posts the buckets that are complete before the backward pass of `part`, or with none, at the section's start.
  void fire_before(BlockBuilder& block, std::size_t section, std::optional<Part> part) {
    for (; any_in(section) && (!part || order_[next_].first_use.use > Use{*part}); ++next_) {
      emit_gradient_reduction(block, context_, order_[next_], gradient_slot);
    }
  }

 private:
  const Context& context_;
  std::vector<GradientBucket> order_;
  std::size_t next_ = 0;
};

}  // namespace

PassWriter::PassWriter(const Context& context, Transformer& transformer, const Chunk& chunk)
    : context_(context), chunk_(chunk), input_bytes_(transformer.hidden_state_elems() * bytes_of(context.job.dtype())) {
  const Settings& settings = context.settings;
  const bool full = context.job.recompute == Recompute::full;
  const Count group = full && !settings.recompute_by_block ? settings.recompute_layers : 1;
  entries_.reserve(chunk.parameters.size());
  const auto add = [&](const Section& section, Count before, Count size) {
    const std::size_t begin = entries_.size() - static_cast<std::size_t>(before);
    entries_.push_back({&section, begin, begin + static_cast<std::size_t>(size)});
  };
  if (chunk.has_input) add(transformer.input(), 0, 1);
  for (Count layer = 0; layer < chunk.layers; ++layer) {
    const bool kept = full && settings.recompute_by_block && layer >= settings.recompute_layers;
    const Count before = layer % group;
    add(transformer.layer(chunk.first_layer + layer, kept ? Recompute::none : context.job.recompute), before,
        std::min(group, chunk.layers - (layer - before)));
  }
  if (chunk.has_output) add(transformer.output(), 0, 1);
}

void PassWriter::broadcast_batch(BlockBuilder& block) const {
  const Job& job = context_.job;
  const GroupId group = context_.groups.tp;
  const Count tokens = job.seq_len * job.micro_batch;
  if (chunk_.has_input) block.broadcast("batch: tokens", group, DType::int64, tokens);
  if (chunk_.has_output) {
    block.broadcast("batch: labels", group, DType::int64, tokens);
    block.broadcast("batch: loss mask", group, DType::fp32, tokens);
  }
  if (chunk_.has_input) block.broadcast("batch: positions", group, DType::int64, tokens);
  if (context_.settings.attention_mask && (chunk_.has_input || chunk_.has_output)) {
    block.broadcast("batch: attention mask", group, DType::boolean, tokens * job.seq_len);
  }
}

// Delayed scaling agrees on each tensor's largest magnitude whenever a pass leaves the layers.
void PassWriter::share_fp8_scales(BlockBuilder& block, Count scales_per_matrix) const {
  if (!context_.settings.delayed_scaling) return;
  Count matrices = 0;
  for (const SectionParameters* section : chunk_.parameters) matrices += section->fp8_matrices;
  if (matrices > 0) block.all_reduce("fp8 scales", context_.groups.stage, DType::fp32, scales_per_matrix * matrices);
}

BlockId PassWriter::forward(bool gathers) const {
  BlockBuilder block(context_.workload);
  GatherHooks hooks(context_, gathers ? std::span(chunk_.buckets) : std::span<const GradientBucket>());
  broadcast_batch(block);
  const std::size_t layers_end = entries_.size() - (chunk_.has_output ? 1 : 0);
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    const Section& section = *entries_[index].section;
    if (hooks.any_in(index)) {
      for (const Piece& piece : section.pieces) {
        hooks.fire_up_to(block, index, piece.part);
        block.run(piece.forward);
      }
      hooks.fire_up_to(block, index, section_end);
      block.run(section.after_forward);
    } else {
      block.run(section.forward);
    }
    if (index > entries_[index].group_begin) block.free(MemoryKind::activations, input_bytes_);
    if (index + 1 == layers_end) share_fp8_scales(block, 3);
  }
  if (chunk_.has_output && context_.settings.checks_for_nan) block.synchronize();
  return block.finish("forward");
}

void PassWriter::recompute_group(BlockBuilder& block, const Entry& last) const {
  for (std::size_t index = last.group_begin; index < last.group_end; ++index) {
    if (index > last.group_begin) block.allocate(MemoryKind::activations, input_bytes_);
    block.run(entries_[index].section->before_backward);
  }
}

BlockId PassWriter::backward(bool reduces) const {
  BlockBuilder block(context_.workload);
  ReductionHooks hooks(context_, reduces ? std::span(chunk_.buckets) : std::span<const GradientBucket>());
  const std::size_t layers_begin = chunk_.has_input ? 1 : 0;
  for (std::size_t index = entries_.size(); index-- > 0;) {
    const Entry& entry = entries_[index];
    if (hooks.any_in(index) || entry.group_end > entry.group_begin + 1) {
      if (index + 1 == entry.group_end) recompute_group(block, entry);
      for (auto piece = entry.section->pieces.rbegin(); piece != entry.section->pieces.rend(); ++piece) {
        hooks.fire_before(block, index, piece->part);
        block.run(piece->backward);
      }
      hooks.fire_before(block, index, std::nullopt);
    } else {
      block.run(entry.section->backward);
    }
    if (index == layers_begin) share_fp8_scales(block, 2);
  }
  return block.finish("backward");
}

}  // namespace tutti::megatron
