#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "workload/check.hpp"
#include "workload/flat.hpp"
#include "workload/rendezvous.hpp"

namespace tutti {
namespace {

using Finding = std::optional<std::string>;

constexpr Count most_in_one_op = Count{1} << 56;
constexpr int deepest_nesting = 64;

bool in_range(Count value, Count least, Count most) { return value >= least && value <= most; }

bool tiles(const Axis& axis, Count ranks) {
  return in_range(axis.stride, 1, ranks) && in_range(axis.size, 1, ranks) && ranks % (axis.stride * axis.size) == 0;
}

Finding malformed_role(const Workload& workload, const Group& group) {
  const Axis programs = workload.program_axis();
  const auto nested = [](Count a, Count b) { return std::max(a, b) % std::min(a, b) == 0; };
  Count span = 1;
  for (const Axis& axis : group.axes) {
    if (!tiles(axis, workload.ranks) || axis.stride % span != 0) return "its axes do not tile the ranks";
    if (!in_range(axis.end_inset, 0, axis.ends_only ? axis.size - 2 : 0)) return "an end_inset leaves no two ends";
    span = axis.stride * axis.size;
    for (const Count edge : {programs.stride, programs.stride * programs.size}) {
      if (programs.size > 1 && (!nested(axis.stride, edge) || !nested(span, edge)))
        return "its axes cut across the programs";
    }
    if (axis.end_inset > 0 && (axis.stride != programs.stride || axis.size != programs.size)) {
      return "only the axis of the programs may have an end_inset";
    }
  }
  return std::nullopt;
}

Finding malformed_group(const Workload& workload, const Group& group) {
  if (group.members.empty()) return malformed_role(workload, group);
  std::vector<Count> sorted = group.members;
  std::sort(sorted.begin(), sorted.end());
  if (sorted.front() < 0 || sorted.back() >= workload.ranks)
    return fmt::format("a member is not among the {} ranks", workload.ranks);
  if (std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end()) return "it lists a rank twice";
  const Count ranks_per_program = workload.ranks / std::ssize(workload.programs);
  if (programs_in(workload, group) * ranks_per_program != group.size)
    return "it lists only some of the ranks that share a program";
  return std::nullopt;
}

Finding malformed_splits(const Workload& workload, const Comm& comm, Count size) {
  if (comm.splits >= workload.splits.size()) return "its splits do not exist";
  const Splits& splits = workload.splits[comm.splits];
  const bool both = comm.op == Collective::all_to_all;
  const bool sends = both || comm.op == Collective::reduce_scatter || comm.op == Collective::scatter;
  const bool receives = both || comm.op == Collective::all_gather || comm.op == Collective::gather;
  if (!sends && !receives) return "it cannot have uneven splits";
  if (!tiles(splits.rows, workload.ranks)) return "the rows of its splits do not tile the ranks";
  if (!splits.for_member.empty()) {
    if (both && std::ssize(splits.for_member) == size && splits.rows.size == size) return std::nullopt;
    return "its splits do not give a count for each member";
  }
  for (const auto& [matrix, needed] : {std::pair{&splits.send, sends}, std::pair{&splits.recv, receives}}) {
    if (std::ssize(*matrix) != (needed ? splits.rows.size : 0)) return "its splits have the wrong number of rows";
    for (const std::vector<Count>& row : *matrix) {
      const auto sound = [&](Count elems) { return in_range(elems, 0, most_in_one_op / size); };
      if (std::ssize(row) != size || !std::all_of(row.begin(), row.end(), sound))
        return "its splits do not give a count for each member";
    }
  }
  return std::nullopt;
}

bool sizes_suit(const Comm& comm, Count size) {
  const auto is_shard = [&](Count shard, Count whole) { return whole % size == 0 && whole / size == shard; };
  switch (comm.op) {
    case Collective::all_gather:
      return is_shard(comm.in_elems, comm.out_elems);
    case Collective::reduce_scatter:
      return is_shard(comm.out_elems, comm.in_elems);
    case Collective::gather:  // Only the root need state the whole.
      return comm.out_elems == 0 || is_shard(comm.in_elems, comm.out_elems);
    case Collective::scatter:
      return comm.in_elems == 0 || is_shard(comm.out_elems, comm.in_elems);
    case Collective::all_to_all:
      return comm.in_elems == comm.out_elems && comm.in_elems % size == 0;
    case Collective::send:
      return comm.out_elems == 0;
    case Collective::recv:
      return comm.in_elems == 0;
    default:
      return comm.in_elems == comm.out_elems;
  }
}

bool valid_slot(Slot slot) { return slot == no_slot || slot < slot_count; }

Finding malformed_routing(const Comm& comm) {
  constexpr Count most_experts = Count{1} << 16;
  const TokenRouting& routing = comm.routing;
  if (comm.op != Collective::all_to_all) return "only an all-to-all can have a routing";
  if (routing.token_bytes > 0 && routing.experts <= most_experts && in_range(routing.top_k, 1, routing.experts) &&
      routing.groups <= most_experts && in_range(routing.top_groups, 1, routing.groups)) {
    return std::nullopt;
  }
  return "its routing needs token_bytes above 0, top_k of at most 2^16 experts, and top_groups of as many groups";
}

Finding malformed_comm(const Workload& workload, const Comm& comm, const Op* following) {
  if (comm.group >= workload.groups.size()) return "its group does not exist";
  const Count size = workload.groups[comm.group].size;
  if (!valid_slot(comm.slot) || !valid_slot(comm.after)) return fmt::format("slots must be below {}", slot_count);
  if (!in_range(comm.in_elems, 0, most_in_one_op) || !in_range(comm.out_elems, 0, most_in_one_op))
    return "an element count is negative or above 2^56";
  if (has_root(comm.op) && !in_range(comm.peer, 0, size - 1))
    return fmt::format("its root {} is not among {} members", comm.peer, size);
  if (is_point_to_point(comm.op) && (comm.peer % size == 0 || !in_range(comm.peer, -size, size)))
    return "its peer is not another member";
  if (comm.batch_continues) {
    const Comm* next = following != nullptr ? std::get_if<Comm>(&following->action) : nullptr;
    if (next == nullptr || !is_point_to_point(comm.op) || !is_point_to_point(next->op) || next->slot != comm.slot ||
        next->group != comm.group) {
      return "its batch does not go on with a send or receive of the same group and slot";
    }
  }
  if (Finding finding = comm.routing ? malformed_routing(comm) : std::nullopt) return finding;
  if (comm.splits != no_splits) return malformed_splits(workload, comm, size);
  if (sizes_suit(comm, size)) return std::nullopt;
  return fmt::format("{} elements in and {} out do not suit {} among {} ranks", comm.in_elems, comm.out_elems,
                     name_of(comm.op), size);
}

Finding malformed_copy(const Workload& workload, const Copy& copy) {
  if (copy.stream >= workload.groups.size() || workload.groups[copy.stream].size != 1)
    return "its stream must be a group of one rank";
  if (!valid_slot(copy.slot) || !valid_slot(copy.after)) return fmt::format("slots must be below {}", slot_count);
  if (!in_range(copy.bytes, 0, most_in_one_op)) return "its bytes are negative or above 2^56";
  return std::nullopt;
}

Finding malformed_kernel(const Kernel& kernel) {
  Finding finding;
  const auto check_field = [&]<typename Field>(std::string_view name, const Field& value, auto...) {
    if constexpr (std::is_same_v<Field, Count> || std::is_same_v<Field, double>) {
      if (!(value >= 0 && value <= static_cast<Field>(most_in_one_op)))
        finding = fmt::format("{} is {}, but must be from 0 to 2^56", name, value);
    }
  };
  std::visit([&]<typename Shape>(const Shape& shape) { Shape::fields(shape, check_field); }, kernel);
  return finding;
}

Finding malformed_op(const Workload& workload, BlockId id, std::size_t index) {
  const std::vector<Op>& ops = workload.blocks[id].ops;
  const auto& action = ops[index].action;
  if (const auto* comm = std::get_if<Comm>(&action))
    return malformed_comm(workload, *comm, index + 1 < ops.size() ? &ops[index + 1] : nullptr);
  if (const auto* kernel = std::get_if<Kernel>(&action)) return malformed_kernel(*kernel);
  if (const auto* copy = std::get_if<Copy>(&action)) return malformed_copy(workload, *copy);
  if (const auto* wait = std::get_if<Wait>(&action); wait != nullptr && !valid_slot(wait->slot))
    return fmt::format("slots must be below {}", slot_count);
  if (const auto* memory = std::get_if<Memory>(&action);
      memory != nullptr && !in_range(memory->bytes, -most_in_one_op, most_in_one_op))
    return "it moves more than 2^56 bytes";
  if (const auto* repeat = std::get_if<Repeat>(&action);
      repeat != nullptr && (repeat->block >= id || repeat->times < 1))
    return "it must run an earlier block at least once";
  return std::nullopt;
}

Finding malformed_blocks(const Workload& workload) {
  std::vector<int> depths(workload.blocks.size(), 1);
  for (BlockId id = 0; id < workload.blocks.size(); ++id) {
    const std::vector<Op>& ops = workload.blocks[id].ops;
    for (std::size_t index = 0; index < ops.size(); ++index) {
      if (const Finding finding = malformed_op(workload, id, index)) {
        return fmt::format("block {}, operation {} ({}): {}", id, index, ops[index].label, *finding);
      }
      if (const auto* repeat = std::get_if<Repeat>(&ops[index].action))
        depths[id] = std::max(depths[id], depths[repeat->block] + 1);
    }
    if (depths[id] > deepest_nesting) return fmt::format("block {} nests more than {} deep", id, deepest_nesting);
  }
  return std::nullopt;
}

Finding outside_group(const Workload& workload, Count program, BlockId root, std::vector<Count>& last_visitor) {
  if (root == no_block || last_visitor[root] == program) return std::nullopt;
  last_visitor[root] = program;
  const Count rank = first_rank_of(workload, program);
  for (const Op& op : workload.blocks[root].ops) {
    if (const auto* repeat = std::get_if<Repeat>(&op.action)) {
      if (Finding finding = outside_group(workload, program, repeat->block, last_visitor)) return finding;
    } else if (const auto* comm = std::get_if<Comm>(&op.action)) {
      const Group& group = workload.groups[comm->group];
      if (position_in(group, rank) < 0)
        return fmt::format("rank {} calls {} in the group {}, of which it is no member", rank, name_of(comm->op),
                           group.name);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> find_validation_error(const Workload& workload) {
  if (!in_range(workload.ranks, 1, max_gpus))
    return fmt::format("it has {} ranks, but must have 1 to {}", workload.ranks, max_gpus);
  if (!tiles(workload.program_axis(), workload.ranks)) {
    return fmt::format("{} programs at a stride of {} do not tile {} ranks", workload.programs.size(),
                       workload.program_stride, workload.ranks);
  }
  for (const Group& group : workload.groups) {
    if (const Finding finding = malformed_group(workload, group))
      return fmt::format("group {}: {}", group.name, *finding);
  }
  if (Finding finding = malformed_blocks(workload)) return finding;
  std::vector<Count> last_visitor(workload.blocks.size(), -1);
  for (Count program = 0; program < std::ssize(workload.programs); ++program) {
    for (const Phase phase : {Phase::init, Phase::step}) {
      const BlockId root = workload.programs[program].block_of(phase);
      if (root != no_block && root >= workload.blocks.size())
        return fmt::format("program {} runs block {}, which does not exist", program, root);
      if (Finding finding = outside_group(workload, program, root, last_visitor)) return finding;
    }
  }
  return std::nullopt;
}

}  // namespace tutti
