#include <fmt/core.h>

#include "base/numbers.hpp"
#include "frameworks/common/plain_pytorch.hpp"
#include "frameworks/torchtitan/settings.hpp"
#include "parallel/experts/deepep.hpp"

namespace tutti::torchtitan {
namespace {

Rejection fixed_rule(std::string_view rule) { return {rule, fmt::format("under torchtitan, {}", rule)}; }

std::optional<Rejection> check_batch(const Job& job) {
  const Layout& layout = job.layout;
  const Count replica = job.global_batch / layout.dp;
  const Count local = stated_settings(job).local_batch_size.value_or(layout.pp > 1 ? replica : job.micro_batch);
  if (layout.pp == 1 && local != job.micro_batch) {
    return Rejection{
        "local_batch_size is not the micro-batch",
        fmt::format("without a pipeline, training.local_batch_size {} is the micro-batch; give --micro-batch {}", local,
                    local)};
  }
  if (local % job.micro_batch != 0 || replica % local != 0) {
    return Rejection{"local_batch_size does not suit the batch",
                     fmt::format("training.local_batch_size {} must be a multiple of --micro-batch {}, and divide a "
                                 "replica's {} sequences",
                                 local, job.micro_batch, replica)};
  }
  const Count count = round_microbatches(job);
  const auto needs = [&](std::string_view rule, Count valid) {
    return Rejection{
        "the schedule needs other micro-batches",
        fmt::format("under torchtitan, {} {}, and a round has {} micro-batches for pp {}; nearest valid: {}, "
                    "as with --global-batch {}",
                    name_of(layout.named_schedule()), rule, count, layout.pp, valid,
                    valid * job.micro_batch * layout.dp)};
  };
  using enum ScheduleKind;
  const ScheduleKind kind = layout.named_schedule();
  if (kind == one_f_one_b && count < layout.pp) return needs("needs a micro-batch for each stage", layout.pp);
  if (kind == dualpipev && count < layout.chunks()) return needs("needs one for each chunk", layout.chunks());
  if (kind == listed && count != job.microbatches())
    return fixed_rule("a file of actions lists one round of the pipeline");
  if ((kind == interleaved || kind == interleaved_zero_bubble) && count % std::max<Count>(count / layout.pp, 1) != 0)
    return needs("needs them in equal groups of at least pp", round_up(count, layout.pp));
  return std::nullopt;
}

std::optional<Rejection> check_pipeline(const Job& job) {
  const StatedSettings& set = stated_settings(job);
  const Layout& layout = job.layout;
  if (job.ep_overlap && (layout.schedule != ScheduleKind::dualpipev || layout.ep == 1))
    return fixed_rule("--ep-overlap needs --schedule dualpipev and ep");
  if (layout.pp == 1) return std::nullopt;
  if (job.model.tied_embeddings) return fixed_rule("a model with tied embeddings has no pipeline");
  const Count ends = set.first_stage_less_layers + set.last_stage_less_layers;
  const Count least = std::max({Count{1}, set.first_stage_less_layers, set.last_stage_less_layers});
  if (!layout.stage_layers.empty() || (job.model.layers() + ends) / layout.chunks() >= least) return std::nullopt;
  return Rejection{
      "a stage would be empty",
      fmt::format("{} layers, and {} for the embedding and the head, are too few for pp x vpp = {} chunks of "
                  "at least {}",
                  job.model.layers(), ends, layout.chunks(), least)};
}

std::optional<Rejection> check_experts(const Job& job, const FsdpOptions& fsdp) {
  const Layout& layout = job.layout;
  const StatedSettings& set = stated_settings(job);
  if (!job.model.has_experts()) return std::nullopt;
  if (layout.etp != (layout.ep > 1 ? 1 : layout.tp)) return fixed_rule("etp is 1 with ep, and otherwise tp");
  if (layout.tp > 1 && !layout.sequence_parallel)
    return fixed_rule("experts with tp are modelled with sequence parallelism only");
  if (set.force_load_balance && set.moe_imbalance > 0)
    return fixed_rule("debug.moe_force_load_balance leaves no moe_imbalance");
  if (deepep_options(job) && layout.ep == 1) return fixed_rule("--dispatcher deepep and hybridep need --ep above 1");
  if (auto rejection = check_dispatcher(job)) return rejection;
  if (job.cuda_graphs && layout.ep > 1)
    return fixed_rule("--cuda-graphs does not go with ep, whose sizes the host reads");
  if (fsdp.shards * layout.tp % layout.ep == 0) return std::nullopt;
  return Rejection{
      "ep does not divide the shards",
      fmt::format("under torchtitan, --ep {} must divide the {} shards x tp {}; nearest valid: --ep {}", layout.ep,
                  fsdp.shards, layout.tp, nearest_divisors(fsdp.shards * layout.tp, layout.ep))};
}

}  // namespace

std::optional<Rejection> check(const Job& job) {
  const StatedSettings& set = stated_settings(job);
  const Layout& layout = job.layout;
  const FsdpOptions fsdp = fsdp_options(job);
  if (auto rejection = check_mesh({fsdp.replicas, fsdp.shards}, layout)) return rejection;
  if (job.dtype() == DType::fp16 || job.storage_dtype == DType::fp16) return fixed_rule("there is no fp16");
  if (!job.overlap) return fixed_rule("FSDP's traffic always runs beside compute");
  if (set.reshard != Reshard::by_default && (set.reshard == Reshard::always) != fsdp.reshard_layers)
    return fixed_rule("fsdp_reshard_after_forward=always is --zero-stage 3, and never is 2");
  if (set.float8_all_gather && job.precision != Precision::fp8)
    return fixed_rule("enable_fsdp_float8_all_gather needs --dtype fp8");
  if (set.checkpointed_period > 1 && job.recompute != Recompute::full)
    return fixed_rule("a number for selective_ac_option needs --recompute full");
  if (set.compiled && (set.compiled == Compiled::model) != job.fused_kernels)
    return fixed_rule("compile.components=model is --kernels fused, and loss is basic");
  if (set.quantizes_experts && !quantizes(job)) return fixed_rule("quantize.grouped_mm needs a narrow --dtype");
  if (set.async_tensor_parallel && layout.tp > 1 && !layout.sequence_parallel)
    return fixed_rule("enable_async_tensor_parallel needs sequence parallelism");
  if (set.async_tensor_parallel && layout.tp > 1 && !job.fused_kernels)
    return fixed_rule("enable_async_tensor_parallel needs the compiler (--kernels fused)");
  if (const Count tokens = job.seq_len / layout.cp; set.chunked_loss && tokens % set.loss_chunks != 0) {
    return Rejection{
        "the loss's chunks do not divide the sequence",
        fmt::format("loss.num_chunks {} must divide a rank's {} tokens of a sequence; nearest valid: --set "
                    "loss.num_chunks={}",
                    set.loss_chunks, tokens, nearest_divisors(tokens, set.loss_chunks))};
  }
  if (auto rejection = check_experts(job, fsdp)) return rejection;
  if (auto rejection = check_pipeline(job)) return rejection;
  return check_batch(job);
}

}  // namespace tutti::torchtitan
