#include "job/job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/numbers.hpp"

namespace tutti {
namespace {

// `degree` must divide `whole`, which is the model's `what`.
std::optional<Rejection> check_divides(std::string_view reason, std::string_view flag, Count degree, Count whole,
                                       std::string_view what) {
  if (whole % degree == 0) return std::nullopt;
  return Rejection{reason, fmt::format("{} {} does not divide the {} {}; nearest valid: {} {}", flag, degree, whole,
                                       what, flag, nearest_divisors(whole, degree))};
}

struct UnsplitWidth {
  std::string_view reason;
  Count whole = 0;
  std::string_view what;
};

/// The first of the model's widths that `tp` cannot split.
std::optional<UnsplitWidth> unsplit_width(const Model& model, Count tp, bool shares_kv_heads) {
  if (model.heads % tp != 0) return UnsplitWidth{"tp does not divide the heads", model.heads, "heads"};
  if (model.kv_heads % tp != 0) {
    if (!shares_kv_heads || tp % model.kv_heads != 0)
      return UnsplitWidth{"tp does not divide the key/value heads", model.kv_heads, "key/value heads"};
    if (const Count rows = (model.heads + 2 * model.kv_heads) * model.head_dim; rows % tp != 0)
      return UnsplitWidth{"tp does not divide the qkv projection", rows, "outputs for queries, keys and values"};
  }
  const bool has_dense_mlp = model.experts == 0 || model.dense_layers > 0 || model.expert_period > 1;
  for (const Count columns : {has_dense_mlp ? model.ffn : 0, model.shared_expert_ffn}) {
    if (columns % tp != 0) return UnsplitWidth{"tp does not divide the MLP", columns, "columns of the MLP"};
  }
  return std::nullopt;
}

std::optional<Rejection> check_tensor_parallelism(const Job& job, bool shares_kv_heads) {
  const Count tp = job.layout.tp;
  const std::optional<UnsplitWidth> fault = unsplit_width(job.model, tp, shares_kv_heads);
  if (!fault) return std::nullopt;
  std::vector<Count> valid = divisors(job.model.heads);
  std::erase_if(valid, [&](Count degree) { return unsplit_width(job.model, degree, shares_kv_heads).has_value(); });
  const auto above = std::ranges::upper_bound(valid, tp);  // 1 is valid, so one lies below.
  return Rejection{fault->reason,
                   fmt::format("--tp {} does not divide the {} {}; nearest valid: --tp {}{}", tp, fault->whole,
                               fault->what, *(above - 1), above == valid.end() ? "" : fmt::format(" or {}", *above))};
}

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

std::optional<Rejection> check_experts(const Job& job) {
  const Layout& layout = job.layout;
  const Model& model = job.model;
  if (model.experts == 0) {
    if (layout.ep == 1) return std::nullopt;
    return Rejection{"ep needs experts",
                     fmt::format("--ep {} needs a model with experts; nearest valid: --ep 1", layout.ep)};
  }
  const Count stage_gpus = layout.dp * layout.tp * layout.cp;
  if (auto fault = check_divides("etp does not divide an expert", "--etp", layout.etp, model.expert_ffn,
                                 "columns of an expert")) {
    return fault;
  }
  if (auto fault =
          check_divides("etp x ep does not divide a stage", "--etp", layout.etp, stage_gpus, "GPUs of a stage")) {
    return fault;
  }
  const Count room = stage_gpus / layout.etp;
  if (model.experts % layout.ep == 0 && room % layout.ep == 0) return std::nullopt;
  const std::string nearest = nearest_divisors(std::gcd(model.experts, room), layout.ep);
  if (model.experts % layout.ep != 0) {
    return Rejection{"ep does not divide the experts",
                     fmt::format("--ep {} does not divide the {} experts; nearest valid: --ep {}", layout.ep,
                                 model.experts, nearest)};
  }
  return Rejection{"etp x ep does not divide a stage",
                   fmt::format("--ep {} x etp {} does not divide the {} GPUs of a stage; nearest valid: --ep {}",
                               layout.ep, layout.etp, stage_gpus, nearest)};
}

// Every byte count that a framework derives is below a micro-batch's widest tensor, for all layers and all
// micro-batches in flight, times a small factor.
std::optional<Rejection> check_sizes(const Job& job) {
  constexpr double most_elems = 0x1p56;
  constexpr Count most_pipeline_passes = Count{1} << 24;
  const Model& model = job.model;
  const auto real = [](Count count) { return static_cast<double>(count); };
  const double widest =
      std::max({real(model.vocab), 4 * real(model.hidden), 2 * real(model.ffn),
                real(model.heads) * real(std::max(model.head_dim, job.flash_attention ? 0 : job.seq_len)),
                2 * real(model.top_k) * real(model.expert_ffn + model.hidden), real(job.seq_len)});
  const double sequences = job.layout.pp > 1 ? real(job.global_batch / job.layout.dp) : real(job.micro_batch);
  if (sequences * real(job.seq_len) * widest * real(model.layers) > most_elems ||
      real(job.global_batch) * real(job.seq_len) > most_elems) {
    return Rejection{
        "a size overflows",
        fmt::format("the job's sizes overflow 64 bits with --seq-len {}, --micro-batch {} and --global-batch {} "
                    "on {} layers up to {:.0f} wide",
                    job.seq_len, job.micro_batch, job.global_batch, model.layers, widest)};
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

std::string chunk_name(const Layout& layout, Count chunk) {
  if (layout.vpp == 1) return fmt::format("stage {}", chunk);
  return fmt::format("chunk {} of stage {}", chunk / layout.pp, chunk % layout.pp);
}

}  // namespace

std::optional<Rejection> check_layout(const Job& job, bool shares_kv_heads) {
  if (job.layout.vpp > 1 && job.layout.pp == 1) {
    return Rejection{"virtual stages need a pipeline",
                     fmt::format("--vpp {} needs --pp above 1; nearest valid: --vpp 1", job.layout.vpp)};
  }
  if (auto fault = check_tensor_parallelism(job, shares_kv_heads)) return fault;
  for (const auto check : {check_sequence, check_batch, check_experts, check_sizes}) {
    if (auto fault = check(job)) return fault;
  }
  return std::nullopt;
}

std::optional<Rejection> check_split(const Job& job) {
  const Layout& layout = job.layout;
  const Count layers = job.model.layers;
  const std::vector<Count>& split = layout.stage_layers;
  if (split.empty()) {
    const Count slots = layers + 2;
    if (layout.chunks() <= slots) return std::nullopt;
    const std::string nearest =
        layout.pp <= slots ? fmt::format("--vpp {}", slots / layout.pp) : fmt::format("--pp {} or less", slots);
    return Rejection{
        "a stage would be empty",
        fmt::format("a stage would be empty: --pp {} x --vpp {} makes {} chunks, but {} layers, the embedding and "
                    "the loss fill only {}; nearest valid: {}",
                    layout.pp, layout.vpp, layout.chunks(), layers, slots, nearest)};
  }
  const Count listed = std::accumulate(split.begin(), split.end(), Count{0});
  if (std::ssize(split) != layout.chunks() || listed != layers) {
    return Rejection{
        "the given split does not suit the pipeline",
        fmt::format("--stage-layers lists {} layers in {} chunks, but the model has {} and --pp {} x --vpp {} makes {}",
                    listed, split.size(), layers, layout.pp, layout.vpp, layout.chunks())};
  }
  for (Count chunk = 1; chunk + 1 < layout.chunks(); ++chunk) {
    if (split[chunk] > 0) continue;
    return Rejection{
        "a stage would be empty",
        fmt::format("--stage-layers leaves {} empty; only the first and the last, which hold the embedding and "
                    "the loss, may have 0 layers",
                    chunk_name(layout, chunk))};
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

std::vector<Count> even_split(Count layers, Count chunks) {
  if (layers % chunks == 0) return std::vector<Count>(chunks, layers / chunks);
  const Count slots = layers + 2;
  std::vector<Count> split(chunks, slots / chunks);
  // Spare layers go to late inner chunks, which hold the fewest micro-batches, and to the first before the last, whose
  // head costs more than the embedding.
  for (Count spare = 0; spare < slots % chunks; ++spare) ++split[chunks - 2 - spare];
  --split.front();
  --split.back();
  return split;
}

}  // namespace tutti
