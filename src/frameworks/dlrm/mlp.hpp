#pragma once

#include <vector>

#include "workload/builder.hpp"

namespace tutti::dlrm {

inline constexpr Count value_bytes = bytes_of(DType::fp32);

struct MlpLabels {
  std::string_view forward;
  std::string_view backward;
  std::string_view gradient;
};
inline constexpr MlpLabels bottom_labels{"bottom mlp", "bottom mlp backward", "bottom mlp gradient"};
inline constexpr MlpLabels top_labels{"top mlp", "top mlp backward", "top mlp gradient"};

/// Linears with an activation after each, which every rank holds whole.
class Mlp {
 public:
  Mlp(std::vector<Count> widths, Count samples, GroupId replicas, const MlpLabels& labels)
      : widths_(std::move(widths)), samples_(samples), replicas_(replicas), labels_(labels) {}

  Count parameters(bool with_biases) const;

  /// As PARAM does it: an all-reduce for each matrix, the first layer's first.
  void reduce_matrices(BlockBuilder& block) const;

  /// The set-up of a DistributedDataParallel around it.
  void wrap(BlockBuilder& block) const;
  void forward(BlockBuilder& block) const;
  /// Allocates the gradients, and posts each of DDP's buckets to `gradient_slot` once it is full.
  void backward(BlockBuilder& block, bool finds_input_gradient, bool reduces) const;

 private:
  /// Each layer's matrix and then its bias.
  std::vector<Count> tensor_elems() const;
  Count activation_bytes(std::size_t layer) const { return samples_ * widths_[layer] * value_bytes; }

  std::vector<Count> widths_;
  Count samples_;
  GroupId replicas_;
  MlpLabels labels_;
};

}  // namespace tutti::dlrm
