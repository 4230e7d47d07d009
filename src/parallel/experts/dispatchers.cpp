#include "parallel/experts/dispatchers.hpp"

#include "parallel/experts/routing.hpp"

// The routing probabilities travel with the tokens. Backward mirrors forward.

namespace tutti {
namespace {

/// Between the order of `count` tokens and that of the `rows` which experts take.
ElementwiseKernel permutation(const LayerWriter& out, const op::RoutedTokens& tokens, Count count, Count rows) {
  const Count bytes = tokens.width * out.batch().width;
  if (tokens.fused) return {(count + rows) * bytes, 3};
  return {(count + 3 * rows) * bytes, 7};
}

class AllToAllDispatcher final : public ExpertDispatcher {
 public:
  explicit AllToAllDispatcher(const RoutingOptions& options) : options_(options) {}

  Count dispatch(LayerWriter& out, const op::RoutedTokens& tokens) const override {
    const Routing routing(out, tokens, options_);
    const Calls states = calls_of(routing, out.batch().dtype, out.batch().dtype, tokens.width);
    const Calls probabilities = calls_of(routing, probability_dtype(out), probability_dtype(out), 1);
    const ElementwiseKernel permute = permutation(out, tokens, out.batch().own_tokens, routing.sent_rows());
    const ElementwiseKernel regroup = regrouping(out, tokens, routing);
    out.forward([&](BlockBuilder& block) {
      const bool dropless = options_.capacity_factor <= 0;
      if (dropless) block.all_gather("tokens per expert", out.groups().etp_ep, DType::int64, tokens.experts);
      write_kernel(block, "permute tokens", permute);
      if (dropless) block.synchronize();  // The host needs the counts to size its buffers and launches.
      out.write_expert_traffic(
          block, {{"dispatch tokens", states.to_experts}, {"dispatch probabilities", probabilities.to_experts}});
      block.comm("gather tokens", states.gather);
      block.comm("gather probabilities", probabilities.gather);
      write_kernel(block, "regroup tokens", regroup);
    });
    BlockBuilder& block = out.backward();
    write_kernel(block, "regroup tokens", regroup);
    block.comm("gather probabilities gradient", probabilities.scatter);
    block.comm("gather tokens gradient", states.scatter);
    out.write_expert_traffic(block, {{"dispatch probabilities gradient", probabilities.from_experts},
                                     {"dispatch tokens gradient", states.from_experts}});
    write_kernel(block, "permute tokens", permute);
    return routing.expert_rows();
  }

  void combine(LayerWriter& out, const op::RoutedTokens& tokens) const override {
    const Routing routing(out, tokens, options_);
    // The experts' shards sum their outputs in the probabilities' type.
    const Calls states = calls_of(routing, out.batch().dtype, probability_dtype(out), tokens.width);
    const ElementwiseKernel permute = permutation(out, tokens, out.batch().own_tokens, routing.sent_rows());
    const ElementwiseKernel regroup = regrouping(out, tokens, routing);
    out.forward([&](BlockBuilder& block) {
      write_kernel(block, "regroup tokens", regroup);
      block.comm("scatter tokens", states.scatter);
      out.write_expert_traffic(block, {{"combine tokens", states.from_experts}});
      write_kernel(block, "permute tokens", permute);
    });
    const Count in_flight = (routing.sent_rows() + routing.expert_rows()) * tokens.width * out.batch().width;
    out.forward_scratch(in_flight);
    out.backward_scratch(in_flight);
    BlockBuilder& block = out.backward();
    write_kernel(block, "permute tokens", permute);
    out.write_expert_traffic(block, {{"combine tokens gradient", states.to_experts}});
    block.comm("scatter tokens gradient", states.gather);
    write_kernel(block, "regroup tokens", regroup);
  }

 private:
  struct Calls {
    Comm to_experts;
    Comm from_experts;
    Comm gather;
    Comm scatter;
  };

  static Calls calls_of(const Routing& routing, DType over_ep, DType over_etp, Count columns) {
    return {routing.to_experts(over_ep, columns), routing.from_experts(over_ep, columns),
            routing.gather(over_etp, columns), routing.scatter(over_etp, columns)};
  }

  /// Between the senders' order and the local experts'.
  static ElementwiseKernel regrouping(const LayerWriter& out, const op::RoutedTokens& tokens, const Routing& routing) {
    const Layout& layout = out.job().layout;
    if (tokens.experts <= layout.ep || layout.ep * layout.etp == 1) return {0, 0};
    return {2 * routing.expert_rows() * tokens.width * out.batch().width, 2};
  }

  DType probability_dtype(const LayerWriter& out) const {
    return options_.probability_dtype.value_or(out.batch().dtype);
  }

