#include "plan/search_space.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "base/numbers.hpp"
#include "base/units.hpp"
#include "frameworks/common/finetuning.hpp"
#include "frameworks/framework.hpp"
#include "parallel/experts/deepep.hpp"
#include "predict/cluster_warnings.hpp"
#include "predict/predict.hpp"

namespace tutti {
namespace {

constexpr Count default_most_vpp = 16;
constexpr Count default_most_micro_batch = 16;
constexpr Count least_tokens_per_cp_rank = 1024;
constexpr Count most_batch_targets = 64;

std::vector<Count> divisors_up_to(Count whole, Count most) {
  std::vector<Count> found = divisors(whole);
  std::erase_if(found, [&](Count divisor) { return divisor > most; });
  return found;
}

/// The greatest number that divides each layer's experts; 0 without any.
Count common_experts(const Model& model) {
  Count experts = 0;
  model.for_each<ExpertsBlock>([&](const ExpertsBlock& block) { experts = std::gcd(experts, block.experts); });
  return experts;
}

bool suits(ScheduleKind schedule, Count vpp) {
  using enum ScheduleKind;
  if (schedule == unnamed || schedule == listed) return true;
  if (schedule == zbv || schedule == dualpipev) return vpp == 2;
  return (schedule == interleaved || schedule == interleaved_zero_bubble) == (vpp > 1);
}

/// Whether the framework's jobs with --kernels basic have flash attention by default.
bool has_flash_when_basic(const Framework& framework) {
  Options options{{"kernels", "basic"}};
  Warnings unheard;
  if (framework.normalize != nullptr) framework.normalize(options, unheard);
  return options.toggle("flash_attention").value_or(true);
}

/// The whole quantised model must leave the same reserve and margin on a GPU as a step's tensors.
std::optional<Rejection> check_loading(const Job& job, Cluster cluster, Count gpus, double memory_margin) {
  cluster.device.memory_gib *= 1 - memory_margin;
  const Count bytes = quantised_model_bytes(job);
  if (fits_in_memory(CostModel(cluster, job.framework, gpus), bytes)) return std::nullopt;
  return Rejection{
      "the quantised model does not load",
      fmt::format("under ZeRO-3, each GPU first loads the whole quantised model, and has no room for its {}",
                  human_bytes(static_cast<double>(bytes)))};
}

}  // namespace

// The nested loops over one framework's choices, in two parts: those that change a layer's cost, and the rest.
class SearchSpace::Walk {
 public:
  Walk(const SearchSpace& space, const Draft& draft, Job& job, const Visitor& visit)
      : space_(space), held_(draft.held), draft_(draft.job), visit_(visit), job_(job) {}

  void over_layers() {
    const Layout& given = draft_.layout;
    Layout& layout = job_.layout;
    const Count gpus = space_.gpus();
    const Count most_cp = most(limits_.cp, job_.seq_len / least_tokens_per_cp_rank);
    for (const Count tp :
         degrees(held_.tp.has_value(), given.tp, can_.tp, gpus, most(limits_.tp, space_.cluster_.nvlink_domain))) {
      if (gpus % tp != 0) continue;
      layout.tp = tp;
      for (const Count cp : degrees(held_.cp.has_value(), given.cp, can_.cp, gpus / tp, most_cp)) {
        layout.cp = cp;
        if (gpus / tp % cp != 0) continue;
        for (const bool sequence_parallel : sequence_parallel_choices()) {
          layout.sequence_parallel = sequence_parallel;
          over_experts();
        }
      }
    }
  }

  void over_pipelines() {
    const Count most_pp = most(limits_.pp, job_.model.layers() + 2);
    const bool holds_pp = held_.pp || draft_.layout.schedule == ScheduleKind::listed;
    for (const Count pp :
         degrees(holds_pp, draft_.layout.pp, can_.pp, space_.gpus() / job_.layout.tp / job_.layout.cp, most_pp))
      over_pipeline(pp);
  }

 private:
  static Count most(const Given<Count>& limit, Count otherwise) {
    return limit.value_or(std::max<Count>(otherwise, 1));
  }

  static std::vector<Count> degrees(bool held, Count given, bool able, Count whole, Count largest) {
    if (held) return {given};
    return able ? divisors_up_to(whole, largest) : std::vector<Count>{1};
  }

