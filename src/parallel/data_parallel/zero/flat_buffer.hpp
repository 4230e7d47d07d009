#pragma once

#include <span>
#include <vector>

#include "parallel/data_parallel/zero/engine.hpp"

namespace tutti::zero {

/// Stages 1 and 2 lay the trained parameters end to end and give each rank an equal part.
class FlatBuffer {
 public:
  struct Slice {
    Count owner = 0;
    Count elems = 0;
  };

  explicit FlatBuffer(const Engine& engine);

  Count part_elems() const { return part_elems_; }

  /// The parameters, cut where the parts meet. Neighbours with the same owner are joined.
  std::vector<Slice> slices(std::span<const std::size_t> parameters) const;

 private:
  const Engine* engine_;
  std::vector<Count> starts_;
  Count part_elems_ = 0;
};

}  // namespace tutti::zero
