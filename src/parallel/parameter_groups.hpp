#pragma once

#include "parallel/optimizer.hpp"

namespace tutti {

/// PyTorch's optimizers keep gradients and state in each parameter's own type, so there is a group for each type.
class ParameterGroups {
 public:
  explicit ParameterGroups(Optimizer optimizer) : optimizer_(std::move(optimizer)) {}

  /// `elems` are those of the parameter that this rank updates. A frozen one is passed over.
  void add(const LocalParameter& local, Count elems);

  Count tensors() const;
  Count gradient_bytes() const;
  /// That of the gradients' joint norm.
  DType widest_dtype() const;

  void allocate_state(BlockBuilder& block) const;
  void write_norm(BlockBuilder& block) const;
  void write_update(BlockBuilder& block) const;
  void write_matrix_exchange(BlockBuilder& block, GroupId shards, Count ranks) const;

 private:
  struct Group {
    Optimizer optimizer;
    OptimizerShare share;
  };

  Optimizer optimizer_;
  std::vector<Group> groups_;
};

}  // namespace tutti
