#include "frameworks/common/decoder/attention_core.hpp"
#include "frameworks/common/decoder/elementwise.hpp"
#include "frameworks/common/decoder/linear.hpp"
#include "frameworks/common/decoder/modules.hpp"

namespace tutti::decoder {
namespace {

Linear head_projection(const Setting& setting, const LinearLabels& labels, Count in, Count out, bool bias) {
  return {.labels = labels, .split = Linear::Split::column, .rows = setting.tokens, .in = in, .out = out, .bias = bias};
}

/// With more ranks than key/value heads, Megatron still splits the one product evenly, through the heads. Every rank
/// then gathers all of it, and takes a view of its own queries and of the key/value head that they use.
void write_gathered_qkv(SectionWriter& out, const Linear& linear) {
  const Setting& setting = out.setting();
  const GroupId tp = setting.groups->tp;
  const Count own = linear.rows * linear.out;
  const Count bytes = own * setting.tp * setting.width;
  // The values keep the whole result alive where they are saved without a copy.
  const bool multiplied_in_place = !setting.job->flash_attention && setting.model->heads == setting.tp;
  const bool stays = out.recompute() == Recompute::selective || multiplied_in_place;
  const Count values = head_elems(setting).values * setting.width;

  linear_forward(out, linear);
  out.forward([&](BlockBuilder& block) { block.all_gather("qkv output", tp, setting.dtype, own); });
  out.forward_scratch((stays ? 1 : 2) * bytes);
  out.backward_scratch(2 * bytes);
  // Forward joins the ranks' shards. Backward pads the view's gradient with zeros, and cuts it into shards.
  out.both({"arrange qkv", {2 * bytes, 1}, {3 * bytes, 3}, stays ? bytes - values : 0});
  out.backward().reduce_scatter("qkv output gradient", tp, setting.dtype, own);
  linear_backward(out, linear);
  out.end_piece(Part::query);
}

void write_qkv(SectionWriter& out) {
  constexpr LinearLabels labels{"qkv", "qkv backward", "qkv input", "qkv input gradient"};
  const Setting& setting = out.setting();
  const Model& model = *setting.model;
  const Count queries = setting.shard(model.heads) * model.head_dim;
  const Count keys = setting.shard(model.kv_heads * model.head_dim);
  Linear linear = head_projection(setting, labels, model.hidden, queries, model.qkv_bias);
  if (setting.tp > model.kv_heads) {
    linear.out += setting.shard(2 * model.kv_heads * model.head_dim);
    write_gathered_qkv(out, linear);
    return;
  }
  const bool one_matrix = model.module_layout == ModuleLayout::gpt2 || model.module_layout == ModuleLayout::phi3;
  if (!setting.rules->separate_projections || one_matrix) {
    linear.out += 2 * keys;
    write_linear(out, Part::query, linear);
    return;
  }
  write_linear(out, Part::query, linear);
  linear.out = keys;
  linear.shares_input = true;
  write_linear(out, Part::key, linear);
  write_linear(out, Part::value, linear);
}

/// Every rank holds the whole matrix, and multiplies its own tokens.
void write_latent(SectionWriter& out, Part part, Count rank, Count rotary, bool shares_input) {
  const Setting& setting = out.setting();
  const Linear down{.labels = {"latent down", "latent down backward"},
                    .rows = setting.own_tokens,
                    .in = setting.model->hidden,
                    .out = rank + rotary,
                    .bias = setting.model->qkv_bias,
                    .shares_input = shares_input};
  // Every head needs the rotary part of every token's key.
  const Count shared_keys = setting.sequence_parallel ? setting.own_tokens * rotary : 0;
  const GroupId tp = setting.groups->tp;
  linear_forward(out, down);
  if (shared_keys > 0) {
    out.forward([&](BlockBuilder& block) { block.all_gather("rotary keys", tp, setting.dtype, shared_keys); });
  }
  out.both(norm_work(setting, setting.own_tokens, rank, setting.width));
  if (shared_keys > 0) out.backward().reduce_scatter("rotary keys gradient", tp, setting.dtype, shared_keys);
  linear_backward(out, down);
  out.end_piece(part);
}

void write_latent_qkv(SectionWriter& out) {
  constexpr LinearLabels query_labels{"query up", "query up backward", "query input", "query input gradient"};
  constexpr LinearLabels kv_labels{"kv up", "kv up backward", "kv input", "kv input gradient"};
  const Setting& setting = out.setting();
  const Model& model = *setting.model;
  const bool latent_query = model.q_lora_rank > 0;
  if (latent_query) write_latent(out, Part::query_down, model.q_lora_rank, 0, false);
  write_latent(out, Part::kv_down, model.kv_lora_rank, model.rope_dim, latent_query);

  const Count heads = setting.shard(model.heads);
  Linear query = head_projection(setting, query_labels, latent_query ? model.q_lora_rank : model.hidden,
                                 heads * model.qk_dim(), false);
  query.input_is_saved = !latent_query;
  const Linear kv =
      head_projection(setting, kv_labels, model.kv_lora_rank, heads * (model.head_dim + model.v_head_dim), false);
  if (setting.rules->separate_projections) {
    write_linear(out, Part::query, query);
    write_linear(out, Part::key, kv);
    return;
  }
  linear_forward(out, query);
  linear_forward(out, kv);
  linear_backward(out, kv);
  linear_backward(out, query);
  out.end_piece(Part::query);
}

void write_qk_norm(SectionWriter& out) {
  const Setting& setting = out.setting();
  const Model& model = *setting.model;
  const Count rows = setting.tokens * (setting.shard(model.heads) + setting.shard(model.kv_heads));
  Elementwise work = norm_work(setting, rows, model.head_dim, setting.width);
  work.forward.launches *= 2;  // One norm for the queries and one for the keys.
  work.backward.launches *= 2;
  out.both(work);
  out.end_piece(Part::qk_norm);
}

/// The copies that bring queries, keys and values into the layout that attention wants.
Elementwise layout_work(const Setting& setting, const HeadElems& elems) {
  const Count keys_and_values = (elems.keys + elems.values) * setting.width;
  const Count all = elems.queries * setting.width + keys_and_values;
  if (setting.model->latent_attention()) return {"arrange heads", {2 * all, 3}, {2 * all, 4}};
  if (setting.runs(Stack::nanotron)) {
    // It transposes all three, then stacks and transposes keys and values. Without grouped queries, the queries are a
    // view that keeps the first copy of all three alive. The output is transposed back unless the batch is one.
    const Count output = setting.job->micro_batch > 1 ? elems.outputs * setting.width : 0;
    const Count stale = setting.model->kv_heads == setting.model->heads ? keys_and_values : 0;
    const Count moved = 2 * (all + 2 * keys_and_values + output);
    return {"arrange heads", {moved, 10}, {moved + 2 * all, 8}, stale + output};
  }
  if (setting.rules->separate_projections) return {};
  // Slices of one product: a flash kernel wants the values apart, and the three gradients are joined again.
  const bool copies_values = setting.job->flash_attention;
  return {"arrange heads", {copies_values ? 2 * elems.values * setting.width : 0, copies_values ? 1 : 0}, {2 * all, 1}};
}

}  // namespace

void write_attention(SectionWriter& out, Count window) {
  const Setting& setting = out.setting();
  const Model& model = *setting.model;
  if (model.latent_attention()) {
    write_latent_qkv(out);
  } else {
    write_qkv(out);
  }
  if (model.qk_norm) write_qk_norm(out);

  const HeadElems elems = head_elems(setting);
  const Count rotated = model.latent_attention() ? setting.tokens * (setting.shard(model.heads) + 1) * model.rope_dim
                                                 : elems.queries + elems.keys;
  const Elementwise layout = layout_work(setting, elems);
  const Elementwise rotary = rotary_work(setting, rotated);
  out.forward(layout);
  out.forward(rotary);
  write_attention_core(out, window);
  out.backward(rotary);
  out.backward(layout);
  out.end_piece(Part::attention);

  write_branch_end(out, Part::projection,
                   {.labels = {"projection", "projection backward", "attention output", "attention output gradient"},
                    .split = Linear::Split::row,
                    .rows = setting.tokens,
                    .in = setting.shard(model.heads) * model.v_dim(),
                    .out = model.hidden,
                    .bias = model.bias,
                    .input_is_saved = true});
}

}  // namespace tutti::decoder
