#include <algorithm>

#include "lowering/rules.hpp"

namespace tutti {

// Follows dsa.py of Megatron Core 0.21. A fused kernel sums the heads' scores as it finds them, which costs what
// attention without values does. The loss compares the picks with attention's own probabilities, summed over all heads.
void lower(LayerWriter& out, const op::IndexKeys& op) {
  const RankBatch& batch = out.batch();
  const Job& job = out.job();
  const Count ratio = std::max<Count>(op.mask.compress_ratio, 1);
  const Count keys = std::max<Count>(job.seq_len / ratio, 1);
  const Count picks = std::min(op.mask.top_k, keys);
  const Count score_bytes = batch.tokens * keys * fp32_width;
  const Count pick_bytes = batch.tokens * picks * bytes_of(DType::int32);
  const Count query_bytes = batch.tokens * op.heads * op.head_dim * batch.width;
  const Count own_keys = ceil_div(batch.tokens, ratio) * op.head_dim;
  Attention scores{
      job.micro_batch * op.heads, batch.tokens / job.micro_batch, keys, op.head_dim, 0, 0.5, false, batch.dtype};

  out.forward([&](BlockBuilder& block) {
    block.compute("rotary", kernel_of(op::unary, query_bytes));
    block.all_gather("index keys", out.groups().cp, batch.dtype, own_keys);
    if (op.fused) {
      block.compute("index scores", scores);
    } else {
      // Every head's scores are scaled and rectified, and then weighted and summed.
      block.compute("index scores", Matmul{scores.queries * op.heads, keys, op.head_dim, job.micro_batch, DType::fp32});
      block.compute("index scores", kernel_of(2 * op::unary + op::kernel(1, 0), op.heads * score_bytes));
    }
    block.compute("pick keys", ElementwiseKernel{2 * score_bytes + pick_bytes, 2});
  });
  out.forward_scratch((op.fused ? 1 : 2 * op.heads) * score_bytes);
  out.save(pick_bytes + query_bytes);

  BlockBuilder& block = out.backward();
  scores.backward = true;
  scores.visible = op::visible_share({.top_k = picks}, keys);
  block.all_reduce("index targets", out.groups().tp, DType::fp32, batch.tokens * picks);
  block.compute("index scores backward", scores);
  block.reduce_scatter("index key gradients", out.groups().cp, batch.dtype, own_keys);
}

}  // namespace tutti
