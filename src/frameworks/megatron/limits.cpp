#include "frameworks/megatron/limits.hpp"

#include <fmt/core.h>

#include "frameworks/megatron/settings.hpp"
#include "frameworks/megatron/split.hpp"

namespace tutti::megatron {
namespace {

std::optional<Rejection> check_interleaving(const Job& job, const Settings& settings) {
  const Layout& layout = job.layout;
  if (layout.named_schedule() != ScheduleKind::interleaved) return std::nullopt;
  if (layout.pp == 2 && !settings.p2p.overlaps) {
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

std::optional<Rejection> check_own_features(const Job& job, const Settings& settings) {
  const Layout& layout = job.layout;
  const bool sequence_parallel = layout.sequence_parallel && layout.tp > 1;
  const bool distributed = layout.zero_stage == 1;
  const bool experts = job.model.has_experts();
  if (settings.buffers.overlap_param_gather && !(distributed && settings.buffers.overlap_grad_reduce)) {
    return fixed_rule("overlap_param_gather needs overlap_grad_reduce and --zero-stage 1");
  }
  if (settings.linears.overlap_tp && !sequence_parallel)
    return fixed_rule("tp_comm_overlap needs sequence parallelism");
  if (settings.buffers.fp8_param_gather && !distributed) return fixed_rule("fp8_param_gather needs --zero-stage 1");
  if (layout.offload != Offload::none && !distributed) return fixed_rule("--offload optimizer needs --zero-stage 1");
  if (settings.buffers.precision_aware_optimizer && !distributed) {
    return fixed_rule("use_precision_aware_optimizer needs --zero-stage 1");
  }
  if (settings.buffers.precision_aware_optimizer && job.optimizer != OptimizerKind::adam)
    return fixed_rule("use_precision_aware_optimizer and --offload need --optimizer adam");
  const Count instances = settings.optimizer_instances;
  if (instances > 1 && !distributed) return fixed_rule("num_distributed_optimizer_instances needs --zero-stage 1");
  if (layout.shard_group > 0 && instances != layout.shard_replicas())
    return fixed_rule("num_distributed_optimizer_instances must be the number of shard groups");
  if (layout.dp % instances != 0 || (experts && layout.expert_dp() % instances != 0))
    return fixed_rule("the number of shard groups must divide dp, and the replicas of each expert");
  if (!job.fused_kernels && (layout.cp > 1 || job.uses_fp8())) {
    return fixed_rule("context parallelism and FP8 need Transformer Engine (--kernels fused)");
  }
  if (experts && layout.tp > 1 && !sequence_parallel) return fixed_rule("experts with tp need sequence parallelism");
  bool biases = false;
  bool shared_biases = false;
  job.model.for_each<ExpertsBlock>([&](const ExpertsBlock& block) {
    biases = biases || block.bias;
    shared_biases = shared_biases || (block.bias && block.shared_expert_ffn > 0);
  });
  if (biases && layout.etp > 1) {
    return Rejection{"experts with biases cannot be split",
                     fmt::format("under Megatron, experts with biases need --etp 1, and etp is {}; Megatron's flags "
                                 "give biases unless they have --disable-bias-linear",
                                 layout.etp)};
  }
  if (shared_biases) {
    return fixed_rule("a shared expert cannot have biases (--disable-bias-linear)");
  }
  if (experts && layout.pp > 1 && settings.rank_order == RankOrder::tp_cp_pp_dp &&
      layout.etp * layout.ep != layout.tp * layout.cp) {
    return fixed_rule("use_tp_pp_dp_mapping needs etp x ep to equal tp x cp");
  }
  return check_storage_dtype(job);
}

std::optional<Rejection> check_blocks(const Job& job, const Settings& settings) {
  const op::ContextExchange exchange = settings.modules.context_exchange;
  if (job.layout.cp > 1 && required_exchange(job.model).value_or(exchange) != exchange) {
    return fixed_rule("attention sinks need cp_comm_type a2a, and sparse attention all_gather");
  }
  if (job.model.find<CompressedAttentionBlock>() != nullptr) {
    if (job.recompute == Recompute::selective) return fixed_rule("compressed attention has no --recompute selective");
    if (job.layout.cp > 1 && job.micro_batch > 1)
      return fixed_rule("compressed attention with cp needs --micro-batch 1");
  }
  if (job.model.mtp.depth > 0 && job.recompute == Recompute::full && !settings.recompute_by_block &&
      settings.recompute_layers > 1) {
    return fixed_rule("multi-token prediction needs recompute_num_layers 1, or recompute_method block");
  }
  return std::nullopt;
}

}  // namespace

std::optional<Rejection> check(const Job& job) {
  const Settings settings = settings_of(job);
  if (auto rejection = check_own_features(job, settings)) return rejection;
  if (auto rejection = check_interleaving(job, settings)) return rejection;
  if (auto rejection = check_blocks(job, settings)) return rejection;
  return check_chunks(job);
}

}  // namespace tutti::megatron