  std::vector<bool> sequence_parallel_choices() const {
    if (job_.layout.tp == 1) return {false};
    if (held_.sequence_parallel) return {*held_.sequence_parallel};
    return can_.sequence_parallel ? std::vector<bool>{true, false} : std::vector<bool>{false};
  }

  void over_experts() {
    Layout& layout = job_.layout;
    std::vector<Count> etps{experts_ > 0 && held_.etp ? draft_.layout.etp : layout.tp};
    if (experts_ > 0 && can_.ep && !held_.etp && layout.tp > 1) etps.push_back(1);
    const Count most_ep = most(limits_.ep, space_.gpus());
    for (const Count ep : degrees(held_.ep.has_value(), draft_.layout.ep, can_.ep && experts_ > 0, experts_, most_ep)) {
      for (const Count etp : etps) {
        layout.ep = ep;
        layout.etp = etp;
        for (const Count micro_batch : micro_batches()) {
          job_.micro_batch = micro_batch;
          for (const Recompute recompute : held_.recompute ? std::vector{draft_.recompute} : can_.recomputes) {
            job_.recompute = recompute;
            check_interrupt();
            // Only adapters' layers depend on the ZeRO stage.
            for (const int zero_stage : std::span(zero_stages_).first(has_adapters_ ? zero_stages_.size() : 1)) {
              layout.zero_stage = zero_stage;
              visit_(job_);
            }
          }
        }
      }
    }
  }

  std::vector<Count> micro_batches() const {
    if (held_.micro_batch) return {draft_.micro_batch};
    const Count largest = most(limits_.micro_batch, default_most_micro_batch);
    if (space_.batch_targets_.empty()) return divisors_up_to(draft_.global_batch, largest);
    std::vector<Count> powers;
    for (Count size = 1; size <= std::min(largest, space_.batch_targets_.back()); size *= 2) powers.push_back(size);
    return powers;
  }

  // Those that give every chunk the same layers, counting the embedding and the loss as one each or not; and two.
  // The others would fill the list with near copies of these.
  std::vector<Count> virtual_stages(Count pp) const {
    if (held_.vpp || draft_.layout.schedule == ScheduleKind::listed) return {draft_.layout.vpp};
    if (!draft_.layout.stage_layers.empty()) return {std::max<Count>(1, std::ssize(draft_.layout.stage_layers) / pp)};
    const Count layers = job_.model.layers();
    std::vector<Count> found{1};
    for (Count vpp = 2; can_.vpp && pp > 1 && vpp <= most_vpp_ && pp * vpp <= layers + 2; ++vpp) {
      if (vpp == 2 || layers % (pp * vpp) == 0 || (layers + 2) % (pp * vpp) == 0) found.push_back(vpp);
    }
    return found;
  }

  // Each target is rounded down to whole micro-batches on every replica.
  std::vector<Count> global_batches() const {
    if (space_.batch_targets_.empty()) return {draft_.global_batch};
    const Count multiple = job_.layout.dp * job_.micro_batch;
    std::vector<Count> found;
    for (const Count target : space_.batch_targets_) {
      const Count batch = std::max(target / multiple * multiple, round_up(space_.least_batch_, multiple));
      if (batch <= space_.batch_targets_.back() && (found.empty() || found.back() != batch)) found.push_back(batch);
    }
    return found.empty() ? std::vector<Count>{space_.batch_targets_.back()} : found;
  }

  void over_pipeline(Count pp) {
    Layout& layout = job_.layout;
    const Count replica_gpus = layout.tp * layout.cp * pp;
    if (space_.gpus() % replica_gpus != 0) return;
    layout.pp = pp;
    layout.dp = space_.gpus() / replica_gpus;
    if (held_.dp ? layout.dp != *held_.dp : layout.dp > most_dp_) return;
    for (const Count batch : global_batches()) {
      job_.global_batch = batch;
      if (held_.micro_batches ? job_.microbatches() != *held_.micro_batches : job_.microbatches() > most_microbatches_)
        continue;
      for (const Count vpp : virtual_stages(pp)) {
        layout.vpp = vpp;
        over_schedules();
      }
    }
  }

