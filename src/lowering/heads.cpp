#include "lowering/rules.hpp"

namespace tutti {

HeadElems head_elems(const RankBatch& batch, const op::Heads& heads) {
  const Count queries = batch.tokens * batch.shard(heads.queries);
  const Count keys = batch.tokens * batch.shard(heads.keys);
  return {queries * heads.qk_dim, keys * heads.qk_dim, keys * heads.v_dim, queries * heads.v_dim};
}

void lower(LayerWriter& out, const op::GatherHeads& op) {
  const RankBatch& batch = out.batch();
  if (batch.tp <= op.heads.keys) return;
  const GroupId tp = out.groups().tp;
  const Count own = batch.tokens * batch.shard(op.width);
  const Count bytes = own * batch.tp * batch.width;
  // The values keep the whole result alive where they are saved without a copy.
  const bool multiplied_in_place = !op.flash && op.heads.queries == batch.tp;
  const bool stays = out.recompute() == Recompute::selective || multiplied_in_place;
  const Count values = head_elems(batch, op.heads).values * batch.width;

  out.forward([&](BlockBuilder& block) { block.all_gather("qkv output", tp, batch.dtype, own); });
  out.forward_scratch((stays ? 1 : 2) * bytes);
  out.backward_scratch(2 * bytes);
  // Forward joins the ranks' shards. Backward fills a tensor with zeros, copies the view's gradient in, and cuts it up.
  constexpr op::Traffic backward = op::kernel(0, 1) + op::kernel(0, 0) + op::unary;
  out.write({"arrange qkv", kernel_of(op::unary, bytes), kernel_of(backward, bytes), stays ? bytes - values : 0});
  out.backward().reduce_scatter("qkv output gradient", tp, batch.dtype, own);
}

void lower(LayerWriter& out, const op::ArrangeHeads& op) {
  constexpr std::string_view label = "arrange heads";
  const Count width = out.batch().width;
  const HeadElems elems = head_elems(out.batch(), op.heads);
  const Count keys_and_values = (elems.keys + elems.values) * width;
  const Count all = elems.queries * width + keys_and_values;
  switch (op.from) {
    case op::ArrangeHeads::From::slices:
      // A flash kernel wants the values apart, and the three gradients are joined again.
      out.write({label, kernel_of((op.flash ? 1 : 0) * op::unary, elems.values * width), kernel_of(op::unary, all)});
      break;
    case op::ArrangeHeads::From::latents:
      // A copy for each of the three. Backward also sums the rotary keys' gradient over the heads.
      out.write({label, {2 * all, 3}, {2 * all, 4}});
      break;
    case op::ArrangeHeads::From::sequence_first: {
      // It transposes all three, then stacks and transposes keys and values. Without GQA, the queries are a view that
      // keeps the first copy of all three alive. The output is transposed back unless the batch is one.
      const Count output = out.job().micro_batch > 1 ? elems.outputs * width : 0;
      const Count stale = op.heads.keys == op.heads.queries ? keys_and_values : 0;
      const Count moved = 2 * (all + 2 * keys_and_values + output);
      out.write({label, {moved, 10}, {moved + 2 * all, 8}, stale + output});
    }
  }
}

void lower(LayerWriter& out, const op::Rotary& op) {
  const RankBatch& batch = out.batch();
  const Count bytes = batch.tokens * (batch.shard(op.heads) + batch.shard(op.kv_heads)) * op.dim * batch.width;
  if (bytes > 0) out.write({"rotary", kernel_of(op.forward, bytes), kernel_of(op.backward, bytes)});
}

// Units are repeated where there are fewer than ranks. The tensor is laid out anew on both sides of the exchange.
void lower(LayerWriter& out, const op::ExchangeHeads& op) {
  const RankBatch& batch = out.batch();
  const Count cp = out.job().layout.cp;
  if (cp == 1) return;
  const Count elems = batch.tokens * round_up(batch.units(op.extent), cp) * op.extent.unit;
  const auto trade = [&](BlockBuilder& block, std::string_view label) {
    block.compute("reorder context", kernel_of(2 * op::unary, elems * batch.width));
    block.all_to_all(label, out.groups().cp, batch.dtype, elems);
  };
  out.forward([&](BlockBuilder& block) { trade(block, "context heads"); });
  trade(out.backward(), "context heads gradient");
}

}  // namespace tutti
