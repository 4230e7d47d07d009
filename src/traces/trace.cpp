#include "traces/trace.hpp"

#include <algorithm>

#include "workload/flat.hpp"

namespace tutti {

RankList::RankList(std::vector<Count> ranks) : ranks_(std::make_shared<std::vector<Count>>(std::move(ranks))) {
  if (!empty()) highest_ = std::ranges::max(*ranks_);
}

const std::vector<Count>& RankList::ranks() const {
  static const std::vector<Count> none;
  return ranks_ ? *ranks_ : none;
}

std::string TraceGroup::name() const {
  if (!description.empty()) return description;
  return id.find_first_not_of("0123456789") == std::string::npos ? "group " + id : id;
}

std::uint32_t RankTrace::group(std::string_view id) {
  if (const auto known = group_index.find(id); known != group_index.end()) return known->second;
  groups.push_back({.id = std::string(id)});
  return group_index[std::string(id)] = static_cast<std::uint32_t>(groups.size() - 1);
}

std::uint32_t RankTrace::world_group() {
  const std::uint32_t index = group("world");
  groups[index].everyone = true;
  return index;
}

std::string_view RankTrace::keep(std::string_view label) {
  if (!labels) labels = std::make_unique<std::set<std::string, std::less<>>>();
  const auto known = labels->find(label);
  return known != labels->end() ? *known : *labels->emplace(label).first;
}

void RankTrace::add_time(std::string_view label, double seconds) {
  if (seconds > 0) entries.push_back({.kind = TraceEntry::Kind::compute, .seconds = seconds, .label = keep(label)});
}

void RankTrace::add_kernel(std::string_view label, const Kernel& kernel) {
  const auto detail = static_cast<std::uint32_t>(kernels.size());
  entries.push_back({.kind = TraceEntry::Kind::compute, .detail = detail, .label = keep(label)});
  kernels.push_back(kernel);
}

void RankTrace::add_wait(Count request) { entries.push_back({.kind = TraceEntry::Kind::wait, .request = request}); }

void RankTrace::set_splits(TraceEntry& call, std::vector<Count> send, std::vector<Count> recv) {
  if (send.empty() && recv.empty()) return;
  call.detail = static_cast<std::uint32_t>(splits.size());
  splits.push_back({std::move(send), std::move(recv)});
}

void RankTrace::block_unawaited_calls() {
  std::set<Count> awaited;
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    if (entry->kind == TraceEntry::Kind::wait) awaited.insert(entry->request);
    if (entry->is_call() && !awaited.contains(entry->request)) entry->request = unlisted;
  }
}

Count RankTrace::bytes_of_call(const TraceEntry& call) const {
  if (call.op == Collective::barrier) return 0;
  const Count members = std::max<Count>(groups[call.group].size, 1);
  const bool gathers = call.op == Collective::all_gather || call.op == Collective::gather;
  const bool scatters = call.op == Collective::reduce_scatter || call.op == Collective::scatter;
  Count elems = std::max({call.in_elems, call.out_elems, Count{0}});
  if ((gathers && call.out_elems == unlisted) || (scatters && call.in_elems == unlisted)) {
    if (__builtin_mul_overflow(elems, members, &elems)) return std::numeric_limits<Count>::max();
  }
  return __builtin_mul_overflow(elems, bytes_of(call.dtype), &elems) ? std::numeric_limits<Count>::max() : elems;
}

TraceEntry call_of_input_bytes(Collective op, Count bytes, std::optional<DType> dtype) {
  if (!dtype || bytes % bytes_of(*dtype) != 0) dtype = bytes % 2 == 0 ? DType::bf16 : DType::uint8;
  return {.op = op, .dtype = *dtype, .in_elems = bytes / bytes_of(*dtype)};
}

TraceEntry call_of_bytes(Collective op, Count bytes, std::optional<DType> dtype) {
  TraceEntry call = call_of_input_bytes(op, bytes, dtype);
  if (op == Collective::all_gather || op == Collective::gather) std::swap(call.in_elems, call.out_elems);
  return call;
}

std::optional<std::vector<Axis>> role_of_members(const std::vector<Count>& members, Count ranks) {
  Group role{.size = 1};
  const Count size = std::ssize(members);
  for (Count covered = 1; role.size < size;) {
    Axis axis{.stride = members[role.size] - members[0], .size = 2};
    if (axis.stride < covered || axis.stride % covered != 0) return std::nullopt;
    while (axis.size * role.size < size && members[axis.size * role.size] == members[0] + (axis.size * axis.stride)) {
      ++axis.size;
    }
    covered = axis.stride * axis.size;
    if (ranks % covered != 0) return std::nullopt;
    role.size *= axis.size;
    role.axes.push_back(axis);
  }
  if (size == 0 || members_of(role, members[0]) != members) return std::nullopt;
  return role.axes;
}

}  // namespace tutti