  // An unnamed schedule stands for 1F1B and interleaving.
  void over_schedules() {
    Layout& layout = job_.layout;
    layout.schedule = draft_.layout.schedule;
    if (held_.vpp || suits(layout.schedule, layout.vpp)) over_sharding();
    if (held_.schedule || layout.pp == 1 || refines(job_, "schedule")) return;
    for (const ScheduleKind kind : can_.schedules) {
      using enum ScheduleKind;
      if (kind == one_f_one_b || kind == interleaved || kind == listed || !suits(kind, layout.vpp)) continue;
      if (!limits_.fork_schedules && std::ranges::count(can_.fork_schedules, kind) > 0) continue;
      layout.schedule = kind;
      over_sharding();
    }
  }

  // Beside all replicas together, those of a node.
  std::vector<Count> shard_groups() const {
    const Layout& layout = job_.layout;
    const Count in_node = space_.cluster_.gpus_per_node / layout.tp;
    const bool may_vary =
        space_.options_.is_finetune() && !held_.shard_group && can_.shard_group && layout.zero_stage > 0;
    if (!may_vary || in_node < 2 || in_node >= layout.dp * layout.cp) return {draft_.layout.shard_group};
    return {0, in_node};
  }

  void over_sharding() {
    Layout& layout = job_.layout;
    const bool nothing_to_shard = layout.dp * layout.cp == 1 && (experts_ == 0 || layout.expert_dp() <= 1);
    for (const int zero_stage : zero_stages_) {
      if (has_adapters_ && zero_stage != layout.zero_stage) continue;
      layout.zero_stage = zero_stage;
      for (const Offload offload : offloads_) {
        if (nothing_to_shard && offload == Offload::none && zero_stage != zero_stages_.front()) continue;
        layout.offload = offload;
        for (const Count shard_group : shard_groups()) {
          layout.shard_group = shard_group;
          layout.stage_layers = draft_.layout.stage_layers;
          visit_(job_);
        }
      }
    }
  }

