#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "explain/sources.hpp"
#include "traces/assemble.hpp"
#include "workload/flat.hpp"

namespace tutti::explain {
namespace {

/// The profiler marks one more step than a loop has taken if it is stopped right after step().
void drop_empty_last_step(ProfiledWorker& worker) {
  constexpr double least_share = 0.05;
  const std::size_t steps = worker.steps.size();
  if (steps > 1 && worker.steps.back().calls.empty() &&
      worker.steps.back().own_s[Activity::compute] < least_share * worker.steps[steps - 2].own_s[Activity::compute]) {
    worker.steps.pop_back();
  }
}

std::optional<Count> peer_rank(const TraceEntry& call, const TraceGroup& group) {
  if (call.peer_is == TraceEntry::Peer::rank) return call.peer;
  if (call.peer_is == TraceEntry::Peer::position && call.peer < std::ssize(group.members))
    return group.members[call.peer];
  return std::nullopt;
}

class ProfileMerger {
 public:
  ProfileMerger(std::vector<ProfiledWorker> workers, const ImportOptions& options, const Workload* job,
                Warnings& warnings)
      : workers_(std::move(workers)), options_(options), job_(job), warnings_(warnings) {}

  MeasuredRun merge(const std::string& source) {
    resolve_ranks(source);
    std::map<Count, std::size_t> workers_by_step;
    for (ProfiledWorker& worker : workers_) {
      drop_empty_last_step(worker);
      std::set<Count> numbers;
      for (const WorkerStep& step : worker.steps) numbers.insert(step.number);
      for (const Count number : numbers) ++workers_by_step[number];
    }
    const std::vector<Count> steps = common_steps(workers_by_step, workers_.size(), source, options_, warnings_);
    for (Index index = 0; index < workers_.size(); ++index) add_worker(index, steps);
    for (CallGroup& group : run_.groups)
      group.complete = group.size == 1 || (!group.ranks.empty() && group.ranks.size() == group.workers.size());
    run_.kernels = costliest(std::move(kernels_), steps.size());
    run_.gemms = costliest(std::move(gemms_), steps.size());
    find_timings(run_, warnings_);
    return std::move(run_);
  }

 private:
  /// A schedule that repeats leaves a file for each cycle.
  void keep_last_cycles(const std::string& source) {
    std::map<Count, Count> last_step;  // By rank.
    for (const ProfiledWorker& worker : workers_)
      last_step[worker.part.rank] = std::max(last_step[worker.part.rank], worker.steps.front().number);
    const auto earlier = std::erase_if(workers_, [&](const ProfiledWorker& worker) {
      return worker.steps.front().number < last_step[worker.part.rank];
    });
    if (earlier > 0) {
      warnings_.add(fmt::format("{}: taking each rank's last trace, and leaving out {} of earlier steps", source,
                                counted(static_cast<Count>(earlier), "trace")));
    }
  }

  void resolve_ranks(const std::string& source) {
    keep_last_cycles(source);
    std::ranges::stable_sort(workers_, {}, [](const ProfiledWorker& worker) { return worker.part.rank; });
    trace_.source = source;
    for (ProfiledWorker& worker : workers_) {
      if (worker.on_device != workers_.front().on_device)
        fail("{}: some of these traces have a device's kernels and others have none", source);
      run_.has_untimed_calls = run_.has_untimed_calls || worker.has_untimed_calls;
      trace_.parts.push_back(std::move(worker.part));
    }
    ImportOptions lacking = options_;
    lacking.step.reset();
    if (job_ != nullptr) lacking.gpus = {job_->ranks, fmt::format("the job has {}", counted(job_->ranks, "GPU"))};
    resolve(trace_, lacking);
    run_.source = workers_.front().on_device ? MeasuredRun::Source::device_profile : MeasuredRun::Source::cpu_profile;
    run_.ranks = trace_.ranks;
    run_.device_name = workers_.front().device_name;
    for (const Given<Count>* degree : {&options_.pp, &options_.tp, &options_.ep}) {
      if (*degree && run_.ranks % **degree != 0) degree->reject(fmt::format("must divide the {} ranks", run_.ranks));
    }
  }

