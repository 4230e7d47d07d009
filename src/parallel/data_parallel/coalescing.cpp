#include "parallel/data_parallel/coalescing.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "base/numbers.hpp"

namespace tutti {

std::vector<TypedBucket> fill_buckets_by_dtype(std::span<const TypedTensor> tensors, const BucketRule& rule) {
  struct Filling {
    TypedBucket open;
    Count cap = 0;
  };
  std::vector<TypedBucket> buckets;
  std::map<DType, Filling> fillings;
  for (std::size_t place = 0; place < tensors.size(); ++place) {
    const auto [dtype, elems] = tensors[place];
    auto& [open, cap] = fillings.try_emplace(dtype, Filling{{dtype}, rule.first_cap}).first->second;
    open.elems += elems;
    open.members.push_back(place);
    if (open.elems * bytes_of(dtype) < cap) continue;
    buckets.push_back(std::exchange(open, {dtype}));
    cap = rule.cap;
  }
  for (auto& [dtype, filling] : fillings) {
    if (!filling.open.members.empty()) buckets.push_back(std::move(filling.open));
  }
  return buckets;
}

void broadcast_coalesced(BlockBuilder& block, GroupId group, std::span<const TypedTensor> tensors) {
  constexpr Count piece_bytes = 250 * mib;
  std::vector<TypedBucket> pieces = fill_buckets_by_dtype(tensors, {.cap = piece_bytes});
  std::ranges::sort(pieces, {}, [](const TypedBucket& piece) { return piece.members.front(); });
  for (const TypedBucket& piece : pieces)
    block.broadcast("initial parameters and buffers", group, piece.dtype, piece.elems);
}

Count buffer_elems_of(std::span<const LoweredLayer* const> layers) {
  Count elems = 0;
  for (const LoweredLayer* layer : layers) {
    if (layer->module == nullptr) continue;
    for_each_module(layer->module->root, [&](const Module& module) { elems += module.buffer_elems; });
  }
  return elems;
}

}  // namespace tutti
