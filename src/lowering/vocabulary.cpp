#include <bit>

#include "lowering/rules.hpp"

namespace tutti {
namespace {

/// Sorts the tokens, zeroes a whole table and adds their gradients to its rows.
void table_backward(LayerWriter& out, Count rows, Count width) {
  constexpr Count sort_launches = 8;
  if (!out.leaf().has_gradients()) return;
  const RankBatch& batch = out.batch();
  // Autograd holds a tied head's gradient until this one is there, and adds them into a third.
  const bool is_tied = out.job().model.tied_embeddings && out.job().layout.pp == 1 &&
                       out.leaf().parameters.back().tie == Parameter::Tie::embedding;
  out.backward_scratch((out.options().gradient_buffer ? 1 : is_tied ? 3 : 0) * rows * width * batch.state_width);
  const Count elems = (rows + op::binary.tensors * batch.tokens) * width;
  out.backward().compute("embedding backward", ElementwiseKernel{elems * batch.state_width, sort_launches + 2});
  accumulate_gradient(out, out.backward(), rows * width);
}

/// A loss kernel's work for one logit.
struct LossCosts {
  op::Traffic forward;
  op::Traffic backward;
  bool in_fp32 = true;  ///< The traffic is of an fp32 copy, which is saved, and each direction casts besides.
  Count forward_copies = 0;
  Count backward_copies = 0;
};

LossCosts loss_costs(const op::Loss& op) {
  using enum op::Loss::Kernel;
  using op::unary;
  constexpr op::Traffic reduction = op::kernel(1, 0);
  constexpr op::Traffic cast = op::kernel(0, 0);
  const auto on_targets = [](Count launches) { return op::Traffic{0, launches}; };
  switch (op.kernel) {
    case in_place:
      return {reduction + unary + on_targets(2), unary, false};
    case compiled:
      return {2 * reduction + on_targets(1), unary, false, op.extra_copies, 1};
    case eager:  // The log-softmax is saved. Backward holds its gradient, mostly zeros, and that of its input.
      return {cast + op::binary + on_targets(4), cast + op::kernel(0, 1) + op::binary + on_targets(2), true, 1, 2};
    case sharded_fused:  // The maximum, the exponential with its sum, and the division.
      return {cast + 2 * reduction + unary + on_targets(4), cast + reduction + on_targets(1)};
    case sharded:  // The maximum and the sum, and between them a subtraction, the exponential and a division.
      return {cast + 2 * reduction + 3 * unary + on_targets(18), cast + unary + on_targets(7), true, op.extra_copies};
  }
  return {};
}

/// The loss of so many tokens.
struct LossWork : ElementwiseWork {
  Count forward_scratch = 0;
  Count backward_scratch = 0;
};

LossWork loss_work(const op::Loss& op, const RankBatch& batch, Count tokens) {
  const Count logits =
      tokens * batch.shard(op.vocab) * (op.reduction == op::Loss::Reduction::gather_logits ? batch.tp : 1);
  const LossCosts costs = loss_costs(op);
  const Count bytes = logits * (costs.in_fp32 ? fp32_width : batch.width);
  const Count cast_bytes = costs.in_fp32 ? logits * batch.cast_bytes() : 0;
  const Count narrow_bytes = cast_bytes > 0 ? logits * batch.width : 0;  // The logits beside their copy.
  const auto with_cast = [&](op::Traffic traffic) {
    return ElementwiseKernel{traffic.tensors * bytes + cast_bytes, traffic.launches};
  };
  return {{"loss", with_cast(costs.forward), with_cast(costs.backward), bytes},
          narrow_bytes + costs.forward_copies * bytes,
          std::max(narrow_bytes, costs.backward_copies * bytes)};
}

void write_loss_traffic(const LayerWriter& out, BlockBuilder& block, const op::Loss& op, Count tokens) {
  using enum op::Loss::Reduction;
  const GroupId tp = out.groups().tp;
  const Count shard_logits = tokens * out.batch().shard(op.vocab);
  switch (op.reduction) {
    case gather_logits:
      block.all_gather("logits", tp, out.batch().dtype, shard_logits);
      break;
    case three_all_reduces:
      block.all_reduce("loss maximum", tp, DType::fp32, tokens);
      block.all_reduce("loss sums", tp, DType::fp32, tokens);
      block.all_reduce("loss sums", tp, DType::fp32, tokens);
      break;
    case two_all_reduces:
      block.all_reduce("loss maximum", tp, DType::fp32, tokens);
      block.all_reduce("loss sums", tp, DType::fp32, 2 * tokens);
      break;
    case gather_statistics:
      block.all_gather("loss sums", tp, DType::fp32, 3 * tokens);
      break;
  }
}

}  // namespace

void lower(LayerWriter& out, const op::Embedding& op) {
  const RankBatch& batch = out.batch();
  const GroupId tp = out.groups().tp;
  const Count elems = batch.tokens * op.width;
  // A look-up and a transposition. With a sharded table, other ranks' tokens are masked before and zeroed after.
  constexpr op::Traffic masking = 6 * op::kernel(0, 0) + op::kernel(0, 1);
  BlockBuilder& block = out.first_forward();
  block.compute("embedding", kernel_of(2 * op::unary + (batch.tp > 1 ? 1 : 0) * masking, elems * batch.state_width));
  if (batch.sequence_parallel && op.scatters) {
    block.reduce_scatter("embedding output", tp, batch.dtype, batch.own_tokens * op.width);
    out.backward().all_gather("embedding gradient", tp, batch.dtype, batch.own_tokens * op.width);
  } else {
    block.all_reduce("embedding output", tp, batch.dtype, elems);
  }
  table_backward(out, batch.shard(op.rows), op.width);
}

void lower(LayerWriter& out, const op::PositionEmbedding& op) {
  const Count bytes = out.batch().tokens * op.width * out.batch().state_width;
  out.first_forward().compute("position embedding", kernel_of(op::unary + op::binary, bytes));
  table_backward(out, op.rows, op.width);
}

void lower(LayerWriter& out, const op::Loss& op) {
  const LossWork work = loss_work(op, out.batch(), out.batch().tokens);
  write_loss_traffic(out, out.first_forward(), op, out.batch().tokens);
  out.forward_scratch(work.forward_scratch);
  out.backward_scratch(work.backward_scratch);
  out.write(work);
}

// The input's gradient is collected as fp32, and cast back. The weight's is summed as fp32 too, by FSDP.
void lower(LayerWriter& out, const op::ChunkedLoss& op) {
  const RankBatch& batch = out.batch();
  const Count tokens = ceil_div(batch.tokens, op.chunks);
  const Count vocab = batch.shard(op.loss.vocab);
  const Count weight_elems = out.leaf().has_gradients() ? vocab * op.hidden : 0;
  const Count input_elems = batch.tokens * op.hidden;
  const LossWork work = loss_work(op.loss, batch, tokens);
  out.first_forward().repeat(op.chunks, [&](BlockBuilder& chunk) {
    chunk.compute("head", Matmul{tokens, vocab, op.hidden, 1, batch.dtype});
    write_loss_traffic(out, chunk, op.loss, tokens);
    write_kernel(chunk, "loss", work.forward);
    write_kernel(chunk, "loss", work.backward);
    chunk.compute("head backward", Matmul{tokens, op.hidden, vocab, 1, batch.dtype});
    chunk.compute("cast", ElementwiseKernel{2 * tokens * op.hidden * batch.cast_bytes(), 2});
    if (weight_elems == 0) return;
    chunk.compute("head backward", Matmul{vocab, op.hidden, tokens, 1, batch.dtype});
    chunk.compute("accumulate gradients", ElementwiseKernel{weight_elems * (batch.width + 2 * fp32_width)});
  });
  // The weight's gradient of one chunk appears when only the logits' gradient is left of the loss.
  const Count in_loss = work.saved_bytes + std::max(work.forward_scratch, work.backward_scratch);
  const Count in_head = (tokens * vocab + weight_elems) * batch.width;
  out.forward_scratch(std::max(in_loss, in_head) + (weight_elems + input_elems) * fp32_width +
                      input_elems * batch.width);
  out.save(input_elems * batch.width);
}

// As Liger 0.8: a chunk's logits are about as large as the hidden states. The forward turns them into their gradient in
// place, and finds the gradients of the input and the weight at once. Backward only scales those.
void lower(LayerWriter& out, const op::FusedLoss& op) {
  const RankBatch& batch = out.batch();
  const auto share = static_cast<std::uint64_t>(ceil_div(batch.tokens, ceil_div(op.vocab, op.hidden)));
  const Count rows = std::min(batch.tokens, static_cast<Count>(std::bit_ceil(share)));
  const Count weight_bytes = op.vocab * op.hidden * batch.width;
  const bool trains = out.leaf().has_gradients();
  const auto write_chunks = [&](Count chunks, Count tokens) {
    if (tokens == 0) return;
    out.first_forward().repeat(chunks, [&](BlockBuilder& chunk) {
      chunk.compute("head", Matmul{tokens, op.vocab, op.hidden, 1, batch.dtype});
      chunk.compute("loss", kernel_of(op::kernel(2, 1) + op::Traffic{0, 2}, tokens * op.vocab * batch.width));
      chunk.compute("head backward", Matmul{tokens, op.hidden, op.vocab, 1, batch.dtype});
      if (!trains) return;
      chunk.compute("head backward", Matmul{op.vocab, op.hidden, tokens, 1, batch.dtype});
      chunk.compute("gradient sums", kernel_of(op::binary, weight_bytes));
    });
  };
  write_chunks(batch.tokens / rows, rows);
  write_chunks(1, batch.tokens % rows);
  const Count gradient_bytes = batch.state_elems * batch.state_width + (trains ? weight_bytes : 0);
  const Count weight_copies = (trains ? 1 : 0) + (out.options().autocast ? 1 : 0);  // A chunk's gradient, and the cast.
  out.forward_scratch(rows * op.vocab * batch.width + weight_copies * weight_bytes);
  out.write({.label = "loss", .backward = kernel_of(op::unary, gradient_bytes), .saved_bytes = gradient_bytes});
}

}  // namespace tutti
