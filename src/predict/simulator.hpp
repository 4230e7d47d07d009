#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "predict/measured_step.hpp"
#include "predict/placement.hpp"
#include "predict/rank_state.hpp"
#include "predict/rendezvous_table.hpp"

namespace tutti {

/// Follows the first rank of each program through a step.
///
/// A block is *closed* if it needs no other program and leaves no call in flight. It is timed once, as a Span, and
/// then advances the clocks in one move, stretched by whatever traffic runs beside it. Other blocks are walked, until
/// all programs are in repeated blocks and their state recurs: the periods that remain are then skipped.
class Simulator {
 public:
  struct Settings {
    bool split_by_group = false;  ///< Keep TimeSplit::exposed_s.
    bool clocks_only = false;     ///< Keep no totals of time or work, which is faster.
    std::vector<TimelineEvent>* timeline = nullptr;
    Detail detail = Detail::blocks;
    const CallTimes* call_times = nullptr;  ///< In place of the cluster's.
    bool skip_periods = true;               ///< Never with a timeline.
    std::optional<double> limit_s;          ///< It may give up on a step that is sure to take longer.
  };

  /// The workload and the costs must outlive it.
  Simulator(const Workload& workload, const CostModel& costs, Settings settings);

  /// Each program's state at its end, or none if it gave up. Throws InputError on a deadlock.
  std::vector<RankState> run_step();

  /// How many times `run_step` found a steady state, and skipped what was left of it.
  Count steady_states() const { return steady_states_; }

  /// A time that no run of the block can beat: its closed blocks and kernels, with the host far ahead.
  double least_time_s(BlockId id);

 private:
  /// An operation of a block that is walked. A `run` repeats a closed block once, with no timeline. A blocking call is
  /// a post and a wait.
  struct Instruction {
    enum class Kind : std::uint8_t { run, repeat, kernel, post, meet, exchange, wait, end };
    Kind kind = Kind::end;
    Wait wait;
    std::uint32_t index = 0;  ///< Of the block that it repeats, or in `calls_`.
    Count times = 1;  ///< Of an exchange: its transfers. They and their wait follow, for a rank that is not idle.
  };

  /// A kernel, call or copy of a block that is walked, with what the walk needs at hand.
  struct Call {
    PendingOp pending;  ///< Of a kernel, only its `op`.
    Cost cost;
    Slot after = no_slot;
    Count route = 0;  ///< Of one that meets others: the same for the same group, direction and peer.
    Count bytes = 0;
    std::uint8_t way = 0;  ///< Tells a stage's sends and receives to either side apart.
  };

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
    std::vector<Instruction> instructions;  ///< Once the block has been walked.
    double least_time_s = -1;
    double inner_walked = 0;  ///< Operations of the open blocks that one run walks.
  };

  struct GroupInfo {
    Count parties = 0;  ///< 0 until first used.
    Placement placement;
    std::vector<std::tuple<Collective, Count, Cost>> costs;  ///< Of its first few calls, by their bytes.
  };

  /// What one program's sends, receives or collectives with other programs have in common.
  struct Route {
    Count key;
    Count stream;
    RendezvousTable::Seat seat;
    std::optional<std::size_t> pair;  ///< Of a send or receive: its index in `pairs_`.
    Count bytes = -1;                 ///< Of the last transfer, which took `cost`.
    Cost cost;
  };

  /// Sends or receives between ranks that lie alike.
  struct Pair {
    Collective op;
    Placement placement;
    Count bytes = -1;
    Cost cost;
  };

  struct Frame {
    BlockId block;
    bool shown;
    const Instruction* next;
    Count runs_left;
    double start_s;
  };

  struct Runner {
    RankState state;
    Count program;
    RendezvousTable* rendezvous_table;
    bool recorded;       ///< Its events go on the timeline.
    bool paces = false;  ///< It is `held` after each run of its steady frame, until no other program can go on.
    bool held = false;
    std::vector<Frame> stack;
    std::size_t steady_depth = 0;  ///< The stack's size up to its outermost block of many runs; 0 outside any.
    std::vector<Route> routes;
    std::array<Route*, 4> recent{};  ///< By Call::way.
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
  Cost collective_cost(const Comm& comm);

  // Preparing a walk: instructions.cpp.
  const std::vector<Instruction>& instructions_of(BlockId id, Count program);
  void add_instructions(std::vector<Instruction>& list, BlockId id, std::size_t index, Count program);
  Route& find_route(Runner& runner, const Call& call);
  Route& add_route(Runner& runner, const Call& call);
  void cost_transfer(Route& route, Count bytes);

  // Walking: simulator.cpp.
  Runner make_runner(Count program, RendezvousTable& rendezvous_table, bool recorded) const;
  bool run_all(std::vector<Runner>& runners, RendezvousTable& rendezvous_table);
  bool ends_too_late(const std::vector<Runner>& runners);
  static bool take_snapshot(Snapshot& snapshot, std::vector<Runner>& runners, RendezvousTable& rendezvous_table);
  bool resume(Runner& runner);
  bool run_closed(Runner& runner, BlockId id, Count times) const;
  void walk(Runner& runner, BlockId id, Count times);
  void end_run(Runner& runner);
  void run_kernel(Runner& runner, const Op& op, const Cost& cost);
  PendingOp& post(Runner& runner, const Call& call, const Cost& cost, Count stream) const;
  Route& route_of(Runner& runner, const Call& call);
  void meet(Runner& runner, const Call& call);
  bool exchange(Runner& runner, const Instruction& instruction);
  void record(const Runner& runner, std::string_view label, double start_s) const;

  const Workload& workload_;
  const CostModel& costs_;
  Settings settings_;
  Placer placer_;
  std::size_t split_groups_;
  std::vector<BlockInfo> blocks_;
  std::vector<GroupInfo> groups_;
  std::vector<Call> calls_;
  std::vector<Pair> pairs_;
  std::vector<Count> woken_;
  Count steady_states_ = 0;
};

inline bool is_optimizer(const Op& op) { return is_optimizer(std::get<Kernel>(op.action)); }

/// Traffic beside a kernel slows it, unless its time was measured and so has that in it already.
inline Span kernel_span(const Op& op, const Cost& cost) {
  Span span = Span::of(cost);
  if (!std::holds_alternative<MeasuredTime>(std::get<Kernel>(op.action))) span.kernel_s = cost.device_s;
  return span;
}

}  // namespace tutti
