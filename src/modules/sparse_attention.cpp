#include "modules/sparse_attention.hpp"

#include "base/numbers.hpp"

// Follows GlmMoeDsaIndexer and DeepseekV4Attention of Transformers 5.17, and dsa.py and csa.py of Megatron Core 0.21.

namespace tutti {
namespace {

using op::binary;
using op::Domain;
using op::kernel;
using op::unary;
using Input = op::Linear::Input;

/// Every tensor-parallel rank runs it on all tokens.
Module replicated_linear(std::string_view name, op::Labels labels, Count in, Count out, Input input) {
  return linear(name, {.labels = labels, .in = in, .out = out, .input = input, .domain = Domain::replicated});
}

Module index_linear(std::string_view name, Count in, Count out, Input input) {
  return replicated_linear(name, TUTTI_LABELS("indexer", "indexer input"), in, out, input);
}

Module index_keys(const Indexer& indexer, Count compress_ratio, const SparseKernels& sparse) {
  const op::Mask mask{.compress_ratio = compress_ratio, .top_k = indexer.top_k};
  return function(op::IndexKeys{indexer.heads, indexer.head_dim, mask, sparse.sparse});
}

/// Pools each run of `ratio` tokens into an entry of `dim` elements, by a softmax over learned gates. With `overlaps`,
/// an entry also draws on the run before it.
void add_pooling(Module& parent, Count hidden, Count dim, Count ratio, bool overlaps, const Kernels& kernels) {
  const Count width = overlaps ? 2 * dim : dim;
  for (const std::string_view name : {"kv_proj", "gate_proj"}) {
    parent.add(replicated_linear(name, TUTTI_LABELS("compress", "compress input"), hidden, width, Input::shared));
  }
  // Spelled out: the position bias, a softmax into fp32, a cast, a product and a sum.
  constexpr op::Traffic eager = unary + 2 * kernel(1, 2) + binary + kernel(1, 0);
  const op::Elementwise pool{"pool entries",
                             {Domain::replicated, width},
                             kernels.fused ? kernel(2, 0) : eager,
                             kernels.fused ? kernel(2, 2) : 2 * eager,
                             kernels.fused ? 2 : 4};
  parent.add(function(pool, {{.name = "position_bias", .rows = ratio, .columns = width}}));
  const op::Elementwise entry_norm{"norm", {Domain::replicated, ceil_div(dim, ratio)}, unary, binary, 1};
  parent.add({.name = "kv_norm", .op = entry_norm, .parameters = {{.name = "weight", .rows = dim}}});
}

Module compressor(const CompressedAttentionBlock& block, Count hidden, const Kernels& kernels,
                  const SparseKernels& sparse) {
  const Indexer& picks = block.indexer;
  const Count rotary_tables = 4 * ceil_div(block.rotary_dim, 2);  // Two bases, each with a copy.
  Module module{.name = "compressor", .buffer_elems = rotary_tables};
  add_pooling(module, hidden, block.head_dim, block.compress_ratio, picks.heads > 0, kernels);
  if (picks.heads == 0) return module;
  Module& indexer = module.add({.name = "indexer", .buffer_elems = rotary_tables, .no_grad = !sparse.trains_indexer});
  add_pooling(indexer, hidden, picks.head_dim, block.compress_ratio, true, kernels);
  indexer.add(index_linear("q_b_proj", block.q_lora_rank, picks.heads * picks.head_dim, Input::shared));
  Module& scorer = indexer.add({.name = "scorer"});
  scorer.add(index_linear("weights_proj", hidden, picks.heads, Input::shared));
  scorer.add(index_keys(picks, block.compress_ratio, sparse));
  return module;
}

}  // namespace

op::Attention sparse_core(op::Attention core, const SparseKernels& sparse) {
  if (core.kernel == op::AttentionKernel::flash && !sparse.sparse) core.kernel = op::AttentionKernel::flash_masked;
  core.exchange = op::ContextExchange::all_gather;  // A query may pick any key.
  return core;
}

Module latent_indexer(const LatentAttentionBlock& block, Count hidden, const Kernels& kernels,
                      const SparseKernels& sparse) {
  const Indexer& picks = block.indexer;
  Module indexer{.name = "indexer", .no_grad = !sparse.trains_indexer};
  for (const Count width : {hidden, block.q_lora_rank}) {
    indexer
        .add(function(op::Redistribute{op::Redistribute::Kind::gather_sequence, width, {.traffic = "indexer input"}}))
        .no_grad = true;
  }
  Kernels layer_norm = kernels;
  layer_norm.norm = Norm::layer;
  indexer.add(index_linear("wq_b", block.q_lora_rank, picks.heads * picks.head_dim, Input::own));
  indexer.add(index_linear("wk", hidden, picks.head_dim, Input::own));
  indexer.add(norm("k_norm", layer_norm, {.extent = {Domain::replicated, 1, picks.head_dim}}));
  indexer.add(index_linear("weights_proj", hidden, picks.heads, Input::shared));
  indexer.add(index_keys(picks, 0, sparse));
  return indexer;
}

Module compressed_attention(std::string_view name, const CompressedAttentionBlock& block, Count hidden,
                            const Kernels& kernels, const SparseKernels& sparse) {
  constexpr op::Labels down = TUTTI_LABELS("latent down", "latent input");
  const Count queries = block.heads * block.head_dim;
  const Count latents = block.o_groups * block.o_lora_rank;
  Module module{.name = name,
                .registered = "q_a_proj q_a_norm q_b_proj kv_proj kv_norm o_a_proj o_b_proj",
                .without_tp = "compressed attention"};
  module.add(replicated_linear("q_a_proj", down, hidden, block.q_lora_rank, Input::own));
  module.add(row_norm("q_a_norm", kernels, block.q_lora_rank));
  module.add(
      replicated_linear("q_b_proj", TUTTI_LABELS("query up", "query input"), block.q_lora_rank, queries, Input::own));
  module.add(head_norm("q_b_norm", kernels, block.heads, block.head_dim, false));
  module.add(replicated_linear("kv_proj", down, hidden, block.head_dim, Input::shared));
  module.add(row_norm("kv_norm", kernels, block.head_dim));
  module.add(rotary(kernels, block.heads, 1, block.rotary_dim));
  if (block.compress_ratio > 0) module.add(compressor(block, hidden, kernels, sparse));

  const op::Mask mask{block.sliding_window, 0, block.compress_ratio, block.indexer.top_k};
  op::Attention core = attention_core(kernels, {block.heads, 1, block.head_dim, block.head_dim}, mask);
  core.values_in_keys = core.shares_kv_heads = true;
  core.gathers_entries = true;
  module.add(function(sparse_core(core, sparse), {per_head("sinks", block.heads)}));
  // The values were turned with the keys, so the output is turned back.
  module.add(rotary(kernels, block.heads, 0, block.rotary_dim));
  constexpr op::Labels projection = TUTTI_LABELS("projection", "attention output");
  module.add(linear("o_a_proj", {.labels = projection,
                                 .in = queries,
                                 .out = latents,
                                 .domain = Domain::replicated,
                                 .groups = block.o_groups,
                                 .quantizable = false}));
  module.add(replicated_linear("o_b_proj", projection, latents, hidden, Input::own));
  return module;
}

}  // namespace tutti
