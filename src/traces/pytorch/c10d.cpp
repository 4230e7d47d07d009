#include "traces/pytorch/c10d.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/limits.hpp"
#include "logs/op_names.hpp"

namespace tutti::pytorch {

TraceEntry c10d_call(Collective op, std::span<const Argument> arguments, RankTrace& part) {
  static const Argument absent;
  const auto at = [&](std::size_t index) -> const Argument& {
    return index < arguments.size() ? arguments[index] : absent;
  };
  TraceEntry call{.op = op};
  if (op == Collective::barrier) return call;
  const bool in_place =
      op == Collective::all_reduce || op == Collective::broadcast || op == Collective::reduce || is_point_to_point(op);
  const Argument& input = at(in_place ? 0 : 1);  // Otherwise the output comes first.
  call.in_elems = input.elems;
  call.out_elems = at(0).elems;
  call.dtype = input.dtype.value_or(at(0).dtype.value_or(DType::boolean));
  if (op == Collective::all_to_all) part.set_splits(call, at(4).numbers, at(3).numbers);
  if (has_root(op) || is_point_to_point(op)) {
    call.peer = at(op == Collective::broadcast || is_point_to_point(op) ? 2 : 3).number;
    if (call.peer >= 0) call.peer_is = TraceEntry::Peer::position;
  }
  return call;
}

NamedCall call_of_name(std::string_view name) {
  const std::string_view bare = text_before(name.substr(name.rfind(':') + 1), " ");
  const std::optional<Collective> op = find_foreign_collective(bare);
  const bool moves_nothing = bare == "wait" || bare == "init" || bare == "coalesced" || bare == "check_for_nan";
  return {op, !op && !moves_nothing};
}

std::optional<Collective> op_of_name(std::string_view name, const RankTrace& part, Warnings& warnings) {
  const auto [op, is_unknown] = call_of_name(name);
  if (is_unknown) warnings.add(fmt::format("{}: calls of {:.60} are left out", part.source, name));
  return op;
}

Count elems_of_shapes(const Value& shapes, const Place& place) {
  if (!shapes.is_array()) place.reject("a tensor's shape must be a list");
  const Value::Array& items = shapes.as_array();
  const bool is_list = !items.empty() && items[0].is_array();
  Count elems = is_list ? 0 : 1;
  for (const Value& item : items) {
    const bool overflows =
        is_list ? __builtin_add_overflow(elems, elems_of_shapes(item, place), &elems)
                : __builtin_mul_overflow(elems, place.count(item.to_text(), "a dimension", limits::call_bytes), &elems);
    if (overflows || elems > limits::call_bytes)
      place.reject(fmt::format("a tensor has more than {} elements", limits::call_bytes));
  }
  return elems;
}

std::uint32_t note_group(RankTrace& part, std::string_view name, std::string_view description, Count size,
                         std::vector<Count> members) {
  const std::uint32_t index = part.group(name);
  TraceGroup& group = part.groups[index];
  if (group.size == 0) group.size = size > 0 ? size : std::ssize(members);
  if (group.members.empty() && std::ssize(members) == group.size) group.members = std::move(members);
  if (description == "default_pg") {
    group.everyone = true;
    group.description = "world";
    if (part.world == 0) part.world = group.size;
  } else if (!description.empty() && description != "undefined") {
    group.description = description;
  }
  return index;
}

void declare_group(RankTrace& part, const Fields& config) {
  const Count size = config.count_or("pg_size", limits::ranks, config.count_or("group_size", limits::ranks, 0));
  std::vector<Count> members = config.counts("ranks", limits::ranks - 1);
  const bool everyone = members.empty() && config.find("ranks") != nullptr;
  const std::string name = config.text(config.find("pg_name") != nullptr ? "pg_name" : "pg_id");
  const std::uint32_t index = note_group(part, name, config.text("pg_desc"), size, std::move(members));
  if (everyone) part.groups[index].everyone = true;
  if (everyone && part.world == 0) part.world = size;
}

std::vector<Count> strided_members(Count first, Count stride, Count size) {
  std::vector<Count> members;
  if (first < 0 || stride < 1 || first + ((size - 1) * stride) >= limits::ranks) return members;
  for (Count position = 0; position < size; ++position) members.push_back(first + (position * stride));
  return members;
}

GroupGuesser::GroupGuesser(RankTrace& part) : part_(part) {
  std::set<std::vector<Count>> seen;
  for (std::uint32_t index = 0; index < part.groups.size(); ++index) {
    const TraceGroup& group = part.groups[index];
    const bool everyone = group.everyone || group.size == part.world;
    if (group.size > 1 && seen.insert(everyone ? std::vector<Count>() : group.members.ranks()).second)
      distinct_.push_back(index);
  }
}

std::uint32_t GroupGuesser::group_of(const TraceEntry& call) {
  const Count shard = std::min(call.in_elems, call.out_elems);
  const bool shows_size = shard > 0 && (call.op == Collective::all_gather || call.op == Collective::reduce_scatter);
  const Count size = shows_size ? std::min(std::max(call.in_elems, call.out_elems) / shard, limits::ranks) : 0;
  if (size == 1) return note_group(part_, "self", "", 1, {});
  std::vector<std::uint32_t> possible = distinct_;
  if (size > 0) std::erase_if(possible, [&](std::uint32_t index) { return part_.groups[index].size != size; });
  if (possible.empty() && size > 0 && size < part_.world)
    return note_group(part_, fmt::format("size{}", size), "", size, {});
  if (distinct_.empty()) {
    part_.least_world = std::max(part_.least_world, size);
    return part_.world_group();
  }
  if (possible.size() == 1) return possible[0];
  const std::uint32_t unnamed = part_.group("unnamed");
  part_.groups[unnamed].lack =
      "the job has several groups, and the trace does not say which one some calls are in; "
      "give their members with --group unnamed=0,1,...";
  return unnamed;
}

}  // namespace tutti::pytorch