  const SearchSpace& space_;
  const JobOptions& held_;
  const SearchLimits& limits_ = space_.options_.limits;
  const Job& draft_;
  const Abilities& can_ = framework_named(draft_.framework).abilities;
  const Visitor& visit_;
  Job& job_;
  Count experts_ = common_experts(job_.model);
  bool has_adapters_ = job_.finetuning.has_adapters();
  Count most_dp_ = most(limits_.dp, space_.gpus());
  Count most_vpp_ = most(limits_.vpp, default_most_vpp);
  Count most_microbatches_ = most(limits_.micro_batches, std::numeric_limits<Count>::max());
  std::vector<int> zero_stages_ = held_.zero_stage ? std::vector{draft_.layout.zero_stage} : can_.zero_stages;
  std::vector<Offload> offloads_ =
      held_.offload || !space_.options_.is_finetune() ? std::vector{draft_.layout.offload} : can_.offloads;
};

SearchSpace::SearchSpace(const SearchOptions& options, const Model& model, const Cluster& cluster, Warnings& warnings)
    : options_(options), cluster_(cluster) {
  require_room_for(cluster, gpus());
  for (const Framework* framework : all_frameworks()) {
    if (!options.any_framework && framework->name != options.job.framework) continue;
    if (options.program) {
      for (const JobOptions& held : options.program->jobs_under(options.job, framework->name))
        add_draft(held, model, warnings);
      continue;
    }
    JobOptions held = options.job;
    if (options.any_framework) {
      choose_framework(held, *framework);
      if (!held.fused_kernels && !options.states_flash_attention)
        held.flash_attention = has_flash_when_basic(*framework);
    }
    add_draft(held, model, warnings);
  }
  if (options.limits.batch_tokens) list_batch_targets();
}

void SearchSpace::add_draft(const JobOptions& held, const Model& model, Warnings& warnings) {
  JobOptions stated = held;
  const Count least_stage = framework_named(held.framework).defaults.least_overlapped_stage;
  if (!stated.overlap) stated.overlap.emplace(stated.zero_stage.value_or(least_stage) >= least_stage);
  stated.dp.reset();
  stated.micro_batches.reset();
  drafts_.push_back({held, draft_job(stated, model, warnings)});
  Job sharded = drafts_.back().job;
  sharded.layout.zero_stage = 3;
  if (loads_whole_model(sharded))
    cannot_load_ = check_loading(sharded, cluster_, gpus(), limits().headroom.memory_margin);

  constexpr std::string_view setting = "moe_imbalance";
  const Framework& framework = framework_named(held.framework);
  const double imbalance = limits().headroom.routing_imbalance;
  if (imbalance == 0 || !model.has_experts() || held.settings.has(setting) ||
      find_spec(framework.settings, setting) == nullptr)
    return;
  stated.settings.set(setting, fmt::format("{}", imbalance));
  choose_framework(stated, framework);
  drafts_.back().imbalanced_settings = std::move(stated.parsed_settings);
}

void SearchSpace::list_batch_targets() {
  const Given<std::vector<Count>>& given = options_.limits.batch_tokens;
  const std::vector<Count>& range = *given;
  const Count seq_len = options_.job.seq_len;
  const Count step = range.size() == 3 ? range[2] : std::max<Count>(1, range[1] - range[0]);
  const Count steps = (range[1] - range[0]) / step;
  if (steps >= most_batch_targets)
    given.reject(fmt::format("gives more than {} sizes; take a larger step", most_batch_targets));
  least_batch_ = (range[0] - 1) / seq_len + 1;
  if (least_batch_ > range[1] / seq_len)
    given.reject(fmt::format("holds no whole number of sequences of {} tokens", seq_len));
  for (Count i = 0; i <= steps; ++i) batch_targets_.push_back((range[0] + i * step) / seq_len);
  batch_targets_.push_back(range[1] / seq_len);
}

void SearchSpace::for_each_layers(std::size_t draft, const Visitor& visit) const {
  Job job = drafts_[draft].job;
  Walk(*this, drafts_[draft], job, visit).over_layers();
}

void SearchSpace::for_each_pipeline(std::size_t draft, Job& job, const Visitor& visit) const {
  Walk(*this, drafts_[draft], job, visit).over_pipelines();
}

// A fine-tuning program's file has no place for overlap, beyond what its choices hold.
std::vector<bool> SearchSpace::overlaps(std::size_t draft) const {
  const auto& [held, job, imbalanced] = drafts_[draft];
  if (held.overlap || options_.program || framework_named(job.framework).abilities.always_overlaps)
    return {job.overlap};
  return {true, false};
}

std::vector<SearchSpace::Dispatch> SearchSpace::dispatches(std::size_t draft, const Layout& layout,
                                                           bool overlap) const {
  const auto& [held, job, imbalanced] = drafts_[draft];
  const Abilities& can = framework_named(job.framework).abilities;
  std::vector<DispatcherKind> kinds{job.dispatcher};
  Count top_k = 0;
  job.model.for_each<ExpertsBlock>([&](const ExpertsBlock& block) { top_k = std::max(top_k, block.top_k); });
  for (const DispatcherKind kind : can.dispatchers) {
    // The unnamed one is the all-to-all. Among more ranks than a token has experts, an all-gather moves more than that.
    const bool wanted = kind == DispatcherKind::allgather ? layout.ep <= top_k : kind != DispatcherKind::alltoall;
    if (wanted && !held.dispatcher && top_k > 0 && layout.ep > 1) kinds.push_back(kind);
  }
  // Overlap loses in plain 1F1B, where --ep-overlap cannot run.
  const bool may_hide = can.ep_overlap && !held.ep_overlap && layout.ep > 1 && (overlap || held.overlap);
  std::vector<Dispatch> all;
  for (const DispatcherKind kind : kinds) {
    all.push_back({kind, job.ep_overlap});
    if (may_hide) all.push_back({kind, true});
  }
  return all;
}

std::optional<Rejection> SearchSpace::check(const Job& job) const {
  if (cannot_load_ && loads_whole_model(job)) return cannot_load_;
  if (auto rejection = check_precision(job, cluster_.device)) return rejection;
  if (auto rejection = check_dispatcher(job, cluster_)) return rejection;
  return options_.program ? options_.program->check(job) : std::nullopt;
}

Headroom SearchSpace::headroom() const {
  Headroom kept = limits().headroom;
  if (std::ranges::none_of(drafts_, [](const Draft& each) { return each.imbalanced_settings.has_value(); }))
    kept.routing_imbalance = 0;
  return kept;
}

std::optional<Job> SearchSpace::with_imbalance(std::size_t draft, const Job& job) const {
  if (job.layout.ep == 1 || !drafts_[draft].imbalanced_settings.has_value()) return std::nullopt;
  Job imbalanced = job;
  imbalanced.parsed_settings = drafts_[draft].imbalanced_settings;
  return imbalanced;
}

}  // namespace tutti
