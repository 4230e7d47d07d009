#include "parallel/experts/engine_dispatchers.hpp"

#include <numeric>

#include "lowering/layer_writer.hpp"

namespace tutti {
namespace {

class GatheringDispatcher final : public ExpertDispatcher {
 public:
  Count dispatch(LayerWriter& out, const op::RoutedTokens& tokens) const override {
    const GroupId group = out.groups().ep;
    const Count own = mean_share(out);
    BlockBuilder& block = out.first_forward();
    block.all_gather("dispatch tokens", group, out.batch().dtype, own * tokens.width);
    block.all_gather("dispatch weights", group, DType::fp32, own * tokens.copies);
    block.all_gather("dispatch expert ids", group, DType::int32, own * tokens.copies);
    return own * tokens.copies;
  }

  void combine(LayerWriter& out, const op::RoutedTokens& tokens) const override {
    out.first_forward().reduce_scatter("combine tokens", out.groups().ep, out.batch().dtype,
                                       mean_share(out) * tokens.width);
  }

 private:
  static Count mean_share(const LayerWriter& out) {
    const StepBatch& step = *out.options().step;
    return ceil_div(step.replica_tokens(), out.batch().tokens < step.tokens() ? out.batch().tp : 1);
  }
};

class ServingDeepEpDispatcher final : public ExpertDispatcher {
 public:
  explicit ServingDeepEpDispatcher(const DeepEpOptions& options) : for_prompts_(deepep_dispatcher(options)) {}

  Count dispatch(LayerWriter& out, const op::RoutedTokens& tokens) const override {
    constexpr Count fp8_block = 128;  // Elements with one fp32 scale.
    if (has_prompts(out)) {
      evenly(out, tokens, [&] { for_prompts_->dispatch(out, tokens); });
    } else {
      const Count scales = out.job().uses_fp8() ? fp32_width * ceil_div(tokens.width, fp8_block) : 0;
      send_copies(out, "dispatch tokens", out.job().matmul_dtype(), tokens.copies * (tokens.width + scales));
    }
    return out.batch().tokens * tokens.copies;
  }

  void combine(LayerWriter& out, const op::RoutedTokens& tokens) const override {
    if (has_prompts(out)) return evenly(out, tokens, [&] { for_prompts_->combine(out, tokens); });
    send_copies(out, "combine tokens", out.batch().dtype, tokens.copies * tokens.width);
  }

 private:
  static bool has_prompts(const LayerWriter& out) { return out.options().step->prompts > 0; }

  /// With the few more tokens that give every rank as many copies.
  static void evenly(LayerWriter& out, const op::RoutedTokens& tokens, const auto& write) {
    const Count own = out.batch().tokens;
    const Count ep = out.job().layout.ep;
    out.set_tokens(round_up(own, ep / std::gcd(ep, tokens.copies)));
    write();
    out.set_tokens(own);
  }

  static void send_copies(LayerWriter& out, std::string_view label, DType dtype, Count token_elems) {
    out.first_forward().all_to_all(label, out.groups().ep, dtype,
                                   round_up(out.batch().tokens * token_elems, out.job().layout.ep));
  }

  std::shared_ptr<const ExpertDispatcher> for_prompts_;
};

}  // namespace

std::shared_ptr<const ExpertDispatcher> gathering_dispatcher() { return std::make_shared<GatheringDispatcher>(); }

std::shared_ptr<const ExpertDispatcher> serving_deepep_dispatcher(const DeepEpOptions& options) {
  return std::make_shared<ServingDeepEpDispatcher>(options);
}

}  // namespace tutti
