#include "parallel/data_parallel/zero/flat_buffer.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace tutti::zero {

FlatBuffer::FlatBuffer(const Engine& engine) : engine_(&engine), starts_(engine.parameters.size()) {
  const auto piles = engine.options.round_robin_gradients ? static_cast<std::size_t>(engine.ranks()) : 1;
  Count end = 0;
  for (std::size_t pile = 0; pile < std::min(piles, starts_.size()); ++pile) {
    for (std::size_t parameter = pile; parameter < starts_.size(); parameter += piles) {
      starts_[parameter] = end;
      end += engine.elems_of(parameter);
    }
  }
  // Parts hold an even number of elements, so that each starts on a 4-byte boundary.
  part_elems_ = round_up(end, 2 * engine.ranks()) / engine.ranks();
}

std::vector<FlatBuffer::Slice> FlatBuffer::slices(std::span<const std::size_t> parameters) const {
  std::vector<Slice> slices;
  for (const std::size_t parameter : parameters) {
    const Count end = starts_[parameter] + engine_->elems_of(parameter);
    for (Count start = starts_[parameter]; start < end;) {
      const Count owner = start / part_elems_;
      const Count elems = std::min(end, (owner + 1) * part_elems_) - start;
      if (slices.empty() || slices.back().owner != owner) slices.push_back({owner});
      slices.back().elems += elems;
      start += elems;
    }
  }
  return slices;
}

}  // namespace tutti::zero