  RoutingOptions options_;
};

/// Selective-op recomputation keeps the result of an all-to-all.
class TokenDispatcher final : public ExpertDispatcher {
 public:
  explicit TokenDispatcher(const RoutingOptions& options) : options_(options) {}

  Count dispatch(LayerWriter& out, const op::RoutedTokens& tokens) const override {
    const Routing routing(out, tokens, options_);
    const Sizes sizes(out, tokens, routing);
    out.forward([&](BlockBuilder& block) { write_kernel(block, "permute tokens", sizes.permute); });
    if (out.job().layout.ep > 1) {
      BlockBuilder& block = out.first_forward();
      block.all_to_all("tokens per expert", out.groups().ep, DType::int64, tokens.experts);
      block.synchronize();  // The host needs the counts to size its buffers.
      out.write_expert_traffic(block, {{"dispatch tokens", routing.to_experts(out.batch().dtype, tokens.width)}});
      out.keep(out.again() != nullptr ? routing.expert_rows() * sizes.row_bytes : 0);
    }
    out.forward([&](BlockBuilder& block) { write_kernel(block, "regroup tokens", sizes.regroup); });
    write_kernel(out.backward(), "regroup tokens", sizes.regroup);
    out.write_expert_traffic(out.backward(),
                             {{"dispatch tokens gradient", routing.from_experts(out.batch().dtype, tokens.width)}});
    write_kernel(out.backward(), "permute tokens", sizes.permute);
    return routing.expert_rows();
  }

  void combine(LayerWriter& out, const op::RoutedTokens& tokens) const override {
    const Routing routing(out, tokens, options_);
    const Sizes sizes(out, tokens, routing);
    out.forward([&](BlockBuilder& block) { write_kernel(block, "regroup tokens", sizes.regroup); });
    out.write_expert_traffic(out.first_forward(),
                             {{"combine tokens", routing.from_experts(out.batch().dtype, tokens.width)}});
    out.keep(out.again() != nullptr && out.job().layout.ep > 1 ? routing.sent_rows() * sizes.row_bytes : 0);
    out.forward([&](BlockBuilder& block) { write_kernel(block, "permute tokens", sizes.permute); });
    const Count in_flight = (routing.sent_rows() + routing.expert_rows()) * sizes.row_bytes;
    out.forward_scratch(in_flight);
    out.backward_scratch(in_flight);
    write_kernel(out.backward(), "permute tokens", sizes.permute);
    out.write_expert_traffic(out.backward(),
                             {{"combine tokens gradient", routing.to_experts(out.batch().dtype, tokens.width)}});
    write_kernel(out.backward(), "regroup tokens", sizes.regroup);
  }

 private:
  struct Sizes {
    Sizes(const LayerWriter& out, const op::RoutedTokens& tokens, const Routing& routing)
        : row_bytes(tokens.width * out.batch().width),
          permute(permutation(out, tokens, out.batch().own_tokens * out.batch().etp,
                              routing.sent_rows() * out.batch().etp)),
          regroup{2 * routing.expert_rows() * row_bytes, out.job().layout.ep > 1 ? 2 : 0} {}

    Count row_bytes;
    ElementwiseKernel permute;
    ElementwiseKernel regroup;  ///< Between the senders' order and the local experts'.
  };

  RoutingOptions options_;
};

/// The calls carry every token once, whatever the routing. The outputs are summed in the probabilities' type.
class AllGatherDispatcher final : public ExpertDispatcher {
 public:
  explicit AllGatherDispatcher(const RoutingOptions& options) : options_(options) {}

  Count dispatch(LayerWriter& out, const op::RoutedTokens& tokens) const override {
    const Sizes sizes = sizes_of(out, tokens);
    const GroupId group = out.groups().etp_ep;
    const Count choices = out.batch().own_tokens * tokens.experts;
    out.forward([&](BlockBuilder& block) {
      block.all_gather("gather routing map", group, DType::boolean, choices);
      block.all_gather("gather probabilities", group, sizes.sum_dtype, choices);
      block.all_gather("gather tokens", group, out.batch().dtype, sizes.own_elems);
      block.synchronize();  // The host reads its experts' counts, with a capacity too.
      write_kernel(block, "permute tokens", sizes.permute);
    });
    if (sizes.all_elems > sizes.own_elems) out.use_gather_buffer(sizes.all_elems * out.batch().width);
    out.backward_scratch(sizes.permuted_bytes);
    write_kernel(out.backward(), "permute tokens", sizes.permute);
    out.backward().reduce_scatter("gather tokens gradient", group, out.batch().dtype, sizes.own_elems);
    out.backward().reduce_scatter("gather probabilities gradient", group, sizes.sum_dtype, choices);
    return sizes.rows;
  }

