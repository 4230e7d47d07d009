#include "lowering/rules.hpp"

// The ring, the all-to-alls and the all-gather follow Transformer Engine 2.20, and the gathered ring PyTorch 2.13.

namespace tutti {
namespace {

/// Context parallelism gives each rank an early and a late part of every sequence, so that all have the same work:
/// a causal square against their own keys, and half a square without a mask against those of each other rank.
class AttentionRule {
 public:
  AttentionRule(LayerWriter& out, const op::Attention& op)
      : out_(out),
        op_(op),
        batch_(out.batch()),
        elems_(head_elems(batch_, op.heads)),
        cp_(out.job().layout.cp),
        group_(out.groups().cp),
        whole_{.heads = out.job().micro_batch * batch_.shard(op.heads.queries),
               .queries = ceil_div(out.job().seq_len, cp_),
               .keys = op::key_count(op.mask, out.job().seq_len),
               .qk_dim = op.heads.qk_dim,
               .v_dim = op.heads.v_dim,
               .visible = masked() ? 1 : op::visible_share(op.mask, out.job().seq_len),
               .dtype = batch_.dtype,
               .library = out.job().attention_kernel} {
    if (op.values_in_keys) elems_.values = 0;
    if (exchanges(Exchange::ulysses)) {
      const Count repeats = ceil_div(cp_, batch_.shard(op.heads.keys));
      elems_.keys *= repeats;
      elems_.values *= repeats;
    }
  }

  void write() {
    const bool selective = out_.recompute() == Recompute::selective;
    const Count inputs = (elems_.queries + key_value_elems()) * batch_.width;
    const Count outputs = elems_.outputs * batch_.width;
    const Count inner = inner_bytes();
    const Count borrowed = op_.borrows_keys ? key_value_elems() * batch_.width : 0;
    const Count others = exchanges(Exchange::gathered_once) ? (cp_ - 1) * key_value_elems() * batch_.width : 0;
    out_.save(inputs + others - borrowed + outputs + (selective ? 0 : inner));
    out_.saves_beside_inputs(outputs + (selective ? 0 : inner));
    out_.forward_scratch(scratch_bytes() + (selective ? inner : 0));
    run(out_.first_forward(), false);
    if (BlockBuilder* again = out_.again(); again != nullptr && !flash()) {
      run(*again, false);
    } else if (again != nullptr) {
      out_.keep(outputs + inner);
      if (exchanges(Exchange::gathered_once)) gather_keys(*again);
    }
    // Flash attention sums the queries' gradient in fp32.
    const Count gradients = inputs + outputs + (flash() ? elems_.queries * fp32_width : 0);
    out_.backward_scratch(gradients + 2 * scratch_bytes() + (selective ? inner : 0));
    if (selective) run(out_.backward(), false);
    run(out_.backward(), true);
  }

 private:
  using Exchange = op::ContextExchange;

  bool flash() const {
    return op_.kernel == op::AttentionKernel::flash || op_.kernel == op::AttentionKernel::flash_masked;
  }
  /// A sequence within one chunk needs no mask.
  bool masked() const {
    return op_.kernel == op::AttentionKernel::flash_masked && out_.job().seq_len >= op_.mask.chunk;
  }
  bool eager() const { return op_.kernel == op::AttentionKernel::eager; }
  bool exchanges(Exchange kind) const { return cp_ > 1 && op_.exchange == kind; }
  bool trades_heads() const { return exchanges(Exchange::all_to_all) || exchanges(Exchange::ulysses); }
  bool drops() const { return op_.dropout; }
  Count key_value_elems() const { return elems_.keys + elems_.values; }

  static Count score_elems(const Attention& shape) {
    constexpr Count most_bytes_per_score = 64;
    return checked_product("the attention scores", {shape.heads, shape.queries, shape.keys, most_bytes_per_score}) /
           most_bytes_per_score;
  }

  /// What it saves beside its inputs and its output.
  Count inner_bytes() const {
    const Count width = batch_.width;
    const Count own_layout = trades_heads() ? elems_.outputs * width : 0;
    const Count mask = masked() ? batch_.tokens * whole_.keys * width : 0;
    if (flash()) return own_layout + mask + whole_.heads * whole_.queries * fp32_width;
    // The softmax's output, in eager PyTorch as fp32 too; dropout's mask and output; keys and values for every head.
    const Count per_score = width + (eager() && width < fp32_width ? fp32_width : 0) + (drops() ? 1 + width : 0);
    return own_layout + score_elems(whole_) * per_score + (elems_.queries + elems_.outputs - key_value_elems()) * width;
  }

  /// The scores before the softmax, and other ranks' keys and values.
  Count scratch_bytes() const {
    const Count copies = cp_ == 1 ? 0 : exchanges(Exchange::ring) || trades_heads() ? 2 : cp_;
    return ((flash() ? 0 : score_elems(whole_)) + copies * gathered(key_value_elems())) * batch_.width;
  }

