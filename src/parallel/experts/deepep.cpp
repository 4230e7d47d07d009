#include "parallel/experts/deepep.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/numbers.hpp"
#include "base/units.hpp"
#include "cluster/token_cost.hpp"
#include "parallel/experts/routing.hpp"

// As DeepEP's legacy Buffer and its hybrid-ep branch, called as Megatron Core 0.20 calls them. The gradient of a
// dispatch is a combine, and that of a combine a dispatch. Selective-op recomputation keeps the result of both.

namespace tutti {
namespace {

using Library = TokenRouting::Library;

class DeepEpDispatcher final : public ExpertDispatcher {
 public:
  DeepEpDispatcher(const DeepEpOptions& options, const RoutingOptions& routing)
      : options_(options), routing_(routing) {}

  Count dispatch(LayerWriter& out, const op::RoutedTokens& tokens) const override {
    const Exchange exchange = exchange_of(out, tokens);
    const GroupId group = out.groups().etp_ep;
    const Count choices = out.batch().own_tokens * tokens.experts;
    out.use_dispatcher_buffer(buffer_bytes(out, tokens));
    BlockBuilder& block = out.first_forward();
    if (is_hybrid()) block.all_gather("gather routing map", group, DType::boolean, choices);
    block.compute("lay out tokens", ElementwiseKernel{choices * (is_hybrid() ? ranks_of(out) : fp32_width), 3});
    if (!is_hybrid()) block.all_gather("tokens per expert", group, DType::int32, tokens.experts);
    if (routing_.capacity_factor <= 0) block.synchronize();  // The host sizes the buffer that it receives into.
    to_experts(out, block, "dispatch tokens", exchange);
    if (BlockBuilder* again = out.again()) {
      out.keep(exchange.outward.bytes());
      write_kernel(*again, "permute tokens", exchange.permute);
    }
    from_experts(out, out.backward(), "dispatch tokens gradient", exchange);
    return exchange.expert_rows;
  }

  void combine(LayerWriter& out, const op::RoutedTokens& tokens) const override {
    const Exchange exchange = exchange_of(out, tokens);
    from_experts(out, out.first_forward(), "combine tokens", exchange);
    if (out.again() != nullptr) out.keep(out.batch().own_tokens * tokens.width * out.batch().width);
    out.forward_scratch(exchange.unpermute.bytes);
    out.backward_scratch(exchange.unpermute.bytes);
    to_experts(out, out.backward(), "combine tokens gradient", exchange);
  }

 private:
  struct Exchange {
    Comm outward;
    Comm back;
    Count expert_rows = 0;
    ElementwiseKernel cast;
    ElementwiseKernel permute;  ///< From the copies that arrive to the rows of the rank's experts.
    ElementwiseKernel unpermute;
  };

  bool is_hybrid() const { return options_.library == Library::hybridep; }
  static Count ranks_of(const LayerWriter& out) { return out.job().layout.etp * out.job().layout.ep; }

  static void to_experts(LayerWriter& out, BlockBuilder& block, std::string_view label, const Exchange& exchange) {
    write_kernel(block, "cast", exchange.cast);
    out.write_expert_traffic(block, {{label, exchange.outward}});
    write_kernel(block, "permute tokens", exchange.permute);
  }

  static void from_experts(LayerWriter& out, BlockBuilder& block, std::string_view label, const Exchange& exchange) {
    write_kernel(block, "permute tokens", exchange.unpermute);
    out.write_expert_traffic(block, {{label, exchange.back}});
  }

  /// A token has `elems` of `dtype`.
  Comm call_of(LayerWriter& out, const op::RoutedTokens& tokens, bool combine, DType dtype, Count elems) const {
    const auto narrow = [](Count count) { return static_cast<std::uint32_t>(count); };
    const TokenRouting routing{.library = options_.library,
                               .combine = combine,
                               .multiprocessors = static_cast<std::uint16_t>(options_.multiprocessors),
                               .token_bytes = narrow(elems * bytes_of(dtype)),
                               .experts = narrow(tokens.experts),
                               .top_k = narrow(tokens.copies),
                               .groups = narrow(tokens.groups),
                               .top_groups = narrow(tokens.top_groups)};
    // Routing counts a row for each of a token's experts, and those on one rank share a copy. Padding does not travel.
    const Routing rows(out, tokens, {.imbalance = routing_.imbalance, .seed = routing_.seed});
    const auto columns = static_cast<Count>(std::ceil(
        static_cast<double>(elems) * routing.places_reached(ranks_of(out)) / static_cast<double>(tokens.copies)));
    Comm call = combine ? rows.from_experts(dtype, columns) : rows.to_experts(dtype, columns);
    if (out.job().layout.etp > 1) {
      call.splits = no_splits;
      call.in_elems = call.out_elems = round_up(std::max(call.in_elems, call.out_elems), ranks_of(out));
    }
    call.group = out.groups().etp_ep;
    call.routing = routing;
    return call;
  }

