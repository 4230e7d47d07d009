#include "job/job.hpp"

#include <fmt/core.h>

#include <numeric>

#include "base/numbers.hpp"

namespace tutti {
namespace {

std::optional<Rejection> check_sequence(const Job& job) {
  const Layout& layout = job.layout;
  // Each rank takes an early and a late piece, to balance causal attention.
  const Count halves = layout.cp > 1 ? 2 : 1;
  const Count shards = layout.cp * (layout.sequence_parallel ? layout.tp : 1);
  const Count multiple = std::lcm(halves * layout.cp, shards);
  if (job.seq_len % multiple == 0) return std::nullopt;
  const Count above = round_up(job.seq_len, multiple);
  return Rejection{
      "the sequence does not divide among cp and tp",
      fmt::format("--seq-len {} must be a multiple of {} under --cp {}{}; nearest valid: --seq-len {}{}", job.seq_len,
                  multiple, layout.cp,
                  layout.sequence_parallel ? fmt::format(" and --tp {} --sequence-parallel", layout.tp) : "",
                  above > multiple ? fmt::format("{} or ", above - multiple) : "", above)};
}

std::optional<Rejection> check_batch(const Job& job) {
  const Count dp = job.layout.dp;
  const Count multiple = dp * job.micro_batch;
  if (job.global_batch % multiple == 0) return std::nullopt;
  const Count above = round_up(job.global_batch, multiple);
  std::string nearest = above > multiple ? fmt::format("{} or {}", above - multiple, above) : std::to_string(above);
  if (job.global_batch % dp == 0) {
    nearest += fmt::format(", or --micro-batch {}", nearest_divisors(job.global_batch / dp, job.micro_batch));
  }
  return Rejection{"dp x micro-batch does not divide the batch",
                   fmt::format("--global-batch {} is not a multiple of dp {} x --micro-batch {} = {}; nearest valid: "
                               "--global-batch {}",
                               job.global_batch, dp, job.micro_batch, multiple, nearest)};
}

std::optional<Rejection> check_shard_group(const Layout& layout) {
  const Count ranks = layout.dp * layout.cp;
  if (ranks % layout.shards() != 0) {
    return Rejection{"the shard group does not divide dp x cp",
                     fmt::format("--shard-group {} must divide dp x cp = {}; nearest valid: --shard-group {}",
                                 layout.shard_group, ranks, nearest_divisors(ranks, layout.shard_group))};
  }
  if (layout.zero_stage > 0 || layout.shard_replicas() == 1) return std::nullopt;
  return Rejection{"a shard group without sharding",
                   fmt::format("--shard-group {} needs --zero-stage 1 or above", layout.shard_group)};
}

std::optional<Rejection> check_schedule(const Layout& layout) {
  using enum ScheduleKind;
  const ScheduleKind kind = layout.schedule;
  if (kind == unnamed) return std::nullopt;
  const auto needs = [&](std::string_view what, Count given) {
    const std::string name = kind == listed ? "the file of --schedule" : fmt::format("--schedule {}", name_of(kind));
    return Rejection{"the schedule does not suit the pipeline", fmt::format("{} needs {}, not {}", name, what, given)};
  };
  if (const auto& table = layout.actions) {
    if (layout.pp != std::ssize(table->stages)) return needs(fmt::format("--pp {}", table->stages.size()), layout.pp);
    if (layout.vpp == table->chunks_on_stage()) return std::nullopt;
    return needs(fmt::format("--vpp {}", table->chunks_on_stage()), layout.vpp);
  }
  if (layout.pp == 1 && kind != one_f_one_b) return needs("--pp 2 or more", 1);
  if (kind == zbv || kind == dualpipev)
    return layout.vpp == 2 ? std::nullopt : std::optional(needs("--vpp 2", layout.vpp));
  const bool loops = kind == interleaved || kind == interleaved_zero_bubble;
  if (loops == (layout.vpp > 1)) return std::nullopt;
  return needs(loops ? "--vpp 2 or more" : "--vpp 1", layout.vpp);
}

std::optional<Rejection> check_microbatches(const Job& job) {
  const Layout& layout = job.layout;
  const auto needs = [&](std::string_view rule, Count count) {
    return Rejection{"the schedule needs other micro-batches",
                     fmt::format("{} {} micro-batches, and each replica has {}; nearest valid: --global-batch {}", rule,
                                 count, job.microbatches(), count * layout.dp * job.micro_batch)};
  };
  if (layout.actions && layout.actions->microbatches != job.microbatches())
    return needs("the file of --schedule lists", layout.actions->microbatches);
  if (layout.schedule == ScheduleKind::dualpipev && job.microbatches() < layout.chunks())
    return needs("--schedule dualpipev needs at least 2 x pp =", layout.chunks());
  return std::nullopt;
}

}  // namespace

std::optional<Rejection> check_layout(const Job& job) {
  if (auto fault = check_schedule(job.layout)) return fault;
  if (job.layout.vpp > 1 && job.layout.pp == 1) {
    return Rejection{"virtual stages need a pipeline",
                     fmt::format("--vpp {} needs --pp above 1; nearest valid: --vpp 1", job.layout.vpp)};
  }
  if (auto fault = check_shard_group(job.layout)) return fault;
  if (auto fault = check_sequence(job)) return fault;
  if (auto fault = check_batch(job)) return fault;
  return check_microbatches(job);
}

std::optional<Rejection> check_features(const Job& job) {
  const Layout& layout = job.layout;
  const bool quantized = job.finetuning.quantization != Quantization::none;
  if (job.fused_loss && layout.tp > 1)
    return Rejection{"the fused loss has no tp", "--fused-loss needs the whole vocabulary on a rank, and so --tp 1"};
  if (quantized && layout.tp > 1)
    return Rejection{"quantised weights have no tp", "4-bit weights are not split by tensor parallelism; use --tp 1"};
  if (quantized && job.uses_fp8())
    return Rejection{"quantised weights are not FP8",
                     "4-bit weights are unpacked to 16 bits; use --dtype bf16 or fp16"};
  if (layout.offload != Offload::none &&
      (job.optimizer == OptimizerKind::adam_8bit || job.optimizer == OptimizerKind::muon)) {
    return Rejection{"the optimizer does not run on the host",
                     fmt::format("--optimizer {} runs on the GPU, and cannot go with --offload {}",
                                 name_of(job.optimizer), name_of(layout.offload))};
  }
  return std::nullopt;
}

// Every byte count that a framework derives is below a micro-batch's widest tensor, for all layers and all
// micro-batches in flight, times a small factor.
std::optional<Rejection> check_sizes(const Job& job, double widest_row) {
  constexpr double most_elems = 0x1p56;
  constexpr Count most_pipeline_passes = Count{1} << 24;
  const Model& model = job.model;
  const auto real = [](Count count) { return static_cast<double>(count); };
  const double sequences = job.layout.pp > 1 ? real(job.global_batch / job.layout.dp) : real(job.micro_batch);
  if (sequences * real(job.seq_len) * widest_row * real(model.layers()) > most_elems ||
      real(job.global_batch) * real(job.seq_len) > most_elems) {
    return Rejection{
        "a size overflows",
        fmt::format("the job's sizes overflow 64 bits with --seq-len {}, --micro-batch {} and --global-batch {} "
                    "on {} layers up to {:.0f} wide",
                    job.seq_len, job.micro_batch, job.global_batch, model.layers(), widest_row)};
  }
  if (job.layout.pp > 1 && job.microbatches() > most_pipeline_passes / job.layout.chunks()) {
    return Rejection{
        "too many micro-batches to simulate",
        fmt::format("--global-batch {} gives {} micro-batches for {} chunks of layers; tutti simulates at most {}",
                    job.global_batch, job.microbatches(), job.layout.chunks(),
                    most_pipeline_passes / job.layout.chunks())};
  }
  return std::nullopt;
}

std::optional<Rejection> check_storage_dtype(const Job& job) {
  if (job.storage_dtype == job.dtype()) return std::nullopt;
  return Rejection{"weights are stored in the type computed in",
                   fmt::format("{} stores weights as {}, the type it computes in, and not as --storage-dtype {}; an "
                               "fp32 master copy counts as optimizer state",
                               job.framework, name_of(job.dtype()), name_of(job.storage_dtype))};
}

}  // namespace tutti