  /// Unless the job or --pp tells, a rank's stage is its place among those with which it exchanges sends.
  Count stage_of(const RankTrace& part, Count rank) const {
    if (job_ != nullptr) return job_->program_axis().position(rank);
    if (options_.pp && run_.ranks > 0) return rank / (run_.ranks / *options_.pp);
    Count stage = 0;
    for (const TraceEntry& call : part.entries) {
      const TraceGroup& group = part.groups[call.group];
      const std::string purpose = lower(group.description);
      if (!is_point_to_point(call.op) || contains(purpose, "context") || contains(purpose, "cp")) continue;
      const std::optional<Count> peer = peer_rank(call, group);
      if (!peer || group.size < run_.ranks) {
        stage =
            std::max<Count>(stage, std::ranges::count_if(group.members, [&](Count member) { return member < rank; }));
      } else if (const auto earlier = std::ranges::find(run_.workers, *peer, &Worker::rank);
                 earlier != run_.workers.end()) {
        stage = std::max(stage, earlier->stage + 1);
      }
    }
    return stage;
  }

  std::string name_of_group(const TraceGroup& group, Count rank) const {
    for (std::size_t id = 0; job_ != nullptr && id < job_->groups.size(); ++id) {
      const Group& role = job_->groups[id];
      if (role.size == group.size && role.size > 1 && role.name != "world" &&
          members_of(role, rank) == group.members.ranks())
        return std::string(role.name);
    }
    if (!group.description.empty()) return group.description;
    if (group.id == "deepep" || group.id == "unread") return group.id == "deepep" ? "DeepEP" : "unread calls";
    if (group.size == 0) return group.name();
    if (group.size == run_.ranks) return "world";
    const Count stride = group.members.size() > 1 ? group.members[1] - group.members[0] : 1;
    return fmt::format("groups of {}{}", group.size, stride > 1 ? fmt::format(", {} apart", stride) : "");
  }

  Index group_of(const TraceEntry& call, const RankTrace& part, Index index) {
    const Worker& worker = run_.workers[index];
    const TraceGroup& listed = part.groups[call.group];
    CallGroup group{name_of_group(listed, worker.rank), listed.size, listed.members.ranks()};
    std::string id = listed.id;
    const std::optional<Count> peer = peer_rank(call, listed);
    if (is_point_to_point(call.op) && peer) {
      group.size = 2;
      group.ranks = call.op == Collective::send ? std::vector{worker.rank, *peer} : std::vector{*peer, worker.rank};
      id += " pair";
    } else if (is_point_to_point(call.op) || listed.size == 1) {
      group = {group.name, is_point_to_point(call.op) ? 2 : 1};
      id += fmt::format(" {} of {}", name_of(call.op), worker.rank);
      if (group.size == 2 && workers_.size() > 1)
        warnings_.add(
            "the traces do not name the peers of sends and receives, so the what-ifs miss a pipeline's waits");
    } else if (listed.members.empty() && id == "deepep" && options_.ep) {
      group.size = *options_.ep;
      group.ranks = members_of({.axes = {{1, group.size}}, .size = group.size}, worker.rank);
    } else if (listed.members.empty()) {
      id += fmt::format(" of stage {}", worker.stage);
      if (workers_.size() > 1)
        warnings_.add(fmt::format("some calls are taken to span all ranks of a stage, since {}", listed.lack));
    }
    const auto [known, is_new] = group_index_.try_emplace({id, group.ranks}, run_.groups.size());
    if (is_new) run_.groups.push_back(std::move(group));
    std::vector<Index>& members = run_.groups[known->second].workers;
    if (members.empty() || members.back() != index) members.push_back(index);
    return known->second;
  }

