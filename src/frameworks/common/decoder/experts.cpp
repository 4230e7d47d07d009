#include "frameworks/common/decoder/elementwise.hpp"
#include "frameworks/common/decoder/linear.hpp"
#include "frameworks/common/decoder/modules.hpp"
#include "frameworks/common/decoder/routing.hpp"

// Megatron's all-to-all and all-gather dispatchers. The routing probabilities travel with the tokens and scale the
// experts' activations, so combining saves no outputs. Backward mirrors forward. torchtitan's tensor parallelism needs
// no dispatcher.

namespace tutti::decoder {
namespace {

DType probability_dtype(const Setting& setting) { return setting.rules->router_dtype.value_or(setting.dtype); }

Count local_experts(const Setting& setting) { return ceil_div(setting.model->experts, setting.job->layout.ep); }

void write_router(SectionWriter& out) {
  const Setting& setting = out.setting();
  const Count experts = setting.model->experts;
  const LayerRules::RouterLoss loss = setting.rules->router_loss;
  const Count tokens = setting.rules->replicated_routing ? setting.tokens : setting.own_tokens;
  const Linear gate{.labels = {"router", "router backward"},
                    .rows = tokens,
                    .in = setting.model->hidden,
                    .out = experts,
                    .quantizable = false};
  // Softmax, top-k and the map of choices; the loss adds as many launches again.
  const Count scores = tokens * experts * fp32_width;
  const Count launches = Count{setting.job->fused_kernels ? 4 : 10} * (loss != LayerRules::RouterLoss::none ? 2 : 1);
  linear_forward(out, gate);
  out.both({"route", {launches * scores, launches}, {launches * scores, launches}, 2 * scores});
  if (loss != LayerRules::RouterLoss::none) {
    const Count counts = experts * (loss == LayerRules::RouterLoss::per_sequence ? setting.job->micro_batch : 1);
    const auto count_tokens = [&](BlockBuilder& block) {
      block.all_reduce("tokens per expert", setting.groups->tp_cp.value_or(setting.groups->tp), DType::int64, counts);
    };
    // The loss is left out where no gradient is recorded, as in the first forward of full recomputation.
    if (out.recompute() == Recompute::full) {
      count_tokens(out.recomputation());
    } else {
      out.forward(count_tokens);
    }
  }
  linear_backward(out, gate);
  out.end_piece(Part::router);
}

/// Between the tokens' order and the experts'.
ElementwiseKernel permutation(const Setting& setting, Count tokens, Count rows) {
  const Count bytes = setting.model->hidden * setting.width;
  if (setting.job->fused_kernels) return {(tokens + rows) * bytes, 3};
  return {(tokens + 3 * rows) * bytes, 7};
}

/// Between the senders' order and the local experts'.
ElementwiseKernel regrouping(const Setting& setting, const Routing& routing) {
  const Layout& layout = setting.job->layout;
  if (local_experts(setting) == 1 || layout.ep * layout.etp == 1) return {0, 0};
  return {2 * routing.expert_rows() * setting.model->hidden * setting.width, 2};
}

/// The calls that move tokens, which dispatch and combine both make.
struct TokenCalls {
  Comm to_experts;
  Comm gather;
  Comm scatter;
  Comm from_experts;
};

TokenCalls token_calls(const Routing& routing, DType dtype, Count columns) {
  return {routing.to_experts(dtype, columns), routing.gather(dtype, columns), routing.scatter(dtype, columns),
          routing.from_experts(dtype, columns)};
}

void write_dispatch(SectionWriter& out, const Routing& routing, const TokenCalls& tokens) {
  const Setting& setting = out.setting();
  const TokenCalls probabilities = token_calls(routing, probability_dtype(setting), 1);
  out.forward([&](BlockBuilder& block) {
    const bool dropless = setting.rules->expert_capacity_factor <= 0;
    if (dropless) block.all_gather("tokens per expert", setting.groups->etp_ep, DType::int64, setting.model->experts);
    write_pass(block, "permute tokens", permutation(setting, setting.own_tokens, routing.sent_rows()));
    if (dropless) block.synchronize();  // The host needs the counts to size its buffers and launches.
    block.comm("dispatch tokens", tokens.to_experts);
    block.comm("dispatch probabilities", probabilities.to_experts);
    block.comm("gather tokens", tokens.gather);
    block.comm("gather probabilities", probabilities.gather);
    write_pass(block, "regroup tokens", regrouping(setting, routing));
  });
  BlockBuilder& block = out.backward();
  write_pass(block, "regroup tokens", regrouping(setting, routing));
  block.comm("gather probabilities gradient", probabilities.scatter);
  block.comm("gather tokens gradient", tokens.scatter);
  block.comm("dispatch probabilities gradient", probabilities.from_experts);
  block.comm("dispatch tokens gradient", tokens.from_experts);
  write_pass(block, "permute tokens", permutation(setting, setting.own_tokens, routing.sent_rows()));
  out.end_piece(Part::dispatch);
}

void write_expert_products(SectionWriter& out, Count all_rows) {
  const Setting& setting = out.setting();
  const Model& model = *setting.model;
  const Count matrices = local_experts(setting);
  const Count rows = ceil_div(all_rows, matrices);
  const Count columns = ceil_div(model.expert_ffn, setting.job->layout.etp);
  const auto product = [&](const LinearLabels& labels, Count in, Count width) {
    return Linear{.labels = labels,
                  .rows = rows,
                  .in = in,
                  .out = width,
                  .bias = model.mlp_bias,
                  .may_peak = true,
                  .matrices = matrices};
  };
  const Linear up = product({"experts up", "experts up backward"}, model.hidden, (model.gated_mlp ? 2 : 1) * columns);
  Elementwise activation = activation_work(setting, matrices * rows * columns);
  if (!setting.rules->grouped_experts) {
    activation.forward.launches *= matrices;
    activation.backward.launches *= matrices;
  }
  linear_forward(out, up);
  out.both(activation);
  linear_backward(out, up);
  out.end_piece(Part::experts_up);
  write_linear(out, Part::experts_down, product({"experts down", "experts down backward"}, columns, model.hidden));
}

void write_combine(SectionWriter& out, const Routing& routing, const TokenCalls& tokens) {
  const Setting& setting = out.setting();
  const Count in_flight = (routing.sent_rows() + routing.expert_rows()) * setting.model->hidden * setting.width;
  out.forward([&](BlockBuilder& block) {
    write_pass(block, "regroup tokens", regrouping(setting, routing));
    block.comm("scatter tokens", tokens.scatter);
    block.comm("combine tokens", tokens.from_experts);
    write_pass(block, "permute tokens", permutation(setting, setting.own_tokens, routing.sent_rows()));
  });
  out.forward_scratch(in_flight);
  out.backward_scratch(in_flight);
  out.both(residual_work(setting));
  BlockBuilder& block = out.backward();
  write_pass(block, "permute tokens", permutation(setting, setting.own_tokens, routing.sent_rows()));
  block.comm("combine tokens gradient", tokens.to_experts);
  block.comm("scatter tokens gradient", tokens.gather);
  write_pass(block, "regroup tokens", regrouping(setting, routing));
  out.end_piece(Part::combine);
}

void write_exchanged_experts(SectionWriter& out, const Routing& routing) {
  const Setting& setting = out.setting();
  const TokenCalls tokens = token_calls(routing, setting.dtype, setting.model->hidden);
  write_dispatch(out, routing, tokens);
  write_expert_products(out, routing.expert_rows());
  // The experts' shards sum their outputs in the probabilities' type.
  const TokenCalls sums = token_calls(routing, probability_dtype(setting), setting.model->hidden);
  write_combine(out, routing, {tokens.to_experts, sums.gather, sums.scatter, tokens.from_experts});
}

/// The calls carry every token once, whatever the routing. The outputs are summed in the probabilities' type.
void write_gathered_experts(SectionWriter& out, const Routing& routing) {
  const Setting& setting = out.setting();
  const GroupId group = setting.groups->etp_ep;
  const DType sum_dtype = probability_dtype(setting);
  const Count choices = setting.own_tokens * setting.model->experts;
  const Count states = setting.state_elems();
  const Count all_tokens = setting.own_tokens * setting.job->layout.etp * setting.job->layout.ep;
  const Count all_states = all_tokens * setting.model->hidden;
  const ElementwiseKernel permute = permutation(setting, all_tokens, routing.expert_rows());
  const Count row_bytes = routing.expert_rows() * setting.model->hidden * setting.width;
  const bool casts = sum_dtype != setting.dtype && all_states > states;
  const Count sum_bytes = casts ? all_states * bytes_of(sum_dtype) : 0;
  const ElementwiseKernel cast{all_states * setting.width + sum_bytes, casts ? 1 : 0};

  out.forward([&](BlockBuilder& block) {
    block.all_gather("gather routing map", group, DType::boolean, choices);
    block.all_gather("gather probabilities", group, sum_dtype, choices);
    block.all_gather("gather tokens", group, setting.dtype, states);
    block.synchronize();  // The host reads its experts' counts, with a capacity too.
    write_pass(block, "permute tokens", permute);
  });
  out.backward_scratch(row_bytes + all_states * setting.width);
  write_pass(out.backward(), "permute tokens", permute);
  out.backward().reduce_scatter("gather tokens gradient", group, setting.dtype, states);
  out.backward().reduce_scatter("gather probabilities gradient", group, sum_dtype, choices);
  out.end_piece(Part::dispatch);

  write_expert_products(out, routing.expert_rows());

  out.forward([&](BlockBuilder& block) {
    write_pass(block, "permute tokens", permute);
    write_pass(block, "cast", cast);
    block.reduce_scatter("scatter tokens", group, sum_dtype, states);
  });
  const Count in_flight = row_bytes + all_states * setting.width + sum_bytes;
  out.forward_scratch(in_flight);
  out.backward_scratch(in_flight);
  out.both(residual_work(setting));
  out.backward().all_gather("scatter tokens gradient", group, sum_dtype, states);
  write_pass(out.backward(), "cast", cast);
  write_pass(out.backward(), "permute tokens", permute);
  out.end_piece(Part::combine);
}

/// The ranks sum their outputs for each token, but their input gradients for each of a token's rows.
void write_replicated_experts(SectionWriter& out) {
  const Setting& setting = out.setting();
  const GroupId tp = setting.groups->tp;
  const Count states = setting.state_elems();
  const Count rows = setting.tokens * setting.model->top_k;
  const Count row_elems = rows * setting.model->hidden;
  const ElementwiseKernel permute = permutation(setting, setting.tokens, rows);

  out.forward([&](BlockBuilder& block) {
    if (setting.sequence_parallel) block.all_gather("gather tokens", tp, setting.dtype, states);
    write_pass(block, "permute tokens", permute);
  });
  out.backward().all_reduce("experts input gradient", tp, setting.dtype, row_elems);
  write_pass(out.backward(), "permute tokens", permute);
  out.end_piece(Part::dispatch);

  write_expert_products(out, rows);

  out.forward([&](BlockBuilder& block) {
    write_pass(block, "permute tokens", permute);
    if (!setting.sequence_parallel) block.all_reduce("experts output", tp, setting.dtype, states);
  });
  if (setting.sequence_parallel) {
    // Selective-op recomputation keeps the result of a reduce-scatter.
    out.first_forward().reduce_scatter("scatter tokens", tp, setting.dtype, states);
    if (out.again() != nullptr) out.keep(states * setting.width);
  }
  out.forward_scratch(2 * row_elems * setting.width);
  out.backward_scratch(2 * row_elems * setting.width);
  out.both(residual_work(setting));
  if (setting.sequence_parallel) out.backward().all_gather("scatter tokens gradient", tp, setting.dtype, states);
  write_pass(out.backward(), "permute tokens", permute);
  out.end_piece(Part::combine);
}

}  // namespace

void write_experts(SectionWriter& out) {
  const Setting& setting = out.setting();
  const Routing routing(out.workload(), setting);
  if (setting.model->shared_expert_ffn > 0) write_shared_expert(out);
  write_router(out);
  if (setting.rules->replicated_routing) {
    write_replicated_experts(out);
  } else if (setting.rules->gathers_tokens) {
    write_gathered_experts(out, routing);
  } else {
    write_exchanged_experts(out, routing);
  }
}

}  // namespace tutti::decoder
