#include <algorithm>

#include "base/numbers.hpp"
#include "measure/bench/measurement.hpp"

namespace tutti {
namespace {

// The first member of each pair is its source. A window's messages are issued in batches that fit this much memory.
constexpr Count window_batch_bytes = 64 * mib;

class PairMeasurement : public Measurement {
 public:
  explicit PairMeasurement(BenchSession& session) : session_(session), pair_(session.groups.own()) {}

  Footprint footprint(const BenchCase& what) override {
    return pair_ != nullptr ? footprint_of(messages(what, batch_of(what), true, true), 0, 2) : Footprint{};
  }

  std::vector<BenchPoint> run(const BenchCase& what) override {
    const auto wrong = check(what);
    const bool source = pair_ == nullptr || pair_->rank() == 0;
    std::vector<Call> there = bound(messages(what, 1, source, !source));
    std::vector<Call> back = bound(messages(what, 1, !source, source));

    // The row's time is half a round trip. With no common clock, a single message is timed from a barrier, which ranks
    // leave a little apart.
    const Laps round_trips = time(false, [&] {
      issue(there);
      issue(back);
    });
    std::vector<BenchPoint> points = session_.points(what, per_call(round_trips, 2));
    const auto single = session_.timings(time(true, [&] { issue(there); }));
    const auto one_way = time_window(what, source, !source);
    const auto two_way = time_window(what, true, true);
    for (BenchPoint& point : points) {
      const double window_bytes = static_cast<double>(point.bytes) * static_cast<double>(window_of(what));
      point.collective = Collective::send;
      point.wrong = wrong[point.group];
      point.pair = {.one_way_us = single[point.group].time_us,
                    .round_trip_us = 2 * point.time_us,
                    .one_way_gbs = gbs_of(window_bytes, one_way[point.group].time_us),
                    .two_way_gbs = gbs_of(2 * window_bytes, two_way[point.group].time_us),
                    .window = window_of(what)};
    }
    return points;
  }

 private:
  Count window_of(const BenchCase& what) const {
    constexpr Count longest = 64;
    const Count asked = session_.plan.window;
    return asked > 0 ? asked : std::clamp<Count>(window_batch_bytes / std::max<Count>(what.bytes, 1), 2, longest);
  }

  Count batch_of(const BenchCase& what) const {
    constexpr Count longest = 1024;
    return std::clamp<Count>(window_batch_bytes / std::max<Count>(what.bytes, 1), 1,
                             std::min(longest, window_of(what)));
  }

  std::vector<Call> messages(const BenchCase& what, Count count, bool sends, bool receives) const {
    std::vector<Call> calls;
    Call call{.dtype = what.dtype, .peer = pair_ != nullptr ? 1 - pair_->rank() : 0, .elems = size_of(what, 2).elems};
    for (const Collective op : {Collective::recv, Collective::send}) {
      call.op = op;
      if (op == Collective::send ? sends : receives) calls.insert(calls.end(), count, call);
    }
    return calls;
  }

  std::vector<Call> bound(std::vector<Call> calls) const {
    if (pair_ != nullptr) bind_buffers(calls, pair_->rank(), 2, session_.memory.in.data(), session_.memory.out.data());
    return calls;
  }

  void issue(std::span<Call> calls) const {
    session_.memory.move_on(calls, *pair_);
    run_calls(*pair_, calls);
  }

  Laps time(bool blocking, const std::function<void()>& iterate) const {
    BenchTiming timing = session_.plan.timing;
    timing.blocking = timing.blocking || blocking;
    return time_calls(session_.transport, timing, pair_ != nullptr ? iterate : [] {});
  }

  std::vector<GroupTiming> time_window(const BenchCase& what, bool sends, bool receives) const {
    const Count batch = batch_of(what);
    const Count window = window_of(what);
    std::vector<Call> full = bound(messages(what, batch, sends, receives));
    std::vector<Call> rest = bound(messages(what, window % batch, sends, receives));
    return session_.timings(time(false, [&] {
      for (Count i = 0; i < window / batch; ++i) issue(full);
      issue(rest);
    }));
  }

  std::vector<std::optional<Count>> check(const BenchCase& what) const {
    if (pair_ == nullptr) return session_.check({}, [] {});
    Pattern both_ways(what, {}, *pair_);
    both_ways.bind(session_.memory.in.data(), session_.memory.out.data());
    const Pattern* const patterns[] = {&both_ways};
    return session_.check(patterns, [&] { both_ways.run(); });
  }

  BenchSession& session_;
  Communicator* pair_;
};

}  // namespace

std::unique_ptr<Measurement> pair_measurement(BenchSession& session) {
  return std::make_unique<PairMeasurement>(session);
}

}  // namespace tutti