  void add_worker(Index index, const std::vector<Count>& numbers) {
    ProfiledWorker profiled = std::move(workers_[index]);
    const RankTrace& part = trace_.parts[index];
    const Count rank = std::max<Count>(part.rank, 0);
    const Count stage = stage_of(part, rank);
    const Count place = stage == 0 && workers_in_stage_.size() < 2 ? rank : workers_in_stage_[stage];
    workers_in_stage_[stage] = place + 1;
    run_.workers.push_back({rank, part.host, place / options_.tp.value_or(1), stage});
    std::vector<Index> groups;
    groups.reserve(part.entries.size());
    for (const TraceEntry& call : part.entries) groups.push_back(group_of(call, part, index));
    for (const Count number : numbers) {
      const auto found = std::ranges::find(profiled.steps, number, &WorkerStep::number);
      add_totals(profiled, profiled.totals[found - profiled.steps.begin()]);
      WorkerStep& step = run_.workers.back().steps.emplace_back(std::move(*found));
      for (MeasuredCall& call : step.calls) {
        call.group = groups[call.group];
        call.label = *run_.labels.emplace(call.label).first;
      }
      for (const auto& [channel, seconds] : std::exchange(step.split.exposed_s, {}))
        step.split.exposed_s[groups[channel]] += seconds;
    }
  }

  void add_totals(const ProfiledWorker& worker, const ProfiledWorker::StepTotals& totals) {
    const auto add = [](KernelTotal& sum, const ProfiledWorker::Total& total) {
      sum.runs += static_cast<double>(total.runs);
      sum.seconds += total.seconds;
    };
    for (const auto& [index, total] : totals.kernels) {
      const auto& [name, kind] = worker.names[index];
      add(kernels_.try_emplace(name, KernelTotal{name, kind}).first->second, total);
    }
    for (const auto& [index, total] : totals.gemms) {
      const Matmul& shape = worker.shapes[index];
      const std::string name =
          fmt::format("{}{} x {} x {} {}", shape.batch > 1 ? fmt::format("{} of ", shape.batch) : "", shape.m, shape.n,
                      shape.k, name_of(shape.dtype));
      add(gemms_.try_emplace(name, KernelTotal{name, KernelKind::gemm, shape}).first->second, total);
    }
  }

  std::vector<KernelTotal> costliest(std::map<std::string, KernelTotal> sums, std::size_t steps) const {
    const auto samples = static_cast<double>(steps * workers_.size());
    std::vector<KernelTotal> totals;
    for (auto& [name, sum] : sums) {
      sum.runs /= samples;
      sum.seconds /= samples;
      totals.push_back(std::move(sum));
    }
    std::ranges::stable_sort(totals, std::greater<>(), &KernelTotal::seconds);
    return totals;
  }

  std::vector<ProfiledWorker> workers_;
  const ImportOptions& options_;
  const Workload* job_;
  Warnings& warnings_;
  Trace trace_;
  MeasuredRun run_;
  std::map<std::pair<std::string, std::vector<Count>>, Index> group_index_;
  std::map<Count, Count> workers_in_stage_;
  std::map<std::string, KernelTotal> kernels_;
  std::map<std::string, KernelTotal> gemms_;
};

}  // namespace

std::vector<Count> common_steps(const std::map<Count, std::size_t>& workers_by_step, std::size_t workers,
                                const std::string& source, const ImportOptions& options, Warnings& warnings) {
  std::vector<Count> steps;
  for (const auto& [number, having] : workers_by_step) {
    if (having == workers) steps.push_back(number);
  }
  if (steps.empty()) fail("{}: no step was measured on all {} workers", source, workers);
  if (steps.size() < workers_by_step.size()) {
    warnings.add(fmt::format("{}: leaving out {} that some workers lack", source,
                             counted(std::ssize(workers_by_step) - std::ssize(steps), "step")));
  }
  if (!options.step) return steps;
  if (*options.step > std::ssize(steps))
    options.step.reject(fmt::format("must be at most {}; it counts the measured steps from 1", steps.size()));
  return {steps[*options.step - 1]};
}

MeasuredRun run_of_profiles(std::vector<ProfiledWorker> workers, const std::string& source,
                            const ImportOptions& options, const Workload* job, Warnings& warnings) {
  return ProfileMerger(std::move(workers), options, job, warnings).merge(source);
}

}  // namespace tutti::explain
