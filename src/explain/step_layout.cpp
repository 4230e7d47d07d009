#include "explain/step_layout.hpp"

#include <algorithm>

namespace tutti::explain {
namespace {

void sort_calls(std::vector<MeasuredCall>& calls) {
  std::ranges::stable_sort(calls, {}, [](const MeasuredCall& call) { return call.time.start_s; });
}

/// Compute may seem to resume before the call that it waited for has ended: timers on two streams disagree, and a back
/// end's thread wakes the waiting one before it notes the end. So a call that outlasts an idle stretch by less than it
/// ran in it ends with that stretch: with the last such that is not dwarfed by an earlier one.
double awaited_end_s(std::span<const Stretch> stretches, Interval call) {
  constexpr double least_share = 0.1;
  double end_s = call.end_s;
  double longest_s = 0;
  auto stretch = std::ranges::partition_point(
      stretches, [&](const Stretch& each) { return 2 * each.time.end_s <= call.start_s + call.end_s; });
  for (; stretch != stretches.end() && stretch->time.start_s < call.end_s; ++stretch) {
    const double until_s = std::min(stretch->time.end_s, call.end_s);
    const double idle_s = until_s - std::max(stretch->time.start_s, call.start_s);
    if (stretch->activity > Activity::host || idle_s <= std::max(least_share * longest_s, call.end_s - until_s))
      continue;
    longest_s = std::max(longest_s, idle_s);
    end_s = until_s;
  }
  return end_s;
}

class OperationWriter {
 public:
  OperationWriter(std::span<const Stretch> stretches, double least_host_s, WorkerStep& step)
      : stretches_(stretches), least_host_s_(least_host_s), step_(step) {}

  void post(Index index, double moment_s) {
    advance(moment_s);
    const double end_s = step_.calls[index].time.end_s;
    const auto at_end =
        std::ranges::partition_point(stretches_, [&](const Stretch& each) { return each.time.end_s < end_s; });
    if (at_end != stretches_.end() && at_end->activity <= Activity::host) awaited_.emplace(end_s, index);
    mark(Activity::call, index, moment_s);
  }

  void advance(double moment_s) {
    while (!awaited_.empty() && awaited_.begin()->first <= moment_s) {
      const auto [end_s, index] = *awaited_.begin();
      run_until(end_s);
      mark(Activity::wait, index, end_s);
      awaited_.erase(awaited_.begin());
    }
    run_until(moment_s);
  }

 private:
  void mark(Activity activity, Index index, double moment_s) {
    step_.operations.push_back({activity, index, {moment_s, moment_s}});
    first_open_ = step_.operations.size();
  }

  void run_until(double moment_s) {
    while (next_ < stretches_.size() && now_s_ < moment_s) {
      const Stretch& stretch = stretches_[next_];
      const Interval time{now_s_, std::min(stretch.time.end_s, moment_s)};
      const bool awaits_call = !awaited_.empty() && awaited_.begin()->first <= stretch.time.end_s;
      if (!awaits_call && !stretch.awaits_others) add(stretch, time);
      now_s_ = time.end_s;
      if (now_s_ == stretch.time.end_s) ++next_;
    }
  }

  /// Between two calls only the totals matter to a replay, so what is too short to see on a timeline is merged.
  void add(const Stretch& stretch, Interval time) {
    constexpr double visible_share = 0.002;
    constexpr std::size_t most_open = 4;
    std::vector<Operation>& operations = step_.operations;
    const double seconds = time.end_s - time.start_s;
    const bool is_brief = stretch.activity == Activity::host && seconds < least_host_s_;
    const Operation next{is_brief ? Activity::launch : stretch.activity, stretch.pass, time, seconds};
    step_.own_s[next.activity] += seconds;
    const bool stands_alone = next.activity != Activity::compute && seconds > visible_share * step_.seconds;
    for (std::size_t i = first_open_; i < operations.size() && !stands_alone; ++i) {
      if (operations[i].activity != next.activity || operations[i].index != next.index) continue;
      operations[i].time.end_s = time.end_s;
      operations[i].seconds += seconds;
      return;
    }
    operations.push_back(next);
    if (stands_alone || operations.size() - first_open_ > most_open) first_open_ = operations.size();
  }

  std::span<const Stretch> stretches_;
  double least_host_s_;
  WorkerStep& step_;
  std::size_t next_ = 0;
  std::size_t first_open_ = 0;  ///< The operations from here on may still grow.
  double now_s_ = 0;
  std::multimap<double, Index> awaited_;  ///< By their ends.
};

}  // namespace

Split split_of(std::span<const Stretch> stretches, std::vector<MeasuredCall> calls) {
  sort_calls(calls);
  Split split;
  auto call = calls.begin();
  for (const Stretch& stretch : stretches) {
    const auto [start_s, end_s] = stretch.time;
    double own_s = end_s - start_s;
    for (double now_s = start_s;
         stretch.activity != Activity::compute && call != calls.end() && call->time.start_s < end_s; ++call) {
      const double until_s = std::min(call->time.end_s, end_s);
      if (const double exposed_s = until_s - std::max(call->time.start_s, now_s); exposed_s > 0) {
        split.exposed_s[call->group] += exposed_s;
        own_s -= exposed_s;
        now_s = until_s;
      }
      if (call->time.end_s > end_s) break;
    }
    split.own_s[stretch.activity] += std::max(own_s, 0.0);
  }
  return split;
}

void lay_out(std::span<const Stretch> stretches, double least_host_s, WorkerStep& step) {
  sort_calls(step.calls);
  std::map<Index, Interval> last_of_group;  // From when it was posted.
  for (MeasuredCall& call : step.calls) {
    Interval& last = last_of_group[call.group];
    // A call that queued behind another would have started sooner, had that one been quicker.
    call.ready_s =
        call.ready_s < last.end_s ? std::clamp(call.ready_s, last.start_s, call.time.start_s) : call.time.start_s;
    call.time.start_s = std::clamp(last.end_s, call.time.start_s, call.time.end_s);
    call.time.end_s = awaited_end_s(stretches, call.time);
    last = {call.ready_s, std::max(last.end_s, call.time.end_s)};
  }
  std::ranges::stable_sort(step.calls, {}, &MeasuredCall::ready_s);
  OperationWriter writer(stretches, least_host_s, step);
  for (Index index = 0; index < step.calls.size(); ++index) writer.post(index, step.calls[index].ready_s);
  writer.advance(step.seconds);
  step.operations.shrink_to_fit();
}

}  // namespace tutti::explain
