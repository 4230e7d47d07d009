#include "parallel/data_parallel/zero/flat_buffer.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace tutti::zero {

FlatBuffer::FlatBuffer(const Engine& engine) : engine_(&engine), starts_(engine.parameters.size()) {
  const auto piles = engine.options.round_robin_gradients ? static_cast<std::size_t>(engine.ranks()) : 1;
  std::vector<std::size_t> trained;
  for (std::size_t parameter = 0; parameter < starts_.size(); ++parameter) {
    if (engine.trains(parameter)) trained.push_back(parameter);
  }
  Count end = 0;
  for (std::size_t pile = 0; pile < std::min(piles, trained.size()); ++pile) {
    for (std::size_t turn = pile; turn < trained.size(); turn += piles) {
      starts_[trained[turn]] = end;
      end += engine.elems_of(trained[turn]);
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
