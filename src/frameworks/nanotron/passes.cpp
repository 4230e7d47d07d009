#include <algorithm>

#include "frameworks/nanotron/stage.hpp"

namespace tutti::nanotron {
namespace {

bool is_on_stage(Part part, const StageBlocks& blocks) {
  if (part == Part::final_norm) return blocks.holds(Tail::final_norm);
  if (part == Part::head) return blocks.holds(Tail::head);
  return part != Part::loss || blocks.holds(Tail::loss);
}

Count total_elems(std::span<const Parameter> parameters) {
  Count elems = 0;
  for (const Parameter& parameter : parameters) elems += parameter.elems;
  return elems;
}

/// One backward pass. Autograd keeps a gradient of each parameter until the pass ends, when they are added to the fp32
/// buffer. In a pass that reduces, DDP fills its buckets in the order in which the gradients appear.
class BackwardWriter {
 public:
  BackwardWriter(const Context& context, Transformer& transformer, const Stage& stage, bool reduces)
      : context_(context), transformer_(transformer), stage_(stage), reduces_(reduces), block_(context.workload) {}

  BlockId write() {
    const bool holds_tail = stage_.blocks.tail_end > stage_.blocks.tail_begin;
    // The head's share of a tied gradient waits for the embedding's.
    const Count tied_elems = context_.job.model.tied_embeddings && stage_.index == 0 && stage_.blocks.holds(Tail::head)
                                 ? context_.embedding_elems()
                                 : 0;
    if (holds_tail) write_pieces(block_, transformer_.output(), stage_.output_parameters);
    block_.allocate(MemoryKind::gradients, tied_elems * context_.width());
    write_layers();
    if (stage_.index == 0) write_pieces(block_, transformer_.input(), stage_.input_parameters);
    if (reduces_) {
      close_bucket(block_);
    } else if (stage_.elems > 0) {
      block_.compute("accumulate gradients", ElementwiseKernel{stage_.elems * accumulation_bytes(), stage_.tensors});
    }
    block_.free(MemoryKind::gradients, tied_elems * context_.width() + held_bytes(stage_.elems));
    return block_.finish("backward");
  }

 private:
  Count accumulation_bytes() const { return context_.width() + 2 * bytes_of(context_.gradient_dtype()); }
  Count held_bytes(Count elems) const { return context_.settings.accumulates_in_fp32 ? elems * context_.width() : 0; }

  void close_bucket(BlockBuilder& block) {
    if (open_elems_ == 0) return;
    // Into the bucket, from there onto the fp32 buffer, and back out of the bucket.
    const Count bytes = open_elems_ * (4 * context_.width() + accumulation_bytes());
    block.compute("accumulate gradients", ElementwiseKernel{bytes, 3 * open_tensors_});
    block.all_reduce("gradients", context_.groups.dp, context_.gradient_dtype(), open_elems_, gradient_slot);
    open_elems_ = 0;
    open_tensors_ = 0;
  }

  /// Where a linear is PyTorch's own between separate collectives, its weight gradient precedes its backward traffic.
  bool gradient_precedes_traffic(Part part) const {
    const Settings& settings = context_.settings;
    const bool column = part == Part::query || part == Part::up || part == Part::head;
    return reduces_ && column && context_.job.layout.tp > 1 && !settings.async_tp &&
           (!context_.job.layout.sequence_parallel || settings.version_0_5);
  }

  /// A block as two, the second of which starts with its last call.
  std::pair<BlockId, BlockId> cut_before_last_call(BlockId whole) const {
    std::vector<Block>& blocks = context_.workload.blocks;
    const std::vector<Op> ops = blocks[whole].ops;
    const auto is_call = [](const Op& op) { return std::holds_alternative<Comm>(op.action); };
    const auto after_call = std::find_if(ops.rbegin(), ops.rend(), is_call).base();
    if (after_call - ops.begin() < 2) return {whole, no_block};
    blocks.push_back({.ops = {ops.begin(), after_call - 1}});
    blocks.push_back({.ops = {after_call - 1, ops.end()}});
    return {static_cast<BlockId>(blocks.size() - 2), static_cast<BlockId>(blocks.size() - 1)};
  }

