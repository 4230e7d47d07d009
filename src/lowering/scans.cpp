#include <algorithm>
#include <array>

#include "lowering/rules.hpp"

// Both scans cut a sequence into chunks. Within a chunk they are small GEMMs, like attention, and from chunk to chunk
// they carry a state. Each GEMM is listed over all heads and chunks, so that it also pays for reading its operands.
// Under context parallelism a rank has whole sequences of fewer heads, which is the same work.

namespace tutti {
namespace {

/// A GEMM's two gradients.
void write_gradients(BlockBuilder& block, std::string_view label, const Matmul& gemm) {
  block.compute(label, Matmul{gemm.m, gemm.k, gemm.n, gemm.batch, gemm.dtype});
  block.compute(label, Matmul{gemm.k, gemm.n, gemm.m, gemm.batch, gemm.dtype});
}

/// Over the rank's sequences and its share of the `heads` that its context-parallel group has.
Count chunk_count(const LayerWriter& out, Count chunk, Count heads) {
  const Job& job = out.job();
  if (const auto& step = out.options().step) return step->prompts * ceil_div(step->prompt_tokens, chunk) * heads;
  return job.micro_batch * ceil_div(job.seq_len, chunk) * ceil_div(heads, job.layout.cp);
}

}  // namespace

// Follows chunk_gated_delta_rule of flash-linear-attention.
void lower(LayerWriter& out, const op::DeltaRule& op) {
  constexpr Count chunk = 64;
  const RankBatch& batch = out.batch();
  const Count dk = op.shape.key_head_dim;
  const Count dv = op.shape.value_head_dim;
  const Count heads = batch.shard(op.shape.value_heads);
  const Count chunks = chunk_count(out, chunk, heads);
  const auto gemm = [&](Count m, Count n, Count k) { return Matmul{m, n, k, chunks, batch.dtype}; };
  const Matmul key_overlaps = gemm(chunk, chunk, dk);
  // The WY form's two factors, what the state predicts, and its update. Backward finds these again.
  const std::array states{gemm(chunk, dk, chunk), gemm(chunk, dv, chunk), gemm(chunk, dv, dk), gemm(dk, dv, chunk)};
  // The queries against the state and the chunk's keys, and the latter's values.
  const std::array outputs{gemm(chunk, dv, dk), gemm(chunk, chunk, dk), gemm(chunk, dv, chunk)};

  const Count rows = batch.tokens * heads;
  const Count key_bytes = rows * dk * batch.width;
  const Count value_bytes = rows * dv * batch.width;
  const Count state_bytes = chunks * dk * dv * batch.width;
  // Queries and keys are each repeated for the value heads, and normalised. The values are copied apart.
  const ElementwiseKernel prepare{4 * op::unary.tensors * key_bytes + op::unary.tensors * value_bytes, 5};
  // The decay takes six small kernels, its sum over the chunk one, and the update's rate one.
  const ElementwiseKernel gates = kernel_of(8 * op::unary, rows * fp32_width);
  const ElementwiseKernel invert{rows * chunk * (fp32_width + batch.width), 1};

  out.forward([&](BlockBuilder& block) {
    block.compute("delta rule inputs", prepare);
    block.compute("delta rule inputs", gates);
    block.compute("delta rule", key_overlaps);
    block.compute("delta rule", invert);
    for (const Matmul& each : states) block.compute("delta rule", each);
    for (const Matmul& each : outputs) block.compute("delta rule", each);
  });
  // Queries, keys, values, each chunk's inverse, and for each row the gates and the norms' statistics.
  out.save(2 * key_bytes + value_bytes + rows * (chunk * batch.width + 5 * fp32_width));
  const Count recomputed_bytes = key_bytes + 2 * value_bytes + state_bytes;
  out.forward_scratch(recomputed_bytes + 2 * key_bytes);
  out.backward_scratch(2 * recomputed_bytes + 3 * key_bytes + 2 * value_bytes);

  constexpr std::string_view label = "delta rule backward";
  BlockBuilder& block = out.backward();
  for (const Matmul& each : states) block.compute(label, each);
  for (const Matmul& each : outputs) write_gradients(block, label, each);
  for (const Matmul& each : states) write_gradients(block, label, each);
  write_gradients(block, label, key_overlaps);
  block.compute("delta rule inputs", gates);
  block.compute("delta rule inputs", prepare);
}

// Follows mamba_chunk_scan_combined of mamba_ssm, inside mamba_split_conv1d_scan_combined.
void lower(LayerWriter& out, const op::StateSpaceScan& op) {
  const RankBatch& batch = out.batch();
  const MambaBlock& shape = op.shape;
  const Count chunk = std::min(shape.chunk_size, out.job().seq_len);
  const Count heads = batch.shard(shape.heads);
  const Count chunks = chunk_count(out, chunk, heads);
  const Count groups = std::max(batch.shard(shape.groups), out.job().layout.cp);
  const Count group_chunks = chunk_count(out, chunk, groups);
  const auto gemm = [&](Count m, Count n, Count k) { return Matmul{m, n, k, chunks, batch.dtype}; };
  // C against B for each group, and each chunk's own state. Backward finds these again.
  const std::array states{Matmul{chunk, chunk, shape.state_size, group_chunks, batch.dtype},
                          gemm(shape.head_dim, shape.state_size, chunk)};
  // C against the state that enters the chunk, and the chunk's own inputs.
  const std::array outputs{gemm(chunk, shape.head_dim, shape.state_size), gemm(chunk, shape.head_dim, chunk)};

  const Count rows = batch.tokens * heads;
  const Count state_elems = chunks * shape.head_dim * shape.state_size;
  const ElementwiseKernel decay{rows * (batch.width + 2 * fp32_width), 1};
  const ElementwiseKernel pass_states{state_elems * (fp32_width + batch.width), 1};
  const auto find_states = [&](BlockBuilder& block, std::string_view label) {
    block.compute(label, decay);
    for (const Matmul& each : states) block.compute(label, each);
    block.compute(label, pass_states);
  };

  out.forward([&](BlockBuilder& block) {
    find_states(block, "state space scan");
    for (const Matmul& each : outputs) block.compute("state space scan", each);
  });
  out.save(rows * batch.width);  // The time steps. The convolution and the norm save the rest.
  const Count input_bytes = (rows * shape.head_dim + 2 * batch.tokens * groups * shape.state_size) * batch.width;
  const Count overlap_bytes = group_chunks * chunk * chunk * fp32_width;
  out.forward_scratch(input_bytes + overlap_bytes + pass_states.bytes);
  out.backward_scratch(3 * input_bytes + 2 * (overlap_bytes + pass_states.bytes));

  constexpr std::string_view label = "state space scan backward";
  BlockBuilder& block = out.backward();
  find_states(block, label);
  for (const Matmul& each : outputs) write_gradients(block, label, each);
  block.compute(label, ElementwiseKernel{2 * pass_states.bytes, 1});
  for (const Matmul& each : states) write_gradients(block, label, each);
  block.compute(label, decay);
}

}  // namespace tutti
