#include "parallel/parameter_groups.hpp"

#include <algorithm>

namespace tutti {

void ParameterGroups::add(const LocalParameter& local, Count elems) {
  if (!local.trained()) return;
  auto group = std::ranges::find(groups_, local.dtype, [](const Group& each) { return each.optimizer.weight_dtype; });
  if (group == groups_.end()) {
    group = groups_.insert(group, {optimizer_, {.tensors = 0}});
    group->optimizer.weight_dtype = group->optimizer.gradient_dtype = group->optimizer.state_dtype = local.dtype;
  }
  group->optimizer.include(local);
  group->share.elems += elems;
  ++group->share.tensors;
  group->share.largest_elems = std::max(group->share.largest_elems, elems);
}

Count ParameterGroups::tensors() const {
  Count tensors = 0;
  for (const Group& group : groups_) tensors += group.share.tensors;
  return tensors;
}

Count ParameterGroups::gradient_bytes() const {
  Count bytes = 0;
  for (const auto& [optimizer, share] : groups_) bytes += share.elems * bytes_of(optimizer.gradient_dtype);
  return bytes;
}

DType ParameterGroups::widest_dtype() const {
  return groups_.size() == 1 ? groups_.front().optimizer.gradient_dtype : DType::fp32;
}

void ParameterGroups::allocate_state(BlockBuilder& block) const {
  for (const auto& [optimizer, share] : groups_) optimizer.allocate_state(block, share.elems);
}

void ParameterGroups::write_norm(BlockBuilder& block) const {
  for (const auto& [optimizer, share] : groups_) optimizer.write_norm(block, share);
}

void ParameterGroups::write_update(BlockBuilder& block) const {
  for (const auto& [optimizer, share] : groups_) optimizer.write_update(block, share);
}

void ParameterGroups::write_matrix_exchange(BlockBuilder& block, GroupId shards, Count ranks) const {
  for (const auto& [optimizer, share] : groups_) optimizer.write_matrix_exchange(block, shards, ranks, share.elems);
}

}  // namespace tutti
