#include "predict/simulator.hpp"

#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "workload/flat.hpp"

namespace tutti {

Simulator::Simulator(const Workload& workload, const CostModel& costs, Settings settings)
    : workload_(workload),
      costs_(costs),
      settings_(settings),
      placer_(workload, costs.cluster()),
      split_groups_(settings.split_by_group ? workload.groups.size() : 0),
      blocks_(workload.blocks.size()),
      groups_(workload.groups.size()) {}

Simulator::Runner Simulator::make_runner(Count program, RendezvousTable& rendezvous_table, bool recorded) const {
  return {.state = RankState(workload_, first_rank_of(workload_, program), costs_.overlap_slowdown(), split_groups_,
                             settings_.timeline),
          .program = program,
          .rendezvous_table = &rendezvous_table,
          .recorded = recorded};
}

std::vector<RankState> Simulator::run_step() {
  const Count programs = std::ssize(workload_.programs);
  RendezvousTable rendezvous_table;
  std::vector<Runner> runners;
  runners.reserve(programs);  // The rendezvous table points at their states.
  for (Count program = 0; program < programs; ++program) {
    runners.push_back(make_runner(program, rendezvous_table, settings_.timeline != nullptr));
    const BlockId step = workload_.programs[program].step;
    if (step != no_block) walk(runners.back(), step, 1);
    woken_.push_back(programs - 1 - program);
  }
  while (!woken_.empty()) {
    const Count program = woken_.back();
    woken_.pop_back();
    resume(runners[program]);
  }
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

// Runs until the program ends (true) or must wait for another (false).
bool Simulator::resume(Runner& runner) {
  for (;;) {
    if (runner.awaited) {
      if (!runner.state.wait(runner.awaited->slot, runner.awaited->host)) return false;
      runner.awaited.reset();
    }
    if (runner.stack.empty()) return true;
    Frame& frame = runner.stack.back();
    const std::vector<Op>& ops = workload_.blocks[frame.block].ops;
    if (frame.next == ops.size()) {
      end_run(runner);
      continue;
    }
    const std::size_t index = frame.next++;
    const Op& op = ops[index];
    if (const auto* repeat = std::get_if<Repeat>(&op.action)) {
      enter(runner, repeat->block, repeat->times);
    } else if (const auto* wait = std::get_if<Wait>(&op.action)) {
      runner.awaited = *wait;
    } else if (std::holds_alternative<Comm>(op.action)) {
      post(runner, op, blocks_[frame.block].costs[index]);
    } else if (std::holds_alternative<Kernel>(op.action)) {
      run_kernel(runner, op, blocks_[frame.block].costs[index]);
    } else if (std::holds_alternative<Copy>(op.action)) {
      post_copy(runner, op, blocks_[frame.block].costs[index]);
    }
  }
}

void Simulator::enter(Runner& runner, BlockId id, Count times) {
  const BlockInfo& block = info(id, runner.program);
  const bool wanted_in_detail = runner.recorded && (settings_.detail != Detail::blocks || runner.shown_frames == 0);
  if (block.kind != BlockInfo::Kind::closed || wanted_in_detail || runner.state.uses(block.slots, block.groups)) {
    return walk(runner, id, times);
  }
  runner.state.run(block.span, times, block.split);
}

void Simulator::walk(Runner& runner, BlockId id, Count times) {
  const Block& block = workload_.blocks[id];
  const auto runs = static_cast<double>(times);
  runner.walked += runs * static_cast<double>(block.ops.size() + 1);
  if (runner.walked + (runs * blocks_[id].inner_walked) > most_walked_operations) {
    fail("with its repeats unrolled, a rank's step is past the limit of {} operations, too many to simulate",
         most_walked_operations);
  }
  std::vector<Cost>& costs = blocks_[id].costs;
  if (costs.empty()) {
    costs.reserve(block.ops.size());
    for (const Op& op : block.ops) {
      const bool measured = settings_.call_times != nullptr && std::holds_alternative<Comm>(op.action);
      costs.push_back(measured ? Cost{.device_s = (*settings_.call_times)[id][costs.size()]} : cost_of(op));
    }
  }
  const bool shown =
      runner.recorded && settings_.detail != Detail::operations && runner.shown_frames == 0 && !block.name.empty();
  runner.shown_frames += shown ? 1 : 0;
  runner.stack.push_back({id, 0, times, runner.state.clocks.device_s, shown});
}

void Simulator::end_run(Runner& runner) {
  check_interrupt();
  Frame& frame = runner.stack.back();
  if (frame.shown) record(runner, workload_.blocks[frame.block].name, frame.start_s);
  frame.next = 0;
  frame.start_s = runner.state.clocks.device_s;
  if (--frame.runs_left > 0) return;
  runner.shown_frames -= frame.shown ? 1 : 0;
  runner.stack.pop_back();
}

void Simulator::run_kernel(Runner& runner, const Op& op, const Cost& cost) {
  const Clocks before = runner.state.clocks;
  runner.state.run_kernel(kernel_span(op, cost), is_optimizer(op));
  if (runner.recorded && runner.shown_frames == 0)
    record(runner, op.label, std::max(before.device_s, before.host_s + cost.host_s));
}

void Simulator::post(Runner& runner, const Op& op, const Cost& cost) {
  const Comm& comm = std::get<Comm>(op.action);
  const bool blocks = comm.slot == no_slot;
  const bool transfer = is_point_to_point(comm.op);
  PendingOp pending{.op = &op, .stream = comm.group, .group = comm.group, .slot = blocks ? blocking_slot : comm.slot};
  pending.crosses = group_info(comm.group).parties > 1;
  pending.shown =
      runner.recorded && (runner.shown_frames == 0 || !blocks || pending.crosses || settings_.detail == Detail::calls);
  if (blocks && !comm.batch_continues) runner.awaited = Wait{.slot = blocking_slot};
  if (!transfer && !pending.crosses) {
    runner.state.post(pending, cost, comm.after);
    return;
  }
  // Sends in one direction queue behind each other. A receive only says from when on the receiver is ready.
  const Route& route = route_of(runner, comm);
  if (transfer)
    pending.stream = comm.op == Collective::send ? static_cast<Count>(groups_.size() + route.rendezvous) : no_stream;
  pending.unmet = !comm.buffered;
  const PendingOp& posted = runner.state.post(pending, transfer ? route.cost : cost, comm.after);
  runner.rendezvous_table->arrive(route.rendezvous, runner.state, runner.program, posted, woken_);
}

void Simulator::post_copy(Runner& runner, const Op& op, const Cost& cost) const {
  const Copy& copy = std::get<Copy>(op.action);
  const bool blocks = copy.slot == no_slot;
  if (blocks) runner.awaited = Wait{.slot = blocking_slot};
  runner.state.post(
      {.op = &op,
       .stream = copy.stream,
       .group = copy.stream,
       .slot = blocks ? blocking_slot : copy.slot,
       .is_copy = true,
       .shown = runner.recorded && (runner.shown_frames == 0 || !blocks || settings_.detail == Detail::calls)},
      cost, copy.after);
}

Simulator::Route& Simulator::route_of(Runner& runner, const Comm& comm) {
  const bool transfer = is_point_to_point(comm.op);
  const Collective op = transfer ? comm.op : Collective::barrier;
  const Count peer = transfer ? comm.peer : 0;
  auto route = std::find_if(runner.routes.begin(), runner.routes.end(), [&](const Route& known) {
    return known.group == comm.group && known.op == op && known.peer == peer;
  });
  if (route == runner.routes.end()) {
    const RendezvousTable::Id rendezvous = runner.rendezvous_table->find_or_add(
        rendezvous_of(workload_, comm, runner.program), group_info(comm.group).parties);
    route = runner.routes.insert(
        route, {comm.group, op, peer, rendezvous, transfer ? placer_.of_pair(comm, runner.program) : Placement{}});
  }
  if (transfer && route->bytes != comm.bytes()) {
    route->bytes = comm.bytes();
    route->cost = costs_.collective(comm.op, route->bytes, route->placement);
  }
  return *route;
}

void Simulator::record(const Runner& runner, std::string_view label, double start_s) const {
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
