#include "workload/workload.hpp"

#include <algorithm>
#include <set>

namespace tutti {

struct Workload::Texts {
  std::set<std::string, std::less<>> all;
};

std::string_view name_of(MemoryKind kind) {
  constexpr std::string_view names[memory_kinds] = {"weights",     "gradients", "optimizer",
                                                    "activations", "buffers",   "kv_cache"};
  return names[static_cast<std::size_t>(kind)];
}

std::string_view name_of(Phase phase) { return phase == Phase::init ? "init" : "step"; }

GroupId Workload::add_role(std::string_view name, std::initializer_list<Axis> axes) {
  return add_role(name, std::vector<Axis>(axes));
}

GroupId Workload::add_role(std::string_view name, std::vector<Axis> axes) {
  std::erase_if(axes, [](const Axis& axis) { return axis.size == 1; });
  std::sort(axes.begin(), axes.end(), [](const Axis& a, const Axis& b) { return a.stride < b.stride; });
  Count size = 1;
  for (const Axis& axis : axes) size *= axis.ends_only ? 2 : axis.size;
  groups.push_back({.name = name, .axes = std::move(axes), .size = size});
  return static_cast<GroupId>(groups.size() - 1);
}

GroupId Workload::add_explicit_group(std::string_view name, std::vector<Count> members) {
  const auto size = static_cast<Count>(members.size());
  groups.push_back({.name = name, .members = std::move(members), .size = size});
  return static_cast<GroupId>(groups.size() - 1);
}

std::string_view Workload::keep(std::string_view text) {
  if (!texts_) texts_ = std::make_shared<Texts>();
  const auto known = texts_->all.find(text);
  return known != texts_->all.end() ? *known : *texts_->all.emplace(text).first;
}

}  // namespace tutti
