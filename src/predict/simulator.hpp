#pragma once

#include <optional>
#include <vector>

#include "predict/measured_step.hpp"
#include "predict/placement.hpp"
#include "predict/rank_state.hpp"
#include "predict/rendezvous_table.hpp"

namespace tutti {

/// Follows the first rank of each program through a step.
///
/// A block is *closed* if it needs no other program and leaves no call in flight. It is timed once, as a Span, and
/// then advances the clocks in one move, stretched by whatever traffic runs beside it. Other blocks are walked.
class Simulator {
 public:
  struct Settings {
    bool split_by_group = false;  ///< Keep TimeSplit::exposed_s.
    std::vector<TimelineEvent>* timeline = nullptr;
    Detail detail = Detail::blocks;
    const CallTimes* call_times = nullptr;  ///< In place of the cluster's.
  };

  /// The workload and the costs must outlive it.
  Simulator(const Workload& workload, const CostModel& costs, Settings settings);

  /// Each program's state at its end. Throws InputError on a deadlock.
  std::vector<RankState> run_step();

  /// A time that no run of the block can beat: its closed blocks and kernels, with the host far ahead.
  double least_time_s(BlockId id);

 private:
  struct BlockInfo {
    enum class Kind : std::uint8_t { unknown, closed, open };
    Kind kind = Kind::unknown;
    bool crosses = false;
    std::uint64_t slots = 0;   ///< Posted to or waited for.
    std::uint64_t waited = 0;  ///< Waited for.
    std::uint64_t leaked = 0;  ///< Posted to, and not waited for afterwards.
    std::uint64_t groups = 0;
    Span span;
    TimeSplit split;
    std::vector<Cost> costs;  ///< Of each kernel and collective, once the block has been walked.
    double least_time_s = -1;
    double inner_walked = 0;  ///< Operations of the open blocks that one run walks.
  };

  struct GroupInfo {
    Count parties = 0;  ///< 0 until first used.
    Placement placement;
  };

  /// What one program's sends, receives or collectives with other programs have in common.
  struct Route {
    GroupId group;
    Collective op;
    Count peer;
    RendezvousTable::Id rendezvous;
    Placement placement;
    Count bytes = -1;  ///< Of the last transfer, which took `cost`.
    Cost cost;
  };

  struct Frame {
    BlockId block;
    std::size_t next;
    Count runs_left;
    double start_s;
    bool shown;
  };

  struct Runner {
    RankState state;
    Count program;
    RendezvousTable* rendezvous_table;
    bool recorded;  ///< Its events go on the timeline.
    std::vector<Frame> stack;
    std::vector<Route> routes;
    std::optional<Wait> awaited;
    int shown_frames = 0;
    double walked = 0;  ///< Operations, with those that its frames have yet to run.
  };

  // Timing closed blocks: closed_blocks.cpp.
  BlockInfo& info(BlockId id, Count program);
  bool survey(BlockInfo& block, const std::vector<Op>& ops, Count program);
  void time_in_series(BlockInfo& block, const std::vector<Op>& ops);
  bool time_alone(BlockInfo& block, BlockId id, Count program);
  const GroupInfo& group_info(GroupId group);
  Cost cost_of(const Op& op);

  // Walking: simulator.cpp.
  Runner make_runner(Count program, RendezvousTable& rendezvous_table, bool recorded) const;
  bool resume(Runner& runner);
  void enter(Runner& runner, BlockId id, Count times);
  void walk(Runner& runner, BlockId id, Count times);
  void end_run(Runner& runner);
  void run_kernel(Runner& runner, const Op& op, const Cost& cost);
  void post(Runner& runner, const Op& op, const Cost& cost);
  void post_copy(Runner& runner, const Op& op, const Cost& cost) const;
  Route& route_of(Runner& runner, const Comm& comm);
  void record(const Runner& runner, std::string_view label, double start_s) const;

  const Workload& workload_;
  const CostModel& costs_;
  Settings settings_;
  Placer placer_;
  std::size_t split_groups_;
  std::vector<BlockInfo> blocks_;
  std::vector<GroupInfo> groups_;
  std::vector<Count> woken_;
};

inline bool is_optimizer(const Op& op) { return is_optimizer(std::get<Kernel>(op.action)); }

/// Traffic beside a kernel slows it, unless its time was measured and so has that in it already.
inline Span kernel_span(const Op& op, const Cost& cost) {
  Span span = Span::of(cost);
  if (!std::holds_alternative<MeasuredTime>(std::get<Kernel>(op.action))) span.kernel_s = cost.device_s;
  return span;
}

}  // namespace tutti