  Exchange exchange_of(LayerWriter& out, const op::RoutedTokens& tokens) const {
    constexpr Count fp8_block = 128;  // Elements with one fp32 scale.
    const RankBatch& batch = out.batch();
    const Count wide_bytes = tokens.width * batch.width;
    const Count sent_bytes = options_.fp8 ? tokens.width + fp32_width * ceil_div(tokens.width, fp8_block) : wide_bytes;
    Exchange exchange{.back = call_of(out, tokens, true, batch.dtype, tokens.width),
                      .expert_rows = Routing(out, tokens, routing_).expert_rows()};
    exchange.outward = options_.fp8 ? call_of(out, tokens, false, DType::fp8, sent_bytes)
                                    : call_of(out, tokens, false, batch.dtype, tokens.width);
    exchange.cast = {batch.own_tokens * (wide_bytes + sent_bytes), options_.fp8 ? 1 : 0};
    // HybridEP has a kernel of its own. After DeepEP, the framework makes a map of the choices and permutes by that.
    const bool fused = tokens.fused || is_hybrid();
    const Count rows = exchange.expert_rows * (fused ? 1 : 3);
    const Count launches = is_hybrid() ? 1 : fused ? 4 : 12;
    exchange.permute = {exchange.outward.bytes() + rows * sent_bytes, launches};
    exchange.unpermute = {exchange.back.bytes() + rows * wide_bytes, fused ? 1 : 4};
    return exchange;
  }

  /// HybridEP has room for all tokens of the group. DeepEP has queues for each pair of multiprocessors: one for each
  /// rank of the node, and two for each node. A place in them holds a token with up to 2 KiB of choices and scales.
  Count buffer_bytes(const LayerWriter& out, const op::RoutedTokens& tokens) const {
    const Count ranks = ranks_of(out);
    const Count token_bytes = tokens.width * out.batch().width;
    if (is_hybrid()) return ranks * out.batch().own_tokens * token_bytes;
    const Count places = ranks <= 8 ? ranks * 256 : Count{8} * 288 + ranks / 8 * 2 * 128;
    return (options_.multiprocessors > 0 ? options_.multiprocessors : 20) / 2 * places * (token_bytes + 2048);
  }

  DeepEpOptions options_;
  RoutingOptions routing_;
};

}  // namespace

std::optional<DeepEpOptions> deepep_options(const Job& job) {
  if (job.dispatcher != DispatcherKind::deepep && job.dispatcher != DispatcherKind::hybridep) return std::nullopt;
  return DeepEpOptions{job.dispatcher == DispatcherKind::deepep ? Library::deepep : Library::hybridep, job.uses_fp8()};
}

std::shared_ptr<const ExpertDispatcher> deepep_dispatcher(const DeepEpOptions& options, const RoutingOptions& routing) {
  return std::make_shared<DeepEpDispatcher>(options, routing);
}

std::optional<Rejection> check_dispatcher(const Job& job) {
  static const std::vector<Count> deepep_sizes{2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 144, 160};
  if (!deepep_options(job) || !job.model.has_experts()) return std::nullopt;
  const std::string_view name = name_of(job.dispatcher);
  const Count ranks = job.layout.etp * job.layout.ep;
  if (job.dtype() != DType::bf16) {
    return Rejection{"the dispatcher needs bf16", fmt::format("--dispatcher {} sums tokens as bf16, and --dtype is {}",
                                                              name, name_of(job.precision))};
  }
  if (ranks == 1) {
    return Rejection{"the dispatcher needs expert parallelism",
                     fmt::format("--dispatcher {} needs --ep or --etp above 1", name)};
  }
  if (job.dispatcher == DispatcherKind::hybridep || std::ranges::count(deepep_sizes, ranks) > 0) return std::nullopt;
  return Rejection{"DeepEP has no kernels for the group",
                   fmt::format("--dispatcher deepep has no kernels for etp x ep = {}; it has them for {}", ranks,
                               join_counts(deepep_sizes, ", "))};
}

std::optional<Rejection> check_dispatcher(const Job& job, const Cluster& cluster) {
  const std::optional<DeepEpOptions> options = deepep_options(job);
  if (!options || !job.model.has_experts()) return std::nullopt;
  const Count ranks = job.layout.etp * job.layout.ep;
  const std::string_view lacked = lacked_for(options->library, cluster, ranks > cluster.nvlink_domain);
  if (lacked.empty()) return std::nullopt;
  return Rejection{"the cluster cannot run the dispatcher",
                   fmt::format("--dispatcher {} among {} ranks needs {}, which cluster {} lacks",
                               name_of(job.dispatcher), ranks, lacked, cluster.name)};
}

}  // namespace tutti
