#include <optional>

#include "predict/simulator.hpp"

namespace tutti {
namespace {

/// Where a call or a copy runs.
struct Posting {
  GroupId group;
  Slot slot;
  Slot after;
};

std::optional<Posting> posting_of(const Op& op) {
  if (const auto* comm = std::get_if<Comm>(&op.action)) return Posting{comm->group, comm->slot, comm->after};
  if (const auto* copy = std::get_if<Copy>(&op.action)) return Posting{copy->stream, copy->slot, copy->after};
  return std::nullopt;
}

}  // namespace

const Simulator::GroupInfo& Simulator::group_info(GroupId group) {
  GroupInfo& known = groups_[group];
  if (known.parties == 0)
    known = {programs_in(workload_, workload_.groups[group]), placer_.of_group(workload_.groups[group])};
  return known;
}

Cost Simulator::cost_of(const Op& op) {
  const auto issued = [&](Cost cost) {
    if (op.in_graph) cost.host_s = 0;
    return cost;
  };
  if (const auto* kernel = std::get_if<Kernel>(&op.action)) return issued(costs_.kernel(*kernel));
  if (const auto* copy = std::get_if<Copy>(&op.action)) return costs_.host_copy(copy->bytes, copy->pinned);
  const auto* comm = std::get_if<Comm>(&op.action);
  if (comm == nullptr || is_point_to_point(comm->op)) return {};
  return issued(collective_cost(*comm));
}

Cost Simulator::collective_cost(const Comm& comm) {
  constexpr std::size_t most_kept = 8;
  const Placement& placement = group_info(comm.group).placement;
  if (comm.routing) return cost_at(costs_, comm, placement);
  const Count bytes = comm.bytes();
  auto& known = groups_[comm.group].costs;
  for (const auto& [op, its_bytes, cost] : known) {
    if (op == comm.op && its_bytes == bytes) return cost;
  }
  const Cost cost = costs_.collective(comm.op, bytes, placement);
  if (known.size() < most_kept) known.emplace_back(comm.op, bytes, cost);
  return cost;
}

Simulator::BlockInfo& Simulator::info(BlockId id, Count program) {
  BlockInfo& block = blocks_[id];
  if (block.kind != BlockInfo::Kind::unknown) return block;
  const std::vector<Op>& ops = workload_.blocks[id].ops;
  const bool in_series = survey(block, ops, program);
  bool closed = !block.crosses && block.leaked == 0;
  if (closed && in_series) time_in_series(block, ops);
  if (closed && !in_series) closed = time_alone(block, id, program);
  std::vector<double>& exposed_s = block.split.exposed_s;
  while (!exposed_s.empty() && exposed_s.back() == 0) exposed_s.pop_back();  // Each run adds them up.
  block.kind = closed ? BlockInfo::Kind::closed : BlockInfo::Kind::open;
  return block;
}

// Finds what the block touches. True if each of its operations ends before the next one starts.
bool Simulator::survey(BlockInfo& block, const std::vector<Op>& ops, Count program) {
  bool in_series = true;
  const auto note = [&](std::uint64_t waited, std::uint64_t leaked) {
    block.slots |= waited | leaked;
    block.waited |= waited;
    block.leaked = (block.leaked & ~waited) | leaked;
  };
  for (const Op& op : ops) {
    if (const auto* repeat = std::get_if<Repeat>(&op.action)) {
      const BlockInfo& inner = info(repeat->block, program);
      in_series = in_series && inner.kind == BlockInfo::Kind::closed;
      if (inner.kind == BlockInfo::Kind::open) {
        const auto own = static_cast<double>(workload_.blocks[repeat->block].ops.size());
        block.inner_walked += static_cast<double>(repeat->times) * (own + inner.inner_walked);
      }
      block.crosses = block.crosses || inner.crosses;
      block.slots |= inner.slots;
      block.groups |= inner.groups;
      note(inner.waited, inner.leaked);
    } else if (const std::optional<Posting> posted = posting_of(op)) {
      const auto* comm = std::get_if<Comm>(&op.action);
      in_series = in_series && posted->slot == no_slot && (comm == nullptr || !is_point_to_point(comm->op));
      block.crosses = block.crosses || group_info(posted->group).parties > 1;
      block.groups |= RankState::bit_of(posted->group);
      if (posted->after != no_slot) block.slots |= RankState::bit_of(posted->after);
      if (posted->slot != no_slot) note(0, RankState::bit_of(posted->slot));
    } else if (const auto* wait = std::get_if<Wait>(&op.action); wait != nullptr && wait->slot != no_slot) {
      note(RankState::bit_of(wait->slot), 0);
    }
  }
  return in_series;
}

void Simulator::time_in_series(BlockInfo& block, const std::vector<Op>& ops) {
  TimeSplit& split = block.split;
  if (block.groups != 0) split.exposed_s.resize(split_groups_);
  for (const Op& op : ops) {
    if (const auto* repeat = std::get_if<Repeat>(&op.action)) {
      const BlockInfo& inner = blocks_[repeat->block];
      block.span.append(inner.span.repeated(repeat->times));
      add_to(split, inner.split, static_cast<double>(repeat->times));
    } else if (std::holds_alternative<Kernel>(op.action)) {
      const Cost cost = cost_of(op);
      block.span.append(kernel_span(op, cost));
      (is_optimizer(op) ? split.optimizer_s : split.compute_s) += cost.device_s;
    } else if (const std::optional<Posting> posted = posting_of(op)) {
      const Cost cost = cost_of(op);
      block.span.append(Span::of(cost));
      if (split_groups_ > 0) split.exposed_s[posted->group] += cost.device_s;
    } else if (const auto* wait = std::get_if<Wait>(&op.action); wait != nullptr && wait->host) {
      block.span.append({.host_after_device = 0});
    }
  }
  // What the parts leave of the length is the host's: after each synchronization, and before a call that holds kernels.
  split.host_s = block.span.device_after_device - split.compute_s - split.optimizer_s;
  for (const double exposed_s : split.exposed_s) split.host_s -= exposed_s;
}

// Walks the block twice from rest: with the host far ahead, and with no lead. False if it cannot end by itself.
bool Simulator::time_alone(BlockInfo& block, BlockId id, Count program) {
  RendezvousTable rendezvous_table;
  Runner ahead = make_runner(program, rendezvous_table, false);
  Runner level = make_runner(program, rendezvous_table, false);
  ahead.state.clocks.host_s = long_ago;
  for (Runner* runner : {&ahead, &level}) {
    walk(*runner, id, 1);
    if (!resume(*runner) || !rendezvous_table.all_met()) return false;
    if (runner == &ahead) level.routes = std::move(ahead.routes);
  }
  block.span = ahead.state.work;
  block.span.set_clocks(level.state.clocks, ahead.state.clocks);
  block.split = std::move(ahead.state.time);
  return true;
}

double Simulator::least_time_s(BlockId id) {
  if (id == no_block) return 0;
  BlockInfo& block = info(id, 0);
  if (block.kind == BlockInfo::Kind::closed) return block.span.device_after_device;
  if (block.least_time_s >= 0) return block.least_time_s;
  double total_s = 0;
  for (const Op& op : workload_.blocks[id].ops) {
    if (const auto* repeat = std::get_if<Repeat>(&op.action))
      total_s += static_cast<double>(repeat->times) * least_time_s(repeat->block);
    const std::optional<Posting> posted = posting_of(op);
    if (!posted || posted->slot == no_slot) total_s += cost_of(op).device_s;
  }
  return block.least_time_s = total_s;
}

}  // namespace tutti
