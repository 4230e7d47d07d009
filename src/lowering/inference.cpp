#include <algorithm>
#include <cmath>

#include "lowering/kv_cache.hpp"
#include "lowering/rules.hpp"

// A step's prompts and its decodes go through the linears together, and through attention apart.

namespace tutti {
namespace {

/// The prompts' new tokens against the keys so far.
Attention prompt_attention(const LayerWriter& out, const op::Heads& heads, const op::Mask& mask) {
  const StepBatch& step = *out.options().step;
  const auto pairs = [&](Count length) {
    if (length == 0) return 0.0;
    return op::visible_share(mask, length) * static_cast<double>(length * op::key_count(mask, length));
  };
  const Count length = step.prefix + step.prompt_tokens;
  const Count keys = op::key_count(mask, length);
  return {
      .heads = step.prompts * heads.queries,
      .queries = step.prompt_tokens,
      .keys = keys,
      .qk_dim = heads.qk_dim,
      .v_dim = heads.v_dim,
      .visible = std::min(1.0, (pairs(length) - pairs(step.prefix)) / static_cast<double>(step.prompt_tokens * keys)),
      .dtype = out.batch().dtype};
}

/// The most that a token sees after so many others.
Count keys_seen(const op::Mask& mask, Count context) {
  const auto at_most = [](Count limit, Count keys) { return limit > 0 ? std::min(limit, keys) : keys; };
  const Count near = at_most(mask.window, at_most(mask.chunk, context));
  if (mask.compress_ratio == 0) return at_most(mask.top_k, near);
  return near + at_most(mask.top_k, context / mask.compress_ratio);
}

// In decode, latent attention multiplies queries and outputs by the up projection, in place of keys and values. That
// is the same work, so only the core differs.
void infer(LayerWriter& out, const op::Attention& op) {
  const StepBatch& step = *out.options().step;
  const RankBatch& batch = out.batch();
  const DType cache = out.job().kv_dtype;
  const op::Heads heads{batch.shard(op.heads.queries), batch.shard(op.heads.keys), op.heads.qk_dim, op.heads.v_dim};
  BlockBuilder& block = out.first_forward();
  if (!op.borrows_keys) {
    block.compute("write cache",
                  ElementwiseKernel{batch.tokens * cached_elems(op, batch.tp) * (batch.width + bytes_of(cache))});
  }
  if (step.prompts > 0) block.compute("attention", prompt_attention(out, heads, op.mask));
  if (step.decodes == 0) return;
  const bool latent = op.latent > 0 || op.values_in_keys;
  block.compute("attention",
                DecodeAttention{step.decodes, heads.queries, latent ? 1 : heads.keys, keys_seen(op.mask, step.context),
                                op.latent > 0 ? op.latent : heads.qk_dim, latent, cache});
}

void infer(LayerWriter& out, const op::IndexKeys& op) {
  const StepBatch& step = *out.options().step;
  const Count ratio = std::max<Count>(op.mask.compress_ratio, 1);
  BlockBuilder& block = out.first_forward();
  Count scores = 0;
  if (step.prompts > 0) {
    Attention shape = prompt_attention(out, {op.heads, 1, op.head_dim, 0}, {});
    shape.keys = ceil_div(shape.keys, ratio);
    scores += step.prompts * shape.queries * shape.keys;
    block.compute("index scores", shape);
  }
  if (step.decodes > 0) {
    const Count keys = ceil_div(step.context, ratio);
    scores += step.decodes * keys;
    block.compute("index scores", DecodeAttention{step.decodes, op.heads, 1, keys, op.head_dim, true, DType::fp8});
  }
  block.compute("pick keys", ElementwiseKernel{2 * scores * fp32_width, 2});
}

/// Prompts are scanned in chunks, as in training. A decode reads and writes its state.
template <typename Scan>
  requires requires(Scan scan, Job job) { state_bytes(scan, job); }
void infer(LayerWriter& out, const Scan& op) {
  const StepBatch& step = *out.options().step;
  if (step.prompts > 0) lower(out, op);
  if (step.decodes > 0)
    out.first_forward().compute("update state", kernel_of(op::unary, step.decodes * state_bytes(op, out.job())));
}

void infer(LayerWriter& out, const auto& op) { lower(out, op); }

/// Of the experts that each of `ranks` holds, how many the tokens reach on the rank that has most to read.
double busiest_experts(const op::RoutedTokens& routed, Count tokens, Count ranks) {
  const auto held = static_cast<double>(ceil_div(routed.experts, ranks));
  const double missed = std::pow(1 - static_cast<double>(routed.copies) / static_cast<double>(routed.experts),
                                 static_cast<double>(tokens));
  // The mean of the greatest of so many normal draws, to a tenth of a deviation.
  const double log_ranks = std::log(static_cast<double>(ranks));
  const double deviations = log_ranks / std::sqrt(1.1 + 0.46 * log_ranks);
  return std::clamp(held * (1 - missed) + deviations * std::sqrt(held * missed * (1 - missed)), 1.0, held);
}

}  // namespace

void lower_for_inference(LayerWriter& out, const op::Operator& op) {
  std::visit([&](const auto& each) { infer(out, each); }, op);
}

void lower(LayerWriter& out, const op::Reshard& op) {
  using enum op::Reshard::Kind;
  const StepBatch& step = *out.options().step;
  const DType dtype = out.batch().dtype;
  const GroupId tp = out.groups().tp;
  const Count share = out.batch().shard(step.tokens());
  BlockBuilder& block = out.first_forward();
  if (op.kind == sum) block.all_reduce(op.label, tp, dtype, step.tokens() * op.width);
  if (op.kind == scatter) block.reduce_scatter(op.label, tp, dtype, share * op.width);
  if (op.kind == gather) block.all_gather(op.label, tp, dtype, share * op.width);
  out.set_tokens(op.kind == last ? step.sequences() : op.kind == split || op.kind == scatter ? share : step.tokens());
}

void lower(LayerWriter& out, const op::FusedExperts& op) {
  const Job& job = out.job();
  const Count ep = job.layout.ep;
  const Count tokens = out.options().step->replica_tokens() * job.layout.dp;
  // A rank that is sent only its own experts' tokens runs as if it had no others.
  const Count spread = job.dispatcher == DispatcherKind::deepep ? 1 : ep;
  const Count ffn =
      ceil_div(op.gated ? op.ffn : 2 * op.ffn / 3, job.layout.etp);  // Two matrices, as three narrower ones.
  const ExpertMlp mlp{.tokens = ceil_div(tokens * spread, ep),
                      .hidden = op.tokens.width,
                      .ffn = ffn,
                      .experts = std::llround(busiest_experts(op.tokens, tokens, ep) * static_cast<double>(spread)),
                      .top_k = op.tokens.copies,
                      .gpus = spread,
                      .dtype = job.matmul_dtype()};
  out.first_forward().compute("experts", mlp);
  out.forward_scratch(ceil_div(tokens * mlp.top_k, ep) * (std::max(2 * ffn, mlp.hidden) + ffn) * out.batch().width);
}

// A cast, the temperature, a softmax and a draw. The engine sizes its cache after a trial that sorts the logits too.
void lower(LayerWriter& out, const op::Sample& op) {
  constexpr op::Traffic sampling = 3 * op::unary + 2 * op::kernel(1, 0);
  constexpr Count copies_in_sort = 8;
  const RankBatch& batch = out.batch();
  const Count bytes = batch.tokens * op.vocab * fp32_width;
  out.first_forward().all_gather("logits", out.groups().tp, batch.dtype, batch.tokens * batch.shard(op.vocab));
  out.first_forward().compute("sample", kernel_of(sampling, bytes));
  out.forward_scratch(copies_in_sort * bytes);
}

}  // namespace tutti