  void attend(BlockBuilder& block, Attention shape, bool backward) const {
    shape.backward = backward;
    if (flash()) {
      block.compute(backward ? "attention backward" : "attention", shape);
    } else {
      attend_unfused(block, shape);
    }
  }

  /// The GEMMs cover the whole square, whatever the mask.
  void attend_unfused(BlockBuilder& block, const Attention& shape) const {
    const std::string_view label = shape.backward ? "attention backward" : "attention";
    const auto multiply = [&](Count m, Count n, Count k) {
      block.compute(label, Matmul{m, n, k, shape.heads, shape.dtype});
    };
    const Count width = batch_.width;
    // The fused kernel scales, masks and normalises at once, and reads only what the mask leaves.
    Count per_score = shape.backward ? 2 * width : 3 * width / 2;
    Count launches = 1;
    if (eager()) {
      // The scaling, the mask, a cast to fp32, the softmax and a cast back. Backward has no work for the mask.
      per_score = shape.backward ? 2 * width + 3 * fp32_width + 2 * batch_.cast_bytes()
                                 : 4 * width + 2 * fp32_width + 2 * batch_.cast_bytes();
      launches = 5;
    } else if (op_.kernel == op::AttentionKernel::eager_sinks) {
      // The scaling, the mask, the column, the maximum, its subtraction and the softmax. Backward also fills two
      // tensors with zeros, for the column that was cut off and for the maximum.
      per_score = (shape.backward ? 15 : 11) * width;
      launches = shape.backward ? 9 : 6;
    }
    const ElementwiseKernel softmax{score_elems(shape) * (per_score + (drops() ? 2 * width + 1 : 0)),
                                    launches + (drops() ? 1 : 0)};
    if (shape.backward) {
      multiply(shape.queries, shape.keys, shape.v_dim);
      multiply(shape.keys, shape.v_dim, shape.queries);
      block.compute("softmax", softmax);
      multiply(shape.queries, shape.qk_dim, shape.keys);
      multiply(shape.keys, shape.qk_dim, shape.queries);
    } else {
      multiply(shape.queries, shape.keys, shape.qk_dim);
      block.compute("softmax", softmax);
      multiply(shape.queries, shape.v_dim, shape.keys);
    }
    block.compute("transpose heads", ElementwiseKernel{2 * elems_.outputs * width, 1});
  }

  void run(BlockBuilder& block, bool backward) const {
    if (cp_ == 1) {
      attend(block, whole_, backward);
    } else if (exchanges(Exchange::all_to_all)) {
      run_by_heads(block, backward);
    } else if (exchanges(Exchange::ulysses)) {
      run_ulysses(block, backward);
    } else if (exchanges(Exchange::ring)) {
      run_ring(block, backward);
    } else if (exchanges(Exchange::gathered_ring)) {
      run_gathered_ring(block, backward);
    } else {
      run_gathered(block, backward);
    }
  }

  Attention own_keys() const {
    Attention shape = whole_;
    shape.keys = shape.queries;
    return shape;
  }

  Attention own_heads() const {
    Attention shape = whole_;
    shape.heads = ceil_div(whole_.heads, cp_);
    shape.queries = whole_.keys;
    return shape;
  }

  Attention other_keys() const {
    Attention shape = whole_;
    shape.keys = ceil_div(shape.queries, 2);
    shape.visible = 2 * whole_.visible;
    return shape;
  }

  /// Joins one step's result to the sum so far: outputs by their log-sum-exp, gradients by adding.
  void merge(BlockBuilder& block, bool backward) const {
    const Count elems = backward ? elems_.queries + key_value_elems() : elems_.outputs;
    const Count width = op_.merges_in_fp32 ? fp32_width : batch_.width;
    block.compute("merge attention", ElementwiseKernel{3 * elems * width, 4});
  }

  void pass_on(BlockBuilder& block, std::string_view label, Count direction, DType dtype, Count elems) const {
    block.begin_batch();
    block.send(label, group_, direction, dtype, elems, context_slot);
    block.recv(label, group_, -direction, dtype, elems, context_slot);
    block.end_batch();
  }

  /// Forward passes keys and values on cp - 1 times. Backward has cp hops the other way: keys and values alone, then
  /// with their gradient, then the gradient alone. Each hop runs beside one step's attention.
  void run_ring(BlockBuilder& block, bool backward) const {
    const auto step = [&](BlockBuilder& into, const Attention& shape, Count copies) {
      if (copies > 0) {
        pass_on(into, backward ? "context keys and gradients" : "context keys", backward ? -1 : 1, batch_.dtype,
                copies * key_value_elems());
      }
      attend(into, shape, backward);
      if (copies > 0) into.wait(context_slot);
      merge(into, backward);
    };
    step(block, backward ? other_keys() : own_keys(), 1);
    if (cp_ > 2) {
      BlockBuilder middle(out_.workload());
      step(middle, other_keys(), backward ? 2 : 1);
      block.run(middle.finish(), cp_ - 2);
    }
    step(block, backward ? own_keys() : other_keys(), backward ? 1 : 0);
  }

