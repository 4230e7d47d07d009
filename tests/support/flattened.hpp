#pragma once

#include <map>
#include <utility>

#include "workload/flat.hpp"

namespace tutti {

/// The same workload with a program for every rank, explicit groups and no repetition.
inline Workload flattened(const Workload& workload) {
  Workload flat = workload;
  flat.program_stride = 1;
  flat.programs.clear();
  flat.blocks.clear();
  flat.groups.clear();
  std::map<std::pair<GroupId, Count>, GroupId> instances;
  const auto unroll = [&](Count rank, Phase phase) {
    Block block;
    OpCursor cursor(workload, rank, phase);
    while (const Op* op = cursor.next()) {
      auto* comm = std::get_if<Comm>(&block.ops.emplace_back(*op).action);
      auto* copy = std::get_if<Copy>(&block.ops.back().action);
      if (comm == nullptr && copy == nullptr) continue;
      GroupId& id = comm != nullptr ? comm->group : copy->stream;
      const Group& group = workload.groups[id];
      const auto [instance, is_new] = instances.try_emplace({id, member_at(group, rank, 0)});
      if (is_new) instance->second = flat.add_explicit_group(group.name, members_of(group, rank));
      id = instance->second;
    }
    flat.blocks.push_back(std::move(block));
    return static_cast<BlockId>(flat.blocks.size() - 1);
  };
  for (Count rank = 0; rank < workload.ranks; ++rank) {
    flat.programs.push_back({unroll(rank, Phase::init), unroll(rank, Phase::step), workload.program_of(rank).layers});
  }
  return flat;
}

}  // namespace tutti