  void write_pieces(BlockBuilder& block, const Section& section, std::span<const Parameter> parameters) {
    block.run(section.before_backward);
    auto parameter = parameters.rbegin();
    for (auto piece = section.pieces.rbegin(); piece != section.pieces.rend(); ++piece) {
      if (!is_on_stage(piece->part, stage_.blocks)) continue;
      const auto [work, traffic] = gradient_precedes_traffic(piece->part) ? cut_before_last_call(piece->backward)
                                                                          : std::pair(piece->backward, no_block);
      block.run(work);
      const bool first_piece = piece + 1 == section.pieces.rend();
      for (; parameter != parameters.rend() && (parameter->part >= piece->part || first_piece); ++parameter) {
        block.allocate(MemoryKind::gradients, held_bytes(parameter->elems));
        if (!reduces_) continue;
        open_elems_ += parameter->elems;
        ++open_tensors_;
        if (open_elems_ * context_.width() >= context_.settings.bucket_bytes) close_bucket(block);
      }
      block.run(traffic);
    }
  }

  // A layer's block depends only on its kind and on the bucket that it finds open.
  void write_layers() {
    struct Written {
      const Section* section = nullptr;
      std::pair<Count, Count> open_before;
      std::pair<Count, Count> open_after;
      BlockId block = no_block;
    };
    std::vector<Written> written;
    const StageBlocks& blocks = stage_.blocks;
    for (Count layer = blocks.first_layer + blocks.layers; layer-- > blocks.first_layer;) {
      const Section& section = transformer_.layer(layer, context_.job.recompute);
      const std::pair open(open_elems_, open_tensors_);
      auto known = std::ranges::find_if(
          written, [&](const Written& other) { return other.section == &section && other.open_before == open; });
      if (known == written.end()) {
        BlockBuilder block(context_.workload);
        if (reduces_) {
          write_pieces(block, section, context_.layer_parameters);
        } else {
          block.run(section.backward);
          block.allocate(MemoryKind::gradients, held_bytes(total_elems(context_.layer_parameters)));
        }
        known = written.insert(known, {&section, open, {open_elems_, open_tensors_}, block.finish()});
      }
      std::tie(open_elems_, open_tensors_) = known->open_after;
      block_.run(known->block);
    }
  }

  const Context& context_;
  Transformer& transformer_;
  const Stage& stage_;
  bool reduces_;
  BlockBuilder block_;
  Count open_elems_ = 0;
  Count open_tensors_ = 0;
};

BlockId write_forward(const Context& context, Transformer& transformer, const Stage& stage) {
  const StageBlocks& blocks = stage.blocks;
  BlockBuilder block(context.workload);
  if (stage.index == 0) block.run(transformer.input().forward);
  for (Count layer = blocks.first_layer; layer < blocks.first_layer + blocks.layers; ++layer) {
    block.run(transformer.layer(layer, context.job.recompute).forward);
  }
  if (blocks.tail_end > blocks.tail_begin) {
    for (const Piece& piece : transformer.output().pieces) {
      if (is_on_stage(piece.part, blocks)) block.run(piece.forward);
    }
  }
  return block.finish("forward");
}

}  // namespace

Passes write_passes(const Context& context, Transformer& transformer, const Stage& stage) {
  const BlockId forward = write_forward(context, transformer, stage);
  const BlockId last_backward = BackwardWriter(context, transformer, stage, context.uses_ddp()).write();
  const bool others_differ = context.uses_ddp() && context.job.microbatches() > 1;
  return {.forward = forward,
          .backward = others_differ ? BackwardWriter(context, transformer, stage, false).write() : last_backward,
          .first_forward = forward,
          .last_backward = last_backward};
}

}  // namespace tutti::nanotron
