#include "lowering/rules.hpp"

namespace tutti {
namespace {

/// Sorts the tokens, zeroes a whole table and adds their gradients to its rows.
void table_backward(LayerWriter& out, Count rows, Count width) {
  constexpr Count sort_launches = 8;
  const RankBatch& batch = out.batch();
  if (out.options().gradient_buffer) out.backward_scratch(rows * width * batch.state_width);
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
      return {2 * reduction + on_targets(1), unary, false, 0, 1};
    case eager:  // The log-softmax is saved. Backward holds its gradient, mostly zeros, and that of its input.
      return {cast + op::binary + on_targets(4), cast + op::kernel(0, 1) + op::binary + on_targets(2), true, 1, 2};
    case sharded_fused:  // The maximum, the exponential with its sum, and the division.
      return {cast + 2 * reduction + unary + on_targets(4), cast + reduction + on_targets(1)};
    case sharded:  // The maximum and the sum, and between them a subtraction, the exponential and a division.
      return {cast + 2 * reduction + 3 * unary + on_targets(18), cast + unary + on_targets(7), true, op.extra_copies};
  }
  return {};
}

void write_loss_traffic(LayerWriter& out, op::Loss::Reduction reduction, Count shard_logits) {
  using enum op::Loss::Reduction;
  BlockBuilder& block = out.first_forward();
  const GroupId tp = out.groups().tp;
  const Count tokens = out.batch().tokens;
  switch (reduction) {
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
  const RankBatch& batch = out.batch();
  const Count shard_logits = batch.tokens * batch.shard(op.vocab);
  const Count logits = shard_logits * (op.reduction == op::Loss::Reduction::gather_logits ? batch.tp : 1);
  const LossCosts costs = loss_costs(op);
  const Count bytes = logits * (costs.in_fp32 ? fp32_width : batch.width);
  const Count cast_bytes = costs.in_fp32 ? logits * batch.cast_bytes() : 0;
  const Count narrow_bytes = cast_bytes > 0 ? logits * batch.width : 0;  // The logits beside their copy.
  const auto with_cast = [&](op::Traffic traffic) {
    return ElementwiseKernel{traffic.tensors * bytes + cast_bytes, traffic.launches};
  };
  write_loss_traffic(out, op.reduction, shard_logits);
  out.forward_scratch(narrow_bytes + costs.forward_copies * bytes);
  out.backward_scratch(std::max(narrow_bytes, costs.backward_copies * bytes));
  out.write({"loss", with_cast(costs.forward), with_cast(costs.backward), bytes});
}

}  // namespace tutti
