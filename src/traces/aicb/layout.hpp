#pragma once

#include <array>
#include <optional>

#include "base/warnings.hpp"
#include "traces/import_options.hpp"
#include "traces/trace.hpp"

// AICB and SimAI name groups by role, with ranks in the order tp, ep, dp, pp.

namespace tutti::aicb {

enum class Role : std::uint8_t { tp, dp, ep, ep_dp, ep_tp, embedding, pp, all };

/// AICB's names, in the order of the roles.
inline constexpr std::array<std::string_view, 8> role_names{"tp_group",    "dp_group",        "ep_group", "ep_dp_group",
                                                            "ep_tp_group", "embedding_group", "pp_group", "all"};

constexpr std::string_view name_of(Role role) { return role_names.at(static_cast<std::size_t>(role)); }

/// 0 stands for unknown.
struct Degrees {
  Count gpus = 0;
  Count tp = 0;
  Count dp = 0;
  Count pp = 0;
  Count ep = 0;
  bool of_inference = false;  ///< Its experts may lie on all of a stage's ranks.

  bool ep_spans_tp() const { return of_inference && ep == tp * dp; }
  Axis axis_of(Role role) const;
};

/// Adds to `part` the groups of the roles that it uses. What `stated` leaves open comes from the options or follows
/// from the rest; a group that still cannot be placed says so in its `lack`.
void place_groups(RankTrace& part, Degrees stated, const ImportOptions& options);

/// A workload as these formats must describe it.
class RoleMap {
 public:
  explicit RoleMap(const Workload& workload);

  const Degrees& degrees() const { return degrees_; }
  /// The smallest of `allowed` that holds all of the rank's partners in the group. Warns if it holds more.
  std::optional<Role> role_of(GroupId group, Count rank, std::initializer_list<Role> allowed, Warnings& warnings);

 private:
  const Workload& workload_;
  Degrees degrees_;
  std::map<std::pair<GroupId, Count>, std::optional<Role>> known_;
};

}  // namespace tutti::aicb
