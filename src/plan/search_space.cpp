#include "plan/search_space.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "frameworks/framework.hpp"

namespace tutti {
namespace {

constexpr Count default_most_vpp = 16;
constexpr Count default_most_micro_batch = 16;
constexpr Count least_tokens_per_cp_rank = 1024;
constexpr Count most_batch_targets = 64;

constexpr OptionSpec search_specs[] = {
    {"batch_tokens", "LEAST,MOST[,STEP]",
     "Search over batch sizes in tokens, such as 4M,8M,1M, instead of --global-batch"},
    {"max_dp", "N", "Largest dp"},
    {"max_tp", "N", "Largest tp (default: the NVLink domain)"},
    {"max_pp", "N", "Largest pp"},
    {"max_vpp", "N", "Largest vpp (default 16)"},
    {"max_cp", "N", "Largest cp (default: what leaves a rank 1,024 tokens of a sequence)"},
    {"max_ep", "N", "Largest ep"},
    {"max_micro_batch", "N", "Largest micro-batch (default 16)"},
    {"max_micro_batches", "N", "Most micro-batches of a replica in a step"},
};

constexpr std::string_view searched_names[] = {"dp",           "tp",          "pp",
                                               "vpp",          "cp",          "ep",
                                               "etp",          "micro_batch", "micro_batches",
                                               "recompute",    "zero_stage",  "sequence_parallel",
                                               "stage_layers", "overlap"};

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

}  // namespace

std::span<const OptionSpec> search_option_specs() { return search_specs; }
std::span<const std::string_view> searched_option_names() { return searched_names; }
bool is_searched_option(std::string_view name) { return std::ranges::count(searched_names, name) > 0; }

// The nested loops over one framework's choices, outermost those that change a layer's cost.
class SearchSpace::Walk {
 public:
  Walk(const SearchSpace& space, const Draft& draft, const std::function<void(Job&, bool)>& visit)
      : space_(space),
        draft_(draft),
        can_(framework_named(draft.job.framework).abilities),
        visit_(visit),
        job_(draft.job) {}

  void over_layers() {
    const Layout& given = draft_.job.layout;
    Layout& layout = job_.layout;
    const Count gpus = space_.gpus_;
    for (const Count tp : degrees("tp", given.tp, can_.tp, gpus, space_.nvlink_domain_)) {
      if (gpus % tp != 0) continue;
      layout.tp = tp;
      for (const Count cp : degrees("cp", given.cp, can_.cp, gpus / tp, job_.seq_len / least_tokens_per_cp_rank)) {
        layout.cp = cp;
        if (gpus / tp % cp != 0) continue;
        for (const bool sequence_parallel : sequence_parallel_choices()) {
          layout.sequence_parallel = sequence_parallel;
          over_experts();
        }
      }
    }
  }

 private:
  bool holds(std::string_view name) const { return draft_.held.has(name); }

  Count most(std::string_view name, Count otherwise) const {
    return space_.limits_.count("max_" + std::string(name)).value_or(std::max<Count>(otherwise, 1));
  }

  std::vector<Count> degrees(std::string_view name, Count given, bool able, Count whole, Count default_most) const {
    if (holds(name)) return {given};
    return able ? divisors_up_to(whole, most(name, default_most)) : std::vector<Count>{1};
  }

  std::vector<bool> sequence_parallel_choices() const {
    if (job_.layout.tp == 1) return {false};
    if (holds("sequence_parallel")) return {*draft_.held.toggle("sequence_parallel")};
    return can_.sequence_parallel ? std::vector<bool>{true, false} : std::vector<bool>{false};
  }

  void over_experts() {
    Layout& layout = job_.layout;
    std::vector<Count> etps{experts_ > 0 && holds("etp") ? draft_.job.layout.etp : layout.tp};
    if (experts_ > 0 && can_.ep && !holds("etp") && layout.tp > 1) etps.push_back(1);
    const std::vector<Count> stages =
        degrees("pp", draft_.job.layout.pp, can_.pp, space_.gpus_ / layout.tp / layout.cp, space_.gpus_);
    for (const Count ep : degrees("ep", draft_.job.layout.ep, can_.ep && experts_ > 0, experts_, space_.gpus_)) {
      for (const Count etp : etps) {
        layout.ep = ep;
        layout.etp = etp;
        for (const Count micro_batch : micro_batches()) {
          job_.micro_batch = micro_batch;
          for (const Recompute recompute : holds("recompute") ? std::vector{draft_.job.recompute} : can_.recomputes) {
            job_.recompute = recompute;
            new_layers_ = true;
            for (const Count pp : stages) over_pipeline(pp);
          }
        }
      }
    }
  }

  std::vector<Count> micro_batches() const {
    if (holds("micro_batch")) return {draft_.job.micro_batch};
    const Count largest = most("micro_batch", default_most_micro_batch);
    if (space_.batch_targets_.empty()) return divisors_up_to(draft_.job.global_batch, largest);
    std::vector<Count> powers;
    for (Count size = 1; size <= std::min(largest, space_.batch_targets_.back()); size *= 2) powers.push_back(size);
    return powers;
  }

  // Those that give every chunk the same layers, counting the embedding and the loss as one each or not; and two.
  // The others would fill the list with near copies of these.
  std::vector<Count> virtual_stages(Count pp) const {
    if (holds("vpp")) return {draft_.job.layout.vpp};
    if (!draft_.job.layout.stage_layers.empty())
      return {std::max<Count>(1, std::ssize(draft_.job.layout.stage_layers) / pp)};
    const Count layers = job_.model.layers();
    std::vector<Count> found{1};
    for (Count vpp = 2; can_.vpp && pp > 1 && vpp <= most_vpp_ && pp * vpp <= layers + 2; ++vpp) {
      if (vpp == 2 || layers % (pp * vpp) == 0 || (layers + 2) % (pp * vpp) == 0) found.push_back(vpp);
    }
    return found;
  }

