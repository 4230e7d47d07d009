#include "frameworks/common/decoder/linear.hpp"
#include "frameworks/common/decoder/modules.hpp"

namespace tutti::decoder {
namespace {

using Loss = LayerRules::Loss;

/// Sorts the tokens, zeroes a whole table and adds their gradients to its rows.
void table_backward(SectionWriter& out, Count table_elems) {
  const Setting& setting = out.setting();
  const Count width = setting.state_width;
  if (setting.buffers_gradients()) out.backward_scratch(table_elems * width);
  out.backward().compute("embedding backward",
                         ElementwiseKernel{(table_elems + 3 * setting.tokens * setting.model->hidden) * width, 10});
  accumulate_gradient(out, table_elems);
}

/// Dropout on the sum of the embeddings, and the gradient of its division among the ranks.
void end_embeddings(SectionWriter& out) {
  const Setting& setting = out.setting();
  const Count elems = setting.state_elems();
  const ElementwiseKernel dropout{elems * (2 * setting.state_width + 1), 1};
  if (setting.rules->dropout > 0) out.both({"dropout", dropout, dropout, elems});
  if (setting.sequence_parallel) {
    out.backward().all_gather("embedding gradient", setting.groups->tp, setting.dtype, elems);
  }
}

/// For one logit, in bytes.
struct LossCosts {
  ElementwiseKernel forward;
  ElementwiseKernel backward;
  Count saved = 0;
  Count forward_scratch = 0;
  Count backward_scratch = 0;
};

LossCosts loss_costs(const Setting& setting) {
  constexpr Count fp32 = fp32_width;
  const Count width = setting.width;
  const Count cast = setting.cast_bytes();
  const Count narrow = width < fp32 ? width : 0;  // Of a copy in the type of computation beside the fp32 one.
  const Loss loss = setting.rules->loss;
  // Transformer Engine overwrites the logits with their gradient, as does flash-attn's kernel. That is taken for a GPT
  // that is not Transformers' GPT-2, since such models come with training code of their own, as MPT does.
  const bool own_gpt = !setting.model->gated_mlp && setting.model->module_layout != ModuleLayout::gpt2;
  if (loss == Loss::engine_fused || (setting.eager() && own_gpt)) return {{3 * width, 4}, {2 * width, 1}, width};
  // A compiler keeps the logits, and casts as it reads.
  if (setting.compiled()) return {{2 * width, 3}, {2 * width, 1}, width, 0, width};
  // A cast and the log-softmax, which is saved. Backward holds its gradient, mostly zeros, and that of its input.
  if (loss == Loss::gathered || setting.runs(Stack::pytorch)) {
    return {{cast + 3 * fp32, 6}, {cast + 4 * fp32, 5}, fp32, narrow + fp32, 2 * fp32};
  }
  if (loss == Loss::parallel_fused) return {{cast + 4 * fp32, 8}, {cast + fp32, 3}, fp32, narrow, narrow};
  // Cast, maximum, subtraction, exponential, sum and division, between many small kernels for the targets. nanotron
  // subtracts into a copy, and its measured peaks show one more from the second micro-batch on.
  const Count copies = !setting.runs(Stack::nanotron) ? 0 : setting.job->microbatches() > 1 ? 2 : 1;
  return {{cast + 8 * fp32, 24}, {cast + 2 * fp32, 9}, fp32, narrow + copies * fp32, narrow};
}

void write_loss_traffic(BlockBuilder& block, const Setting& setting, Count shard_logits) {
  const GroupId tp = setting.groups->tp;
  const Count tokens = setting.tokens;
  switch (setting.rules->loss) {
    case Loss::gathered:
      block.all_gather("logits", tp, setting.dtype, shard_logits);
      break;
    case Loss::parallel:
      block.all_reduce("loss maximum", tp, DType::fp32, tokens);
      block.all_reduce("loss sums", tp, DType::fp32, tokens);
      block.all_reduce("loss sums", tp, DType::fp32, tokens);
      break;
    case Loss::parallel_fused:
      block.all_reduce("loss maximum", tp, DType::fp32, tokens);
      block.all_reduce("loss sums", tp, DType::fp32, 2 * tokens);
      break;
    case Loss::engine_fused:
      block.all_gather("loss sums", tp, DType::fp32, 3 * tokens);
      break;
  }
}

}  // namespace

void write_embeddings(SectionWriter& out) {
  const Setting& setting = out.setting();
  const Model& model = *setting.model;
  const Count elems = setting.tokens * model.hidden;
  const Count bytes = elems * setting.state_width;
  const bool learned_positions = model.positions > 0;
  BlockBuilder& block = out.first_forward();
  // A look-up and a transposition. With a sharded table, other ranks' tokens are masked before and after.
  block.compute("embedding", setting.tp > 1 ? ElementwiseKernel{5 * bytes, 9} : ElementwiseKernel{4 * bytes, 2});
  if (setting.sequence_parallel && !learned_positions) {
    block.reduce_scatter("embedding output", setting.groups->tp, setting.dtype, setting.state_elems());
  } else {
    block.all_reduce("embedding output", setting.groups->tp, setting.dtype, elems);
  }
  if (!learned_positions) end_embeddings(out);
  table_backward(out, setting.shard(setting.rules->vocab) * model.hidden);
  out.end_piece(Part::embedding);
  if (!learned_positions) return;

  block.compute("position embedding", ElementwiseKernel{5 * bytes, 2});
  end_embeddings(out);
  table_backward(out, model.positions * model.hidden);
  out.end_piece(Part::position_embedding);
}

void write_head_and_loss(SectionWriter& out) {
  const Setting& setting = out.setting();
  const Count columns = setting.shard(setting.rules->vocab);
  write_linear(out, Part::head,
               {.labels = {"head", "head backward", "head input", "head input gradient"},
                .split = Linear::Split::column,
                .rows = setting.tokens,
                .in = setting.model->hidden,
                .out = columns,
                .quantizable = false,
                .may_peak = true});

  const Count shard_logits = setting.tokens * columns;
  const Count logits = shard_logits * (setting.rules->loss == Loss::gathered ? setting.tp : 1);
  const LossCosts costs = loss_costs(setting);
  write_loss_traffic(out.first_forward(), setting, shard_logits);
  out.forward_scratch(logits * costs.forward_scratch);
  out.backward_scratch(logits * costs.backward_scratch);
  out.both({"loss",
            {logits * costs.forward.bytes, costs.forward.launches},
            {logits * costs.backward.bytes, costs.backward.launches},
            logits * costs.saved});
  out.end_piece(Part::loss);
}

}  // namespace tutti::decoder
