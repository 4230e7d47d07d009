#pragma once

#include <deque>
#include <limits>
#include <utility>

#include "lowering/lowering.hpp"
#include "parallel/pipeline/schedule.hpp"

namespace tutti {

/// Which of a chunk's decoder layers the job's recomputation applies to.
struct Checkpointing {
  Count layers = std::numeric_limits<Count>::max();  ///< The first so many.
  Count group = 1;   ///< So many in a row are recomputed together, and only the first keeps its input.
  Count period = 1;  ///< Of the decoder's, only the last of so many is recomputed.

  /// Where the layers for multi-token prediction are counted from: beyond any limit on `layers`.
  static constexpr Count after_decoder = Count{1} << 60;

  bool recomputes(Count position) const {
    return position < layers && (period == 1 || (position < after_decoder && (position + 1) % period == 0));
  }
  bool keeps_input(Count position) const { return position % group == 0; }
  bool operator==(const Checkpointing&) const = default;
};

/// How a model's layers are dealt to the stages and run.
struct Pipeline {
  const Schedule* schedule = &one_f_one_b_schedule;
  PipelineShape shape;
  /// For each chunk in the model's order, its layers of the module tree: the embeddings and the output count too.
  std::vector<Count> chunk_layers;
  Checkpointing checkpointing;
  Count rounds = 1;  ///< The pipeline fills and drains so often in a step, each time with the shape's micro-batches.
  bool overlaps_pairs = false;  ///< Paired passes each run beside the other's expert traffic.
};

/// Whether any weight gradient runs apart from its input gradient.
bool splits_backward(const Pipeline& pipeline);

/// What one stage hands to the next, on one rank.
struct PassedTensor {
  DType dtype = DType::bf16;
  Count elems = 0;

  Count bytes() const { return elems * bytes_of(dtype); }
};

/// Pipeline::chunk_layers from the chunks' decoder layers, with the embeddings in the first and the output in the last.
std::vector<Count> with_end_layers(std::vector<Count> decoder_layers, const ModuleTree& tree);

/// One stage that holds the whole model.
Pipeline single_stage(const Job& job, const ModuleTree& tree);

/// A layer's backward pass, or one of its two parts.
void run_backward_of(BlockBuilder& block, const LoweredLayer& layer, Action::Kind kind);

/// Consecutive layers on one stage.
struct Chunk {
  /// In the order of the forward pass. One without a module is a framework's own calls.
  std::vector<const LoweredLayer*> layers;
  Count decoder_layers = 0;
  bool has_input = false;
  bool has_output = false;

  /// In the order of registration.
  std::vector<const LocalParameter*> parameters() const;
  /// The forward pass with nothing between the layers.
  void run_forward(BlockBuilder& block) const;
  /// The same for a backward pass, or one of its two parts.
  void run_backward(BlockBuilder& block, Action::Kind kind) const;
};

struct Stage {
  Count index = 0;
  std::vector<const Chunk*> chunks;  ///< In the model's order.
  Count tied_elems = 0;              ///< Of a trained embedding that another stage holds a copy of.

  bool has_input() const { return chunks.front()->has_input; }
  bool has_output() const;
  Count decoder_layers() const;
  /// Of its quantised matrices.
  Count scale_bytes() const;
  /// Throws InputError if it has several.
  const Chunk& only_chunk(std::string_view strategy) const;
};

/// Lowers each stage's layers. Chunks that hold the same are one object. The arguments must outlive it.
class Stages {
 public:
  Stages(Workload& workload, const Job& job, const Implementation& implementation, const LayerGroups& groups,
         const Pipeline& pipeline);
  Stages(const Stages&) = delete;
  Stages& operator=(const Stages&) = delete;
  ~Stages() = default;

  const Pipeline& pipeline() const { return pipeline_; }
  const std::vector<Stage>& all() const { return stages_; }
  PassedTensor passed_tensor() const;
  /// Each distinct chunk, for a framework to add its calls to.
  std::deque<Chunk>& chunks() { return chunks_; }
  /// A layer without parameters that runs these blocks.
  const LoweredLayer* add_calls(BlockId forward, BlockId backward = no_block);
  /// What libraries keep on the stage from their first call on.
  Count workspace_bytes(const Stage& stage) const;

 private:
  void group_checkpoints(Chunk& chunk);

  Workload& workload_;
  Lowering lowering_;
  const Pipeline& pipeline_;
  std::vector<Stage> stages_;
  std::deque<Chunk> chunks_;
  std::deque<LoweredLayer> own_layers_;
};

}  // namespace tutti