  // Each target is rounded down to whole micro-batches on every replica.
  std::vector<Count> global_batches() const {
    if (space_.batch_targets_.empty()) return {draft_.job.global_batch};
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
    if (space_.gpus_ % replica_gpus != 0) return;
    layout.pp = pp;
    layout.dp = space_.gpus_ / replica_gpus;
    if (held_dp_ ? layout.dp != *held_dp_ : layout.dp > most_dp_) return;
    for (const Count batch : global_batches()) {
      job_.global_batch = batch;
      if (held_microbatches_ ? job_.microbatches() != *held_microbatches_ : job_.microbatches() > most_microbatches_)
        continue;
      for (const Count vpp : virtual_stages(pp)) {
        layout.vpp = vpp;
        for (const int zero_stage : zero_stages_) {
          const bool nothing_to_shard = layout.dp * layout.cp == 1 && (experts_ == 0 || layout.expert_dp() <= 1);
          if (nothing_to_shard && zero_stage != zero_stages_.front()) continue;
          layout.zero_stage = zero_stage;
          layout.stage_layers = draft_.job.layout.stage_layers;
          visit_(job_, std::exchange(new_layers_, false));
        }
      }
    }
  }

  const SearchSpace& space_;
  const Draft& draft_;
  const Abilities& can_;
  const std::function<void(Job&, bool)>& visit_;
  Job job_;
  Count experts_ = common_experts(job_.model);
  bool new_layers_ = true;
  std::optional<Count> held_dp_ = draft_.held.count("dp");
  std::optional<Count> held_microbatches_ = draft_.held.count("micro_batches");
  Count most_dp_ = most("dp", space_.gpus_);
  Count most_vpp_ = most("vpp", default_most_vpp);
  Count most_microbatches_ = most("micro_batches", std::numeric_limits<Count>::max());
  std::vector<int> zero_stages_ = holds("zero_stage") ? std::vector{draft_.job.layout.zero_stage} : can_.zero_stages;
};

SearchSpace::SearchSpace(const Options& options, const Model& model, const Cluster& cluster, Warnings& warnings)
    : limits_(options), nvlink_domain_(cluster.nvlink_domain) {
  if (!options.has("gpus")) fail("--gpus is missing: give the GPUs to plan for, such as --gpus 512");
  gpus_ = *options.count("gpus", 1, max_gpus);
  require_room_for(cluster, gpus_);
  for (const OptionSpec& limit : std::span(search_specs).subspan(1)) {
    const std::string_view limited = limit.name.substr(std::string_view("max_").size());
    const auto most = options.count(limit.name);
    if (most && options.count(limited) > most)
      options.reject(limited, fmt::format("is above {} {}", flag_of(limit.name), *most));
  }
  const bool all = options.text("framework") == "all";
  if (all && options.has("set")) options.reject("set", "belongs to one framework, and cannot go with --framework all");
  for (const Framework* framework : all_frameworks()) {
    if (!all && framework != &framework_of(options)) continue;
    Options stated = options;
    stated.set("framework", std::string(framework->name));
    if (stated.text("stage_layers") == "best") stated.erase("stage_layers");
    Options held = stated;
    if (framework->normalize != nullptr) framework->normalize(held, warnings);
    if (!held.has("overlap")) stated.set("overlap", "true");
    stated.erase("dp");
    stated.erase("micro_batches");
    drafts_.push_back({draft_job(std::move(stated), model, warnings), std::move(held)});
    holds_split_ = drafts_.back().held.has("stage_layers");
  }
  read_batches(drafts_.front().held);
}

void SearchSpace::read_batches(const Options& options) {
  const std::vector<Count> range = options.counts("batch_tokens");
  if (range.empty() && !options.has("global_batch"))
    fail("--global-batch is missing: give the sequences in a step, or --batch-tokens LEAST,MOST");
  if (range.empty()) return;
  if (options.has("global_batch")) options.reject("batch_tokens", "cannot go with --global-batch");
  if (range.size() < 2 || range.size() > 3 || range[0] > range[1])
    options.reject("batch_tokens", "must be LEAST,MOST or LEAST,MOST,STEP, such as 4M,8M,1M");
  const Count seq_len = drafts_.front().job.seq_len;
  const Count step = range.size() == 3 ? range[2] : std::max<Count>(1, range[1] - range[0]);
  const Count steps = (range[1] - range[0]) / step;
  if (steps >= most_batch_targets)
    options.reject("batch_tokens", fmt::format("gives more than {} sizes; take a larger step", most_batch_targets));
  least_batch_ = (range[0] - 1) / seq_len + 1;
  if (least_batch_ > range[1] / seq_len)
    options.reject("batch_tokens", fmt::format("holds no whole number of sequences of {} tokens", seq_len));
  for (Count i = 0; i <= steps; ++i) batch_targets_.push_back((range[0] + i * step) / seq_len);
  batch_targets_.push_back(range[1] / seq_len);
}

void SearchSpace::for_each(const std::function<void(Job&, bool)>& visit) const {
  for (const Draft& draft : drafts_) Walk(*this, draft, visit).over_layers();
}

}  // namespace tutti