  void combine(LayerWriter& out, const op::RoutedTokens& tokens) const override {
    const Sizes sizes = sizes_of(out, tokens);
    const GroupId group = out.groups().etp_ep;
    const bool casts = sizes.sum_dtype != out.batch().dtype && sizes.all_elems > sizes.own_elems;
    const Count sum_bytes = casts ? sizes.all_elems * bytes_of(sizes.sum_dtype) : 0;
    const ElementwiseKernel cast{sizes.all_elems * out.batch().width + sum_bytes, casts ? 1 : 0};
    out.forward([&](BlockBuilder& block) {
      write_kernel(block, "permute tokens", sizes.permute);
      write_kernel(block, "cast", cast);
      block.reduce_scatter("scatter tokens", group, sizes.sum_dtype, sizes.own_elems);
    });
    out.forward_scratch(sizes.permuted_bytes + sum_bytes);
    out.backward_scratch(sizes.permuted_bytes + sum_bytes);
    out.backward().all_gather("scatter tokens gradient", group, sizes.sum_dtype, sizes.own_elems);
    write_kernel(out.backward(), "cast", cast);
    write_kernel(out.backward(), "permute tokens", sizes.permute);
  }

 private:
  struct Sizes {
    DType sum_dtype;
    Count own_elems;
    Count all_elems;
    Count rows;
    Count permuted_bytes;  ///< Of a permutation's input and output.
    ElementwiseKernel permute;
  };

  Sizes sizes_of(LayerWriter& out, const op::RoutedTokens& tokens) const {
    const RankBatch& batch = out.batch();
    const Count all_tokens = batch.own_tokens * out.job().layout.etp * out.job().layout.ep;
    const Count rows = Routing(out, tokens, options_).expert_rows();
    return {.sum_dtype = options_.probability_dtype.value_or(batch.dtype),
            .own_elems = batch.own_tokens * tokens.width,
            .all_elems = all_tokens * tokens.width,
            .rows = rows,
            .permuted_bytes = (rows + all_tokens) * tokens.width * batch.width,
            .permute = permutation(out, tokens, all_tokens, rows)};
  }

  RoutingOptions options_;
};

/// The ranks sum their outputs for each token, but their input gradients for each of a token's rows.
class ReplicatedDispatcher final : public ExpertDispatcher {
 public:
  Count dispatch(LayerWriter& out, const op::RoutedTokens& tokens) const override {
    const RankBatch& batch = out.batch();
    const GroupId tp = out.groups().tp;
    const Count rows = batch.tokens * tokens.copies;
    const ElementwiseKernel permute = permutation(out, tokens, batch.tokens, rows);
    out.forward([&](BlockBuilder& block) {
      if (batch.sequence_parallel) block.all_gather("gather tokens", tp, batch.dtype, batch.own_tokens * tokens.width);
      write_kernel(block, "permute tokens", permute);
    });
    out.backward().all_reduce("experts input gradient", tp, batch.dtype, rows * tokens.width);
    write_kernel(out.backward(), "permute tokens", permute);
    return rows;
  }

  void combine(LayerWriter& out, const op::RoutedTokens& tokens) const override {
    const RankBatch& batch = out.batch();
    const GroupId tp = out.groups().tp;
    const Count elems = batch.own_tokens * tokens.width;
    const Count rows = batch.tokens * tokens.copies;
    const ElementwiseKernel permute = permutation(out, tokens, batch.tokens, rows);
    out.forward([&](BlockBuilder& block) {
      write_kernel(block, "permute tokens", permute);
      if (!batch.sequence_parallel) block.all_reduce("experts output", tp, batch.dtype, elems);
    });
    if (batch.sequence_parallel) {
      // Selective-op recomputation keeps the result of a reduce-scatter.
      out.first_forward().reduce_scatter("scatter tokens", tp, batch.dtype, elems);
      if (out.again() != nullptr) out.keep(elems * batch.width);
    }
    out.forward_scratch(2 * rows * tokens.width * batch.width);
    out.backward_scratch(2 * rows * tokens.width * batch.width);
    if (batch.sequence_parallel) out.backward().all_gather("scatter tokens gradient", tp, batch.dtype, elems);
    write_kernel(out.backward(), "permute tokens", permute);
  }
};

}  // namespace

std::shared_ptr<const ExpertDispatcher> all_to_all_dispatcher(const RoutingOptions& options) {
  return std::make_shared<AllToAllDispatcher>(options);
}

std::shared_ptr<const ExpertDispatcher> token_dispatcher(const RoutingOptions& options) {
  return std::make_shared<TokenDispatcher>(options);
}

std::shared_ptr<const ExpertDispatcher> all_gather_dispatcher(const RoutingOptions& options) {
  return std::make_shared<AllGatherDispatcher>(options);
}

std::shared_ptr<const ExpertDispatcher> replicated_dispatcher() { return std::make_shared<ReplicatedDispatcher>(); }

}  // namespace tutti
