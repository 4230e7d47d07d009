#pragma once

#include <deque>
#include <optional>

#include "frameworks/common/pipeline.hpp"
#include "frameworks/megatron/gradient_buckets.hpp"

namespace tutti::megatron {

/// Consecutive layers on one stage, with the embeddings if they are the model's first and the head if its last.
struct Chunk {
  Count first_layer = 0;
  Count layers = 0;
  bool has_input = false;
  bool has_output = false;
  bool leads_stage = true;  ///< The first of its stage's chunks.

  std::vector<const SectionParameters*> parameters;  ///< Of each section, in the order of the forward pass.
  std::vector<GradientBucket> buckets;
  Passes passes;
  /// Starts reducing all buckets. no_block where `passes.last_backward` or the optimizer step reduces them.
  BlockId start_reductions = no_block;
};

/// Writes the blocks of chunks, once for all that hold the same kinds of layers.
class ChunkWriter {
 public:
  explicit ChunkWriter(const Context& context);

  /// `index` counts the model's chunks. The result lasts as long as the writer.
  const Chunk& chunk(Count index, Count first_layer, Count layers);

  const Transformer& transformer() const { return transformer_; }

 private:
  void list_parameters(Chunk& chunk);
  void write_passes(Chunk& chunk, const Chunk* alike);
  bool same_layers(const Chunk& a, const Chunk& b) const;

  const Context& context_;
  Transformer transformer_;
  std::vector<int> kinds_;  ///< Of each layer.
  std::optional<SectionParameters> input_;
  std::optional<SectionParameters> output_;
  std::array<std::optional<SectionParameters>, layer_kinds> layers_;
  std::deque<Chunk> chunks_;
};

}  // namespace tutti::megatron
