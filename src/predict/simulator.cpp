#include "predict/simulator.hpp"

#include <bit>
#include <ranges>
#include <utility>

#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "workload/flat.hpp"

namespace tutti {
namespace {

[[noreturn, gnu::noinline]] void refuse_walk() {
  fail("with its repeats unrolled, a rank's step is past the limit of {} operations, too many to simulate",
       most_walked_operations);
}

}  // namespace

Simulator::Simulator(const Workload& workload, const CostModel& costs, Settings settings)
    : workload_(workload),
      costs_(costs),
      settings_(settings),
      placer_(workload, costs.cluster()),
      split_groups_(settings.split_by_group ? workload.groups.size() : 0),
      blocks_(workload.blocks.size()),
      groups_(workload.groups.size()) {}

Simulator::Runner Simulator::make_runner(Count program, RendezvousTable& rendezvous_table, bool recorded) const {
  constexpr std::size_t usual_depth = 4;
  Runner runner{.state = RankState(workload_, first_rank_of(workload_, program), costs_.overlap_slowdown(),
                                   split_groups_, settings_.timeline),
                .program = program,
                .rendezvous_table = &rendezvous_table,
                .recorded = recorded};
  runner.stack.reserve(usual_depth);
  return runner;
}

std::vector<RankState> Simulator::run_step() {
  const Count programs = std::ssize(workload_.programs);
  RendezvousTable rendezvous_table;
  std::vector<Runner> runners;
  runners.reserve(programs);  // The rendezvous table points at their states.
  for (Count program = 0; program < programs; ++program) {
    runners.push_back(make_runner(program, rendezvous_table, settings_.timeline != nullptr));
    runners.back().state.keeps_totals = !settings_.clocks_only;
    const BlockId step = workload_.programs[program].step;
    if (step != no_block) walk(runners.back(), step, 1);
    woken_.push_back(programs - 1 - program);
  }
  if (programs > 0 && !run_all(runners, rendezvous_table)) return {};
  std::vector<RankState> states;
  states.reserve(programs);
  for (Runner& runner : runners) {
    if (!resume(runner) || !runner.state.wait_for_all()) {
      fail("the workload deadlocks: rank {} waits for a call that no rank makes",
           first_rank_of(workload_, runner.program));
    }
    states.push_back(std::move(runner.state));
  }
  return states;
}

// The first program sets the pace, so that the moments at which all stand still are alike. Each is compared with an
// earlier one, which is kept for twice as long as the one before it: that finds a period of any length (Brent, 1980).
// False if it gave up.
bool Simulator::run_all(std::vector<Runner>& runners, RendezvousTable& rendezvous_table) {
  Runner& pacer = runners.front();
  pacer.paces = true;
  Snapshot now;
  Snapshot earlier;
  Count moments = 0;
  for (std::uint64_t holds = 0;; ++holds) {
    if (std::popcount(holds) <= 1 && ends_too_late(runners)) return false;
    while (!woken_.empty()) {
      const Count program = woken_.back();
      woken_.pop_back();
      resume(runners[program]);
    }
    if (!std::exchange(pacer.held, false)) return true;
    woken_.push_back(0);
    if (!settings_.skip_periods || pacer.recorded || !take_snapshot(now, runners, rendezvous_table)) {
      moments = 0;
    } else if (moments > 0 && now.skip_periods(earlier)) {
      ++steady_states_;
      moments = 0;
    } else if (std::has_single_bit(static_cast<std::uint64_t>(++moments))) {
      std::swap(now, earlier);
    }
  }
}

// By each program's clock, and the blocks that it has yet to begin.
bool Simulator::ends_too_late(const std::vector<Runner>& runners) {
  if (!settings_.limit_s) return false;
  return std::ranges::any_of(runners, [&](const Runner& runner) {
    double end_s = runner.state.clocks.device_s;
    for (const Frame& frame : runner.stack) {
      if (frame.runs_left > 1) end_s += static_cast<double>(frame.runs_left - 1) * least_time_s(frame.block);
      for (const Instruction* left = frame.next; left->kind != Instruction::Kind::end; ++left) {
        if (left->kind == Instruction::Kind::run || left->kind == Instruction::Kind::repeat)
          end_s += static_cast<double>(left->times) * least_time_s(left->index);
      }
    }
    return end_s > *settings_.limit_s;
  });
}

// False unless each program has runs of a steady frame before it.
bool Simulator::take_snapshot(Snapshot& snapshot, std::vector<Runner>& runners, RendezvousTable& rendezvous_table) {
  for (const Runner& runner : std::views::reverse(runners)) {
    if (runner.steady_depth == 0 || runner.stack[runner.steady_depth - 1].runs_left == 1) return false;
  }
  snapshot.clear();
  for (Runner& runner : runners) {
    snapshot.add_shape(std::ssize(runner.stack));
    for (Frame& frame : runner.stack) {
      snapshot.add_shape(std::bit_cast<Count>(frame.next));
      if (&frame == &runner.stack[runner.steady_depth - 1]) {
        snapshot.add_runs_left(frame.runs_left);
      } else {
        snapshot.add_shape(frame.runs_left);
      }
    }
    runner.state.add_to(snapshot);
  }
  rendezvous_table.add_to(snapshot);
  return true;
}

// Runs until the program ends (true), must wait for another, or is held. Nearly all of a simulation is spent here.
[[gnu::flatten]] bool Simulator::resume(Runner& runner) {
  using enum Instruction::Kind;
  const auto stop_at = [&](const Instruction* next) {
    runner.stack.back().next = next;
    return false;
  };
  while (!runner.held) {
    if (runner.stack.empty()) return true;
    const Instruction* next = runner.stack.back().next;
    for (;; ++next) {
      if (next->kind == exchange) {
        if (!runner.state.is_idle()) continue;
        if (!this->exchange(runner, *next)) return stop_at(next);
        next += next->times + 1;
      } else if (next->kind == run && runner.state.is_idle()) {
        runner.state.run(blocks_[next->index].span, 1, blocks_[next->index].split);
      } else if (next->kind == end) {
        break;
      } else if (next->kind == run || next->kind == repeat) {
        if (!run_closed(runner, next->index, next->times)) break;
      } else if (next->kind == meet) {
        this->meet(runner, calls_[next->index]);
      } else if (next->kind == wait) {
        if (!runner.state.wait(next->wait.slot, next->wait.host)) return stop_at(next);
      } else if (next->kind == post) {
        const Call& call = calls_[next->index];
        this->post(runner, call, call.cost, call.pending.stream);
      } else {
        run_kernel(runner, *calls_[next->index].pending.op, calls_[next->index].cost);
      }
    }
    runner.stack.back().next = next + 1;
    if (next->kind == end) {
      end_run(runner);
    } else {
      walk(runner, next->index, next->times);
    }
  }
  return false;
}

// False if the block must be walked.
bool Simulator::run_closed(Runner& runner, BlockId id, Count times) const {
  const BlockInfo& block = blocks_[id];
  if (block.kind != BlockInfo::Kind::closed) return false;
  const bool wanted_in_detail = runner.recorded && (settings_.detail != Detail::blocks || runner.shown_frames == 0);
  if (wanted_in_detail || runner.state.uses(block.slots, block.groups)) return false;
  runner.state.run(block.span, times, block.split);
  return true;
}

void Simulator::walk(Runner& runner, BlockId id, Count times) {
  constexpr Count least_steady_runs = 4;
  const BlockInfo& known = blocks_[id];
  const std::vector<Instruction>& instructions =
      known.instructions.empty() ? instructions_of(id, runner.program) : known.instructions;
  const auto runs = static_cast<double>(times);
  runner.walked += runs * static_cast<double>(instructions.size());
  if (runner.walked + (runs * known.inner_walked) > most_walked_operations) refuse_walk();
  const bool shown = runner.recorded && settings_.detail != Detail::operations && runner.shown_frames == 0 &&
                     !workload_.blocks[id].name.empty();
  runner.shown_frames += shown ? 1 : 0;
  runner.stack.emplace_back() = {id, shown, instructions.data(), times, runner.state.clocks.device_s};
  if (times >= least_steady_runs && runner.steady_depth == 0 && known.kind == BlockInfo::Kind::open)
    runner.steady_depth = runner.stack.size();
}

void Simulator::end_run(Runner& runner) {
  constexpr Count runs_between_checks = 64;
  Frame& frame = runner.stack.back();
  if (frame.runs_left % runs_between_checks == 1) check_interrupt();
  if (frame.shown) record(runner, workload_.blocks[frame.block].name, frame.start_s);
  const bool is_steady = runner.stack.size() == runner.steady_depth;
  if (--frame.runs_left > 0) {
    frame.next = blocks_[frame.block].instructions.data();
    frame.start_s = runner.state.clocks.device_s;
    runner.held = is_steady && runner.paces;
    return;
  }
  if (is_steady) runner.steady_depth = 0;
  runner.shown_frames -= frame.shown ? 1 : 0;
  runner.stack.pop_back();
}

void Simulator::run_kernel(Runner& runner, const Op& op, const Cost& cost) {
  const Clocks before = runner.state.clocks;
  runner.state.run_kernel(kernel_span(op, cost), is_optimizer(op));
  if (runner.recorded && runner.shown_frames == 0)
    record(runner, op.label, std::max(before.device_s, before.host_s + cost.host_s));
}

PendingOp& Simulator::post(Runner& runner, const Call& call, const Cost& cost, Count stream) const {
  PendingOp& pending = runner.state.post(call.pending, stream, cost, call.after);
  if (runner.recorded) {
    pending.shown = runner.shown_frames == 0 || pending.slot != blocking_slot || pending.crosses ||
                    settings_.detail == Detail::calls;
  }
  return pending;
}

Simulator::Route& Simulator::route_of(Runner& runner, const Call& call) {
  Route* route = runner.recent[call.way];
  if (route == nullptr || route->key != call.route) route = &find_route(runner, call);
  if (route->bytes != call.bytes && route->pair) cost_transfer(*route, call.bytes);
  return *route;
}

void Simulator::meet(Runner& runner, const Call& call) {
  const Route& route = route_of(runner, call);
  PendingOp& posted = post(runner, call, route.pair ? route.cost : call.cost, route.stream);
  runner.rendezvous_table->arrive(route.seat, runner.state, runner.program, posted, woken_);
}

bool Simulator::exchange(Runner& runner, const Instruction& instruction) {
  if (!runner.state.in_exchange()) {
    const auto transfer = [&](const Call& call) {
      const Route& route = route_of(runner, call);
      PendingOp& posted = runner.state.post_exchanged(call.pending, route.stream != no_stream, route.cost);
      runner.rendezvous_table->arrive(route.seat, runner.state, runner.program, posted, woken_);
    };
    const Call* calls = &calls_[instruction.index];
    transfer(calls[0]);
    if (instruction.times == 2) transfer(calls[1]);
  }
  return runner.state.end_exchange((&instruction)[instruction.times + 1].wait.host);
}

[[gnu::noinline]] void Simulator::record(const Runner& runner, std::string_view label, double start_s) const {
  constexpr std::size_t most_events = 5'000'000;
  if (settings_.timeline->size() >= most_events)
    fail("the timeline would have more than {} events; use a smaller batch or less detail", most_events);
  settings_.timeline->push_back({.rank = first_rank_of(workload_, runner.program),
                                 .stream = "compute",
                                 .label = label,
                                 .start_s = start_s,
                                 .end_s = runner.state.clocks.device_s});
}

}  // namespace tutti
