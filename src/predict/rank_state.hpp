#pragma once

#include <vector>

#include "predict/predict.hpp"
#include "predict/snapshot.hpp"
#include "predict/span.hpp"

namespace tutti {

/// The slot of calls that name none.
inline constexpr Slot blocking_slot = slot_count;
inline constexpr Count no_stream = -1;

/// A call that has been posted. Until it has met its counterparts, its times assume that they are as early as it is.
struct PendingOp {
  const Op* op = nullptr;
  Count serial = 0;
  Count stream = no_stream;
  GroupId group = 0;
  Slot slot = blocking_slot;
  bool unmet = false;
  bool crosses = false;  ///< Its counterparts run other programs.
  bool is_copy = false;  ///< A copy engine runs it, and so kernels lose nothing.
  bool shown = false;    ///< On the timeline.
  double start_s = 0;
  double end_s = 0;
  double slowdown = 0;  ///< Of the kernels beside it.
  PerLink share{};      ///< The part of its time for which it fills each kind of link.
};

void add_to(TimeSplit& total, const TimeSplit& part, double times);

/// One rank's clocks and the calls in flight beside them.
///
/// Two transfers that fill the same link each run at half rate while they overlap, so each delays the other by the
/// length of the overlap. Kernels run slower by a fixed share while any transfer is in flight.
class RankState {
 public:
  /// Exposed time is kept for `groups` groups, which may be none. `timeline` may be null.
  RankState(const Workload& workload, Count rank, double overlap_slowdown, std::size_t groups,
            std::vector<TimelineEvent>* timeline);

  Clocks clocks;
  Span work;  ///< Only its totals are kept.
  TimeSplit time;
  bool keeps_totals = true;  ///< Otherwise `work` and `time` mean nothing.

  /// Runs a span `times` times over, whose own time divides as `split` says.
  void run(const Span& span, Count times, const TimeSplit& split);
  void run_kernel(const Span& span, bool optimizer);

  /// Fills in the pending op's times, and gives it as stored. The reference lasts until the next call.
  PendingOp& post(const PendingOp& call, Count stream, const Cost& cost, Slot after);
  /// Of a call that is unmet.
  PendingOp& find(Count serial);
  /// The call has met its counterparts. It and those queued behind it move to start no earlier than `start_s`.
  void meet(PendingOp& pending, double start_s, double least_end_s = 0);

  // An *exchange* is a blocking send, receive or batch of one each, with no other call in flight. Its transfers can
  // delay nothing but the rank, so these two do what `post` and `wait` would, with much less work.
  bool is_idle() const { return pending_ops_.empty(); }
  bool in_exchange() const { return exchanged_ > 0; }
  PendingOp& post_exchanged(const PendingOp& call, bool sends, const Cost& cost);
  bool end_exchange(bool host);

  /// False, with nothing changed, if a call in the slot has not met its counterparts.
  bool wait(Slot slot, bool host);
  bool wait_for_all();

  /// Whether a call in flight is in one of these slots, or on the stream of one of these groups: see `bit_of`.
  bool uses(std::uint64_t slots, std::uint64_t groups);
  static constexpr std::uint64_t bit_of(std::uint32_t slot_or_group) {
    return std::uint64_t{1} << (slot_or_group % 64);
  }

  void add_to(Snapshot& snapshot);

 private:
  struct Delays {
    double kernels_s = 0;
    double links_s = 0;
  };

  void issue(const Cost& cost);
  void synchronize();
  Delays advance(const Span& span);
  Delays delays_beside_calls(const Span& span);
  void book(Delays delays, const TimeSplit& split);
  double share_links(double start_s, double length_s, const PerLink& wire_s, Count stream);
  void push_queue_behind(std::size_t index);
  void wait_for(const PendingOp& pending);
  void drop_ended();
  void show(const PendingOp& pending) const;

  const Workload* workload_;
  Count rank_;
  double overlap_slowdown_;
  std::vector<TimelineEvent>* timeline_;
  std::vector<PendingOp> pending_ops_;  ///< In the order of posting.
  std::array<PendingOp, 2> exchange_{{{.serial = -1}, {.serial = -2}}};
  std::size_t exchanged_ = 0;
  Count next_serial_ = 0;
  Count host_ties_ = 0;  ///< How often one of the clocks has held up the other.
};

}  // namespace tutti
