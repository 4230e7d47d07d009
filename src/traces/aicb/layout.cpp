#include "traces/aicb/layout.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/limits.hpp"
#include "workload/flat.hpp"

namespace tutti::aicb {
namespace {

bool uses(const RankTrace& part, Role role) { return part.group_index.contains(name_of(role)); }

void fill_from_options(Degrees& degrees, const ImportOptions& options) {
  const auto fill = [](Count& degree, const Given<Count>& given) {
    if (given && degree != 0 && degree != *given) given.reject(fmt::format("the file has {}", degree));
    degree = given.value_or(degree);
  };
  fill(degrees.gpus, options.gpus);
  fill(degrees.tp, options.tp);
  fill(degrees.dp, options.dp);
  fill(degrees.pp, options.pp);
  fill(degrees.ep, options.ep);
}

/// Gives what is missing, if anything is.
std::string derive(Degrees& degrees, const RankTrace& part, Count started_ranks) {
  if (degrees.tp == 0 && !uses(part, Role::tp)) degrees.tp = 1;
  if (degrees.gpus == 0 && degrees.dp == 0) degrees.gpus = started_ranks;
  const bool shows_replicas = uses(part, Role::dp) || uses(part, Role::ep) || uses(part, Role::ep_dp) ||
                              uses(part, Role::ep_tp) || uses(part, Role::all);
  if (degrees.gpus == 0 && degrees.dp == 0 && !shows_replicas) degrees.dp = 1;
  const bool pp_follows = degrees.gpus != 0 && degrees.tp != 0 && degrees.dp != 0;
  if (degrees.pp == 0 && pp_follows) degrees.pp = std::max<Count>(degrees.gpus / degrees.tp / degrees.dp, 1);
  if (degrees.pp == 0 && uses(part, Role::pp))
    return "does not say how many pipeline stages there are; give that with --pp";
  degrees.pp = std::max<Count>(degrees.pp, 1);
  if (degrees.tp == 0 && degrees.gpus != 0 && degrees.dp != 0) degrees.tp = degrees.gpus / degrees.dp / degrees.pp;
  if (degrees.tp == 0) return "does not give the size of its tensor-parallel group; give that with --tp";
  if (degrees.gpus == 0 && degrees.dp == 0) return "does not say how many ranks the job has; give that with --gpus";
  if (degrees.dp == 0) degrees.dp = degrees.gpus / degrees.tp / degrees.pp;
  if (degrees.gpus == 0) degrees.gpus = degrees.tp * degrees.dp * degrees.pp;
  if (degrees.gpus != degrees.tp * degrees.dp * degrees.pp || degrees.gpus > limits::ranks) {
    return fmt::format("tp {} x dp {} x pp {} does not make {} ranks, up to {}; see --gpus, --tp and --pp", degrees.tp,
                       degrees.dp, degrees.pp, degrees.gpus, limits::ranks);
  }
  return {};
}

std::string expert_lack(const Degrees& degrees) {
  if (degrees.ep == 0) return "does not give the size of its expert group; give that with --ep";
  return degrees.dp % degrees.ep == 0 || degrees.ep_spans_tp()
             ? ""
             : fmt::format("ep {} does not divide dp {}", degrees.ep, degrees.dp);
}

bool is_role_name(std::string_view name, std::string_view role) {
  return name == role || (name.starts_with(role) && name.substr(role.size()) == "_group");
}

bool joins_experts(const Group& group) { return is_role_name(group.name, "ep") || group.name == "etp-ep"; }

Group group_of_axis(Axis axis) { return {.axes = {axis}, .size = axis.ends_only ? 2 : axis.size}; }

}  // namespace

Axis Degrees::axis_of(Role role) const {
  switch (role) {
    case Role::tp:
      return {1, tp};
    case Role::dp:
      return {tp, dp};
    case Role::ep:
      return {ep_spans_tp() ? 1 : tp, ep};
    case Role::ep_dp:
      return {tp * ep, std::max<Count>(dp / ep, 1)};
    case Role::ep_tp:
      return {1, tp * ep};
    case Role::embedding:
      return {tp * dp, pp, pp > 2};
    case Role::pp:
      return {tp * dp, pp};
    default:
      return {1, gpus};
  }
}

void place_groups(RankTrace& part, Degrees stated, const ImportOptions& options) {
  part.world = stated.gpus;
  fill_from_options(stated, options);
  const std::string lack = derive(stated, part, options.started_ranks.value_or(0));
  if (stated.gpus <= limits::ranks) part.least_world = stated.gpus;
  for (TraceGroup& group : part.groups) {
    const auto role = static_cast<Role>(std::ranges::find(role_names, group.id) - role_names.begin());
    const bool of_experts = role == Role::ep || role == Role::ep_dp || role == Role::ep_tp;
    group.lack = lack.empty() && of_experts ? expert_lack(stated) : lack;
    if (role == Role::tp) group.size = stated.tp;
    if (!group.lack.empty()) continue;
    Axis axis = stated.axis_of(role);
    // A program that the middle stages run too needs a group for those.
    if (axis.ends_only && part.span != stated.tp * stated.dp) {
      axis = axis.size % 2 == 0 ? Axis{axis.stride * axis.size / 2, 2} : Axis{axis.stride, axis.size};
    }
    group.axes = {axis};
    group.size = group_of_axis(axis).size;
  }
}

RoleMap::RoleMap(const Workload& workload) : workload_(workload), degrees_{.gpus = workload.ranks, .pp = 1, .ep = 1} {
  const Count programs = std::ssize(workload.programs);
  const bool by_role = std::ranges::all_of(workload.groups, [](const Group& group) { return group.members.empty(); });
  // Replicas that each have a program, as DLRM's do, are no stages.
  const bool all_replicas = std::ranges::any_of(
      workload.groups, [&](const Group& group) { return group.name == "dp" && group.size == workload.ranks; });
  if (by_role && !all_replicas && programs * workload.program_stride == workload.ranks) degrees_.pp = programs;
  const Count stage = workload.ranks / degrees_.pp;
  Count neighbours = 1;
  Count expert_span = 1;
  for (const Group& group : workload.groups) {
    if (group.size == 1 || position_in(group, 0) != 0 || stage % group.size != 0) continue;
    const Count last = member_at(group, 0, group.size - 1);
    if (is_role_name(group.name, "tp")) degrees_.tp = group.size;
    if (joins_experts(group)) expert_span = std::max(expert_span, last + member_at(group, 0, 1));
    const bool has_role = !workload.framework.empty() || joins_experts(group) || group.name.starts_with("dp") ||
                          is_role_name(group.name, "cp");
    if (!has_role && neighbours == 1 && group.size < stage && last == group.size - 1) neighbours = group.size;
  }
  // A trace may not name its groups.
  if (degrees_.tp == 0) degrees_.tp = neighbours;
  degrees_.dp = stage / degrees_.tp;
  // These formats always split an expert over tp, so their ep is what spans the same ranks with that.
  if (expert_span % degrees_.tp == 0 && stage % expert_span == 0) degrees_.ep = expert_span / degrees_.tp;
}

std::optional<Role> RoleMap::role_of(GroupId group, Count rank, std::initializer_list<Role> allowed,
                                     Warnings& warnings) {
  const auto [known, is_new] = known_.try_emplace({group, rank});
  if (!is_new) return known->second;
  const Group& own = workload_.groups[group];
  const std::vector<Count> members = members_of(own, rank);
  Count best_size = 0;
  for (const Role role : allowed) {
    const Group candidate = group_of_axis(degrees_.axis_of(role));
    const bool holds_all = std::ranges::all_of(members, [&](Count member) {
      return position_in(candidate, member) >= 0 && member_at(candidate, member, 0) == member_at(candidate, rank, 0);
    });
    const bool named =
        candidate.size == best_size &&
        (role == Role::ep ? joins_experts(own)
                          : name_of(role).starts_with(own.name) && role != Role::ep_dp && role != Role::ep_tp);
    if (!holds_all || (best_size != 0 && candidate.size >= best_size && !named)) continue;
    best_size = candidate.size;
    known->second = role;
  }
  // Each rank sends as much among every tp-th of the same ranks, so about the same leaves each node.
  if (!known->second && joins_experts(own) && degrees_.ep > 1) {
    known->second = Role::ep;
    best_size = degrees_.ep;
  }
  if (known->second && best_size != own.size) {
    warnings.add(fmt::format("the format has no group like {}, of {} ranks, so its calls are written for {}, of {}",
                             own.name, own.size, name_of(*known->second), best_size));
  }
  return known->second;
}

}  // namespace tutti::aicb