  /// All keys and values are gathered beside the first step. Their gradients go round the ring as fp32.
  void run_gathered_ring(BlockBuilder& block, bool backward) const {
    const auto pass_gradient = [&](BlockBuilder& into) {
      if (backward) pass_on(into, "context key gradients", 1, DType::fp32, key_value_elems());
    };
    block.all_gather("context keys", group_, batch_.dtype, key_value_elems(), context_slot);
    attend(block, own_keys(), backward);
    block.wait(context_slot);
    merge(block, backward);
    pass_gradient(block);
    BlockBuilder step(out_.workload());
    attend(step, other_keys(), backward);
    if (backward) step.wait(context_slot);
    merge(step, backward);
    pass_gradient(step);
    block.run(step.finish(), cp_ - 1);
    if (backward) block.wait(context_slot);
  }

  /// What a rank gives to the gather of a tensor that has `elems` for its tokens.
  Count gathered(Count elems) const {
    if (!op_.gathers_entries) return elems;
    const Count tokens = whole_.queries;
    const Count entries = op_.mask.compress_ratio > 0 ? tokens / op_.mask.compress_ratio : 0;
    return elems / tokens * (entries + ceil_div(std::min(op_.mask.window, tokens), cp_));
  }

  ElementwiseKernel reordering() const { return {2 * cp_ * gathered(key_value_elems()) * batch_.width, 2}; }

  void gather_keys(BlockBuilder& block) const {
    for (const Count elems : {elems_.keys, elems_.values}) {
      if (elems > 0) block.all_gather("context keys", group_, batch_.dtype, gathered(elems));
    }
    block.compute("reorder context", reordering());
  }

  /// Keys and values are gathered before the attention, and again in backward unless they are saved.
  void run_gathered(BlockBuilder& block, bool backward) const {
    if (!backward || !exchanges(Exchange::gathered_once)) gather_keys(block);
    attend(block, whole_, backward);
    if (!backward) return;
    block.compute("reorder context", reordering());
    for (const Count elems : {elems_.keys, elems_.values}) {
      if (elems > 0) block.reduce_scatter("context key gradients", group_, batch_.dtype, gathered(elems));
    }
  }

  /// Ranks trade their share of the sequence for a share of the heads, and back. Each tensor is laid out anew on both
  /// sides of its exchange.
  void run_by_heads(BlockBuilder& block, bool backward) const {
    const auto trade = [&](std::string_view label, std::initializer_list<Count> tensors) {
      for (const Count elems : tensors) {
        block.compute("reorder context", ElementwiseKernel{4 * elems * batch_.width, 2});
        block.all_to_all(label, group_, batch_.dtype, round_up(elems, cp_), context_slot);
      }
      block.wait(context_slot);
    };
    const Attention shape = own_heads();
    if (backward) {
      trade("context output gradient", {elems_.outputs});
      attend(block, shape, true);
      trade("context qkv gradient", {elems_.queries, elems_.keys, elems_.values});
    } else {
      trade("context qkv", {elems_.queries, elems_.keys, elems_.values});
      attend(block, shape, false);
      trade("context output", {elems_.outputs});
    }
  }

  /// The same as DeepSpeed 0.19 does it for Transformers, where each layer first gathers the tokens' positions.
  void run_ulysses(BlockBuilder& block, bool backward) const {
    const auto trade = [&](std::string_view label, std::initializer_list<Count> tensors) {
      for (const Count elems : tensors) {
        block.compute("reorder context", ElementwiseKernel{4 * elems * batch_.width, 2});
        block.all_to_all(label, group_, batch_.dtype, elems);
      }
    };
    if (backward) {
      trade("context output gradient", {elems_.outputs});
      attend(block, own_heads(), true);
      trade("context qkv gradient", {elems_.values, elems_.keys, elems_.queries});
    } else {
      block.all_gather("context positions", group_, DType::int64, batch_.tokens);
      trade("context qkv", {elems_.queries, elems_.keys, elems_.values});
      attend(block, own_heads(), false);
      trade("context output", {elems_.outputs});
    }
  }

  LayerWriter& out_;
  const op::Attention& op_;
  const RankBatch& batch_;
  HeadElems elems_;
  Count cp_;
  GroupId group_;
  Attention whole_;  ///< This rank's queries against all keys.
};

}  // namespace

void lower(LayerWriter& out, const op::Attention& op) { AttentionRule(out, op).write(); }

}  // namespace tutti
