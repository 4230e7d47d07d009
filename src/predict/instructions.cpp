#include <tuple>

#include "predict/simulator.hpp"

namespace tutti {
namespace {

/// All that `Placer::of_pair` sets differently within a job.
auto pair_facts(const Placement& pair) {
  return std::tie(pair.domains, pair.nodes, pair.span_nodes, pair.switches, pair.socket_sharers, pair.changes_rail);
}

Count route_key(const Comm& comm, const Workload& workload) {
  const Count direction = comm.op == Collective::send ? 1 : comm.op == Collective::recv ? 2 : 0;
  const Count peer = direction == 0 ? 0 : comm.peer % workload.groups[comm.group].size;
  return (peer * 3 + direction) * std::ssize(workload.groups) + comm.group;
}

const Comm* lone_transfer(const Op& op) {
  const auto* comm = std::get_if<Comm>(&op.action);
  return comm != nullptr && is_point_to_point(comm->op) && comm->slot == no_slot && !comm->buffered ? comm : nullptr;
}

/// The transfers of the exchange that begins at `index`, or 0.
Count exchange_size(const std::vector<Op>& ops, std::size_t index) {
  const Comm* first = lone_transfer(ops[index]);
  const auto* before = index > 0 ? std::get_if<Comm>(&ops[index - 1].action) : nullptr;
  if (first == nullptr || (before != nullptr && before->batch_continues)) return 0;
  if (!first->batch_continues) return 1;
  const Comm* second = lone_transfer(ops[index + 1]);
  return second != nullptr && !second->batch_continues && second->op != first->op ? 2 : 0;
}

}  // namespace

[[gnu::noinline]] const std::vector<Simulator::Instruction>& Simulator::instructions_of(BlockId id, Count program) {
  std::vector<Instruction>& known = blocks_[id].instructions;
  if (!known.empty()) return known;
  const std::size_t ops = workload_.blocks[id].ops.size();
  std::vector<Instruction> list;
  list.reserve(2 * ops + 8);
  for (std::size_t index = 0; index < ops; ++index) add_instructions(list, id, index, program);
  list.emplace_back();
  return known = std::move(list);
}

void Simulator::add_instructions(std::vector<Instruction>& list, BlockId id, std::size_t index, Count program) {
  using enum Instruction::Kind;
  const Op& op = workload_.blocks[id].ops[index];
  const auto add_call = [&](Instruction::Kind kind, const Call& call, Slot slot, bool waits) {
    list.push_back({.kind = kind, .index = static_cast<std::uint32_t>(calls_.size())});
    PendingOp& pending = calls_.emplace_back(call).pending;
    pending.op = &op;
    pending.slot = slot == no_slot ? blocking_slot : slot;
    if (slot == no_slot && waits) list.push_back({.kind = wait, .wait = {.slot = blocking_slot}});
  };
  if (const auto* inner = std::get_if<Repeat>(&op.action)) {
    // A short block is written out, where no timeline needs its name: entering it would cost as much as running it.
    constexpr std::size_t most_inlined = 16;
    const bool is_open = info(inner->block, program).kind == BlockInfo::Kind::open;
    const bool is_plain = inner->times == 1 && settings_.timeline == nullptr;
    if (is_open && is_plain) {
      const std::vector<Instruction>& body = instructions_of(inner->block, program);
      if (body.size() <= most_inlined) return static_cast<void>(list.insert(list.end(), body.begin(), body.end() - 1));
    }
    list.push_back({.kind = is_plain && !is_open ? run : repeat, .index = inner->block, .times = inner->times});
  } else if (const auto* awaited = std::get_if<Wait>(&op.action)) {
    if (awaited->slot == no_slot && !list.empty() && list.back().kind == wait) {
      list.back().wait.host = list.back().wait.host || awaited->host;
    } else {
      list.push_back({.kind = wait, .wait = *awaited});
    }
  } else if (std::holds_alternative<Kernel>(op.action)) {
    add_call(kernel, {.cost = cost_of(op)}, no_slot, false);
  } else if (const auto* copy = std::get_if<Copy>(&op.action)) {
    const PendingOp pending{.stream = copy->stream, .group = copy->stream, .is_copy = true};
    add_call(post, {pending, cost_of(op), copy->after}, copy->slot, true);
  } else if (const auto* comm = std::get_if<Comm>(&op.action)) {
    if (const Count transfers = settings_.timeline == nullptr ? exchange_size(workload_.blocks[id].ops, index) : 0)
      list.push_back({.kind = exchange, .index = static_cast<std::uint32_t>(calls_.size()), .times = transfers});
    const bool crosses = group_info(comm->group).parties > 1;
    const bool meets = crosses || is_point_to_point(comm->op);
    const PendingOp pending{
        .stream = comm->group, .group = comm->group, .unmet = meets && !comm->buffered, .crosses = crosses};
    const auto way = static_cast<std::uint8_t>((comm->op == Collective::send ? 2 : 0) + (comm->peer > 0 ? 1 : 0));
    const CallTimes* measured = settings_.call_times;
    const Cost cost = measured != nullptr ? Cost{.device_s = (*measured)[id][index]} : cost_of(op);
    add_call(meets ? meet : post, {pending, cost, comm->after, route_key(*comm, workload_), comm->bytes(), way},
             comm->slot, !comm->batch_continues);
  }
}

[[gnu::noinline]] Simulator::Route& Simulator::find_route(Runner& runner, const Call& call) {
  const auto known = std::ranges::find(runner.routes, call.route, &Route::key);
  return *(runner.recent[call.way] = known != runner.routes.end() ? &*known : &add_route(runner, call));
}

Simulator::Route& Simulator::add_route(Runner& runner, const Call& call) {
  constexpr std::size_t usual_routes = 8;
  const Comm& comm = std::get<Comm>(call.pending.op->action);
  const RendezvousTable::Seat seat = runner.rendezvous_table->join(rendezvous_of(workload_, comm, runner.program),
                                                                   comm.op, group_info(comm.group).parties);
  runner.routes.reserve(usual_routes);
  if (runner.routes.size() == runner.routes.capacity()) runner.recent = {};
  Route& route = runner.routes.emplace_back(Route{call.route, comm.group, seat});
  if (!is_point_to_point(comm.op)) return route;
  // Sends in one direction queue behind each other. A receive only says from when on the receiver is ready.
  route.stream = comm.op == Collective::send ? static_cast<Count>(groups_.size() + seat.rendezvous) : no_stream;
  const Placement placement = placer_.of_pair(comm, runner.program);
  const auto alike = [&](const Pair& pair) {
    return pair.op == comm.op && pair_facts(pair.placement) == pair_facts(placement);
  };
  route.pair = std::ranges::find_if(pairs_, alike) - pairs_.begin();
  if (route.pair == pairs_.size()) pairs_.push_back({comm.op, placement});
  return route;
}

[[gnu::noinline]] void Simulator::cost_transfer(Route& route, Count bytes) {
  Pair& pair = pairs_[*route.pair];
  if (pair.bytes != bytes) pair.cost = costs_.collective(pair.op, bytes, pair.placement);
  route.bytes = pair.bytes = bytes;
  route.cost = pair.cost;
}

}  // namespace tutti
