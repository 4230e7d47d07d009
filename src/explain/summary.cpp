#include "explain/summary.hpp"

#include <algorithm>

namespace tutti::explain {

double MeanStep::all_exposed_s() const {
  double sum_s = 0;
  for (const auto& [group, each_s] : exposed_s) sum_s += each_s;
  return sum_s;
}

MeanStep mean_step(const MeasuredRun& run, std::span<const Worker> workers) {
  const double share = 1 / static_cast<double>(workers.size() * run.steps());
  MeanStep mean;
  for (const Worker& worker : workers) {
    for (const WorkerStep& step : worker.steps) {
      mean.seconds += share * step.seconds;
      for (std::size_t i = 0; i < mean.own_s.size(); ++i) mean.own_s.at(i) += share * step.split.own_s.at(i);
      for (std::size_t i = 0; i < mean.kind_s.size(); ++i) mean.kind_s.at(i) += share * step.kind_s.at(i);
      for (const auto& [group, seconds] : step.split.exposed_s)
        mean.exposed_s[run.groups[group].name] += share * seconds;
    }
  }
  return mean;
}

std::vector<CallTotal> call_totals(const MeasuredRun& run) {
  using Key = std::pair<std::string_view, std::string_view>;
  std::map<Key, CallTotal> totals;
  std::set<Key> not_all_expected;
  for (const Timing& timing : run.timings) {
    if (timing.activity != Activity::call) continue;
    const CallGroup& group = run.groups[timing.group];
    const double share = static_cast<double>(timing.shared ? group.workers.size() : 1) /
                         static_cast<double>(run.workers.size() * run.steps());
    CallTotal& total = totals[{group.name, timing.label}];
    total.calls += share;
    total.bytes += share * static_cast<double>(timing.bytes);
    if (group.size > 1)
      total.bus_bytes += share * static_cast<double>(timing.bytes) * bus_factor(timing.op, group.size);
    total.seconds += share * timing.seconds;
    total.expected_s += share * timing.expected_s;
    total.with_waits = total.with_waits || !run.is_transfer(timing);
    if (timing.expected_s == 0 && timing.bytes > 0) not_all_expected.insert({group.name, timing.label});
  }
  std::vector<CallTotal> sorted;
  for (auto& [key, total] : totals) {
    std::tie(total.group, total.label) = key;
    if (not_all_expected.contains(key)) total.expected_s = 0;
    sorted.push_back(std::move(total));
  }
  std::ranges::stable_sort(sorted, std::greater<>(), &CallTotal::seconds);
  return sorted;
}

}  // namespace tutti::explain
