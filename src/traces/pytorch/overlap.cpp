#include "traces/pytorch/overlap.hpp"

#include <algorithm>

namespace tutti::pytorch {
namespace {

/// A union of intervals, which tells how much of it lies before a moment.
class Coverage {
 public:
  explicit Coverage(std::deque<Interval> intervals) {
    std::sort(intervals.begin(), intervals.end(),
              [](const Interval& a, const Interval& b) { return a.start_s < b.start_s; });
    for (; !intervals.empty(); intervals.pop_front()) {
      const Interval next = intervals.front();
      if (!pieces_.empty() && next.start_s <= pieces_.back().end_s) {
        pieces_.back().end_s = std::max(pieces_.back().end_s, next.end_s);
      } else {
        pieces_.push_back({next, pieces_.empty() ? 0 : pieces_.back().covered_by(next.start_s)});
      }
    }
  }

  double before(double moment_s) const {
    const auto after = std::partition_point(pieces_.begin(), pieces_.end(),
                                            [&](const Piece& piece) { return piece.start_s < moment_s; });
    return after == pieces_.begin() ? 0 : after[-1].covered_by(moment_s);
  }

  double within(double start_s, double end_s) const { return before(end_s) - before(start_s); }

  std::deque<Interval> intervals() const { return {pieces_.begin(), pieces_.end()}; }

 private:
  struct Piece : Interval {
    double earlier_s = 0;
    double covered_by(double moment_s) const { return earlier_s + std::min(moment_s, end_s) - start_s; }
  };
  std::deque<Piece> pieces_;
};

Coverage with_calls(const Coverage& busy, const std::deque<TimedCall>& calls) {
  std::deque<Interval> intervals = busy.intervals();
  for (const TimedCall& timed : calls) {
    if (timed.call.seconds > 0) intervals.push_back({timed.start_s, timed.start_s + timed.call.seconds});
  }
  return Coverage(std::move(intervals));
}

class TimedLister {
 public:
  TimedLister(const std::deque<TimedCall>& calls, std::deque<Interval> busy, double start_s, RankTrace& part)
      : busy_(std::move(busy)), active_(with_calls(busy_, calls)), part_(part), now_s_(start_s) {}

  /// Lists the compute and the waits up to a moment.
  void advance(double moment_s) {
    while (!waits_.empty() && waits_.begin()->first <= moment_s) {
      compute_until(waits_.begin()->first);
      part_.add_wait(waits_.begin()->second);
      waits_.erase(waits_.begin());
    }
    compute_until(moment_s);
  }

  void add(TimedCall timed) {
    constexpr double least_overlap = 0.1;  // Less is the edge of a neighbouring kernel, or a copy inside the call.
    constexpr double last_share = 0.02;
    advance(timed.start_s);
    const double seconds = timed.call.seconds;
    const double end_s = timed.start_s + seconds;
    if (seconds > 0 && busy_.within(timed.start_s, end_s) > least_overlap * seconds) {
      const bool exposed = busy_.within(end_s - (last_share * seconds), end_s) < 0.5 * last_share * seconds;
      timed.call.request = exposed ? std::ssize(part_.entries) : TraceEntry::never_awaited;
      if (exposed) waits_.emplace(end_s, timed.call.request);
    }
    part_.entries.push_back(timed.call);
  }

 private:
  void compute_until(double moment_s) {
    constexpr double shortest_s = 1e-8;
    if (moment_s <= now_s_) return;
    const double exposed_s = active_.within(now_s_, moment_s) - busy_.within(now_s_, moment_s);
    if (moment_s - now_s_ - exposed_s > shortest_s) part_.add_time("traced compute", moment_s - now_s_ - exposed_s);
    now_s_ = moment_s;
  }

  Coverage busy_;
  Coverage active_;  ///< Busy or in a call.
  RankTrace& part_;
  double now_s_;
  std::multimap<double, Count> waits_;
};

}  // namespace

void list_timed_calls(std::deque<TimedCall> calls, std::deque<Interval> busy, std::vector<Interval> steps,
                      RankTrace& part) {
  if (calls.empty() && busy.empty()) return;
  std::ranges::sort(steps, {}, &Interval::start_s);
  Interval whole = calls.empty() ? busy.front() : Interval{calls.front().issued_s, calls.back().end_s()};
  if (steps.empty()) {
    for (const Interval& work : busy)
      whole = {std::min(whole.start_s, work.start_s), std::max(whole.end_s, work.end_s)};
  } else {
    whole = {std::min(whole.start_s, steps.front().start_s), std::max(whole.end_s, steps.back().end_s)};
  }
  TimedLister lister(calls, std::move(busy), whole.start_s, part);
  auto step = steps.begin();
  const auto begin_steps_before = [&](double moment_s) {
    for (; step != steps.end() && step->start_s <= moment_s; ++step) {
      lister.advance(step->start_s);
      part.step_starts.push_back(part.entries.size());
    }
  };
  for (; !calls.empty(); calls.pop_front()) {
    begin_steps_before(calls.front().issued_s);
    lister.add(calls.front());
  }
  begin_steps_before(whole.end_s);
  lister.advance(whole.end_s);
}

}  // namespace tutti::pytorch
