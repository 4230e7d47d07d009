#include "explain/measured_run.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace tutti::explain {
namespace {

class TimingFinder {
 public:
  explicit TimingFinder(MeasuredRun& run) : run_(run) {
    for (const CallGroup& group : run.groups) {
      std::set<std::string_view> hosts;
      for (const Index worker : group.workers) hosts.insert(run.workers[worker].host);
      hosts_of_group_.push_back(hosts.size());
    }
  }

  void add_step(Index step, Warnings& warnings) {
    ordinals_.clear();
    std::map<Index, std::map<Index, std::vector<MeasuredCall*>>> calls;  // By group and worker.
    for (Index worker = 0; worker < run_.workers.size(); ++worker) {
      add_own(worker, step);
      for (MeasuredCall& call : run_.workers[worker].steps[step].calls) calls[call.group][worker].push_back(&call);
    }
    for (const auto& [group, by_worker] : calls) {
      const std::size_t count = by_worker.begin()->second.size();
      const bool agree = by_worker.size() == run_.groups[group].workers.size() &&
                         std::ranges::all_of(by_worker, [&](const auto& own) { return own.second.size() == count; });
      if (agree) {
        for (std::size_t k = 0; k < count; ++k) add_shared(by_worker, k, step);
        continue;
      }
      warnings.add(
          fmt::format("the members of {} list different numbers of calls in some steps, so the what-ifs cannot "
                      "tell its transfers from waiting there",
                      run_.groups[group].name));
      for (const auto& [worker, own] : by_worker) {
        for (MeasuredCall* call : own) call->timing = add_call(*call, worker, step, false);
      }
    }
  }

 private:
  using Kind = std::tuple<Activity, std::string_view, Count, Count, std::size_t>;

  static double seconds_of(const MeasuredCall& call) { return call.time.end_s - call.time.start_s; }

  Index add(Timing timing, const Kind& kind, Index owner) {
    timing.kind = kinds_.try_emplace(kind, kinds_.size()).first->second;
    timing.ordinal = ordinals_[{timing.kind, owner}]++;
    run_.timings.push_back(timing);
    return run_.timings.size() - 1;
  }

  void add_own(Index worker, Index step) {
    WorkerStep& own = run_.workers[worker].steps[step];
    own.first_timing = run_.timings.size();
    const auto add_one = [&](Activity activity, std::string_view label) {
      add({.activity = activity, .step = step, .worker = worker, .label = label}, {activity, label, 0, 0, 0}, worker);
    };
    add_one(Activity::launch, "between kernels");
    add_one(Activity::host, "host");
    add_one(Activity::loader, "data loader");
    for (const std::string_view pass : own.passes) add_one(Activity::compute, pass);
    for (const Operation& operation : own.operations) {
      if (operation.activity < Activity::call) run_.timings[own.timing_of(operation)].seconds += operation.seconds;
    }
  }

  Index add_call(const MeasuredCall& call, Index worker, Index step, bool shared) {
    const bool of_timers = run_.source == MeasuredRun::Source::timers;
    return add(
        {Activity::call, call.op, shared, 0, 0, step, worker, call.group, call.label, call.bytes, seconds_of(call)},
        {Activity::call, call.label, call.bytes, run_.groups[call.group].size,
         of_timers ? 0 : hosts_of_group_[call.group]},
        call.group);
  }

  void add_shared(const std::map<Index, std::vector<MeasuredCall*>>& by_worker, std::size_t k, Index step) {
    const auto& [last, calls] =
        *std::ranges::min_element(by_worker, {}, [&](const auto& own) { return seconds_of(*own.second[k]); });
    MeasuredCall call = *calls[k];
    for (const auto& [worker, own] : by_worker) call.bytes = std::max(call.bytes, own[k]->bytes);
    const Index timing = add_call(call, last, step, true);
    for (const auto& [worker, own] : by_worker) own[k]->timing = timing;
  }

  MeasuredRun& run_;
  std::vector<std::size_t> hosts_of_group_;
  std::map<Kind, Index> kinds_;
  std::map<std::pair<Index, Index>, Index> ordinals_;
};

}  // namespace

void find_timings(MeasuredRun& run, Warnings& warnings) {
  TimingFinder finder(run);
  for (Index step = 0; step < run.steps(); ++step) finder.add_step(step, warnings);
}

Times measured_times(const MeasuredRun& run) {
  Times times;
  times.reserve(run.timings.size());
  for (const Timing& timing : run.timings) times.push_back(timing.seconds);
  return times;
}

}  // namespace tutti::explain
