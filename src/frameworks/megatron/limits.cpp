#include "frameworks/megatron/limits.hpp"

#include <fmt/core.h>

#include "base/numbers.hpp"
#include "frameworks/megatron/settings.hpp"
#include "frameworks/megatron/split.hpp"

namespace tutti::megatron {
namespace {

std::optional<Rejection> check_interleaving(const Job& job, const Settings& settings) {
  const Layout& layout = job.layout;
  if (layout.vpp == 1) return std::nullopt;
  if (layout.pp == 2 && !settings.overlap_p2p) {
    return Rejection{"batched interleaving needs three stages",
                     "without overlap_p2p_comm, an interleaved pipeline needs pp of 3 or more, and pp is 2"};
  }
  const Count count = job.microbatches();
  const Count group = settings.microbatch_group;
  if (group < layout.pp) {
    return Rejection{"the micro-batch group is smaller than pp",
                     fmt::format("microbatch_group_size_per_vp_stage {} must be at least pp {}", group, layout.pp)};
  }
  if (count < group || (count % group != 0 && count % group < layout.pp)) {
    return Rejection{
        "interleaving needs micro-batches in whole groups",
        fmt::format("an interleaved pipeline takes micro-batches in groups of {}, and each replica has {}; "
                    "a global batch of {} would do",
                    group, count, (count / group + 1) * group * layout.dp * job.micro_batch)};
  }
  return std::nullopt;
}

Rejection fixed_rule(std::string_view rule) { return {rule, fmt::format("under Megatron, {}", rule)}; }

std::optional<Rejection> check_features(const Job& job, const Settings& settings) {
  const Layout& layout = job.layout;
  const bool sequence_parallel = layout.sequence_parallel && layout.tp > 1;
  const bool distributed = layout.zero_stage == 1;
  const bool experts = job.model.experts > 0;
  if (settings.overlap_param_gather && !(distributed && settings.overlap_grad_reduce)) {
    return fixed_rule("overlap_param_gather needs overlap_grad_reduce and --zero-stage 1");
  }
  if (settings.layers.overlap_tp && !sequence_parallel) return fixed_rule("tp_comm_overlap needs sequence parallelism");
  if (settings.fp8_param_gather && !distributed) return fixed_rule("fp8_param_gather needs --zero-stage 1");
  if (settings.precision_aware_optimizer && !distributed) {
    return fixed_rule("use_precision_aware_optimizer needs --zero-stage 1");
  }
  if (!job.fused_kernels && (layout.cp > 1 || job.uses_fp8())) {
    return fixed_rule("context parallelism and FP8 need Transformer Engine (--kernels fused)");
  }
  if (experts && layout.tp > 1 && !sequence_parallel) return fixed_rule("experts with tp need sequence parallelism");
  if (experts && job.model.mlp_bias && layout.etp > 1) {
    return Rejection{"experts with biases cannot be split",
                     fmt::format("under Megatron, experts with biases need --etp 1, and etp is {}; Megatron's flags "
                                 "give biases unless they have --disable-bias-linear",
                                 layout.etp)};
  }
  if (experts && job.model.mlp_bias && job.model.shared_expert_ffn > 0) {
    return fixed_rule("a shared expert cannot have biases (--disable-bias-linear)");
  }
  if (experts && layout.pp > 1 && settings.rank_order == RankOrder::tp_cp_pp_dp &&
      layout.etp * layout.ep != layout.tp * layout.cp) {
    return fixed_rule("use_tp_pp_dp_mapping needs etp x ep to equal tp x cp");
  }
  return check_storage_dtype(job);
}

std::optional<Rejection> check_context(const Job& job, const Settings& settings) {
  const Layout& layout = job.layout;
  if (layout.cp == 1) return std::nullopt;
  const Count kv_heads = ceil_div(job.model.kv_heads, layout.tp);
  if (settings.layers.context_exchange == LayerRules::ContextExchange::all_to_all && kv_heads % layout.cp != 0) {
    return Rejection{"cp does not divide the key/value heads",
                     fmt::format("cp_comm_type a2a needs cp {} to divide each rank's {} key/value heads; {} would",
                                 layout.cp, kv_heads, nearest_divisors(kv_heads, layout.cp))};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Rejection> check(const Job& job) {
  const Settings settings = read_settings(job);
  if (auto rejection = check_features(job, settings)) return rejection;
  if (auto rejection = check_interleaving(job, settings)) return rejection;
  if (auto rejection = check_context(job, settings)) return rejection;
  return check_chunks(job);
}

}  // namespace tutti::megatron
