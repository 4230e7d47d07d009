#include "frameworks/dlrm/mlp.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "parallel/data_parallel/coalescing.hpp"
#include "parallel/slots.hpp"

namespace tutti::dlrm {

std::vector<Count> Mlp::tensor_elems() const {
  std::vector<Count> elems;
  for (std::size_t layer = 1; layer < widths_.size(); ++layer)
    elems.insert(elems.end(), {widths_[layer - 1] * widths_[layer], widths_[layer]});
  return elems;
}

Count Mlp::parameters(bool with_biases) const {
  Count elems = 0;
  for (std::size_t layer = 1; layer < widths_.size(); ++layer)
    elems += (widths_[layer - 1] + (with_biases ? 1 : 0)) * widths_[layer];
  return elems;
}

void Mlp::reduce_matrices(BlockBuilder& block) const {
  for (std::size_t layer = 1; layer < widths_.size(); ++layer)
    block.all_reduce(labels_.gradient, replicas_, DType::fp32, widths_[layer - 1] * widths_[layer], gradient_slot);
  block.wait(gradient_slot);
}

void Mlp::wrap(BlockBuilder& block) const {
  constexpr Count layer_dimensions = 3;
  std::vector<TypedTensor> tensors;
  for (const Count elems : tensor_elems()) tensors.push_back({DType::fp32, elems});
  block.allocate(MemoryKind::gradients, parameters(true) * value_bytes);  // The buckets.
  block.all_gather("check the number of parameters", replicas_, DType::int64, 1);
  block.broadcast("check sizes and strides", replicas_, DType::int64, 2 * layer_dimensions * (std::ssize(widths_) - 1));
  broadcast_coalesced(block, replicas_, tensors);
}

void Mlp::forward(BlockBuilder& block) const {
  block.allocate(MemoryKind::activations, activation_bytes(0));
  for (std::size_t layer = 1; layer < widths_.size(); ++layer) {
    block.allocate(MemoryKind::activations, activation_bytes(layer));
    block.compute(labels_.forward, Matmul{samples_, widths_[layer], widths_[layer - 1], 1, DType::fp32});
    block.compute(labels_.forward, ElementwiseKernel{2 * activation_bytes(layer)});
  }
}

void Mlp::backward(BlockBuilder& block, bool finds_input_gradient, bool reduces) const {
  std::vector<Count> bytes = tensor_elems();
  std::ranges::reverse(bytes);
  for (Count& size : bytes) size *= value_bytes;
  const std::vector<Bucket> buckets = fill_buckets(bytes, {.cap = 25 * mib, .first_cap = mib});
  auto bucket = reduces ? buckets.begin() : buckets.end();
  for (std::size_t layer = widths_.size() - 1; layer > 0; --layer) {
    const Count in = widths_[layer - 1];
    const Count out = widths_[layer];
    const Count scratch_bytes = activation_bytes(layer) + activation_bytes(layer - 1);
    block.allocate(MemoryKind::activations, scratch_bytes);
    block.allocate(MemoryKind::gradients, (in + 1) * out * value_bytes);
    // The activation's gradient, and its sum over the samples for the bias.
    block.compute(labels_.backward, ElementwiseKernel{4 * activation_bytes(layer), 2});
    if (layer > 1 || finds_input_gradient) block.compute(labels_.backward, Matmul{samples_, in, out, 1, DType::fp32});
    block.compute(labels_.backward, Matmul{out, in, samples_, 1, DType::fp32});
    block.free(MemoryKind::activations, scratch_bytes + activation_bytes(layer));
    for (; bucket != buckets.end() && bucket->end <= 2 * (widths_.size() - layer); ++bucket) {
      block.compute("fill bucket",
                    ElementwiseKernel{2 * bucket->size, static_cast<Count>(bucket->end - bucket->begin)});
      block.all_reduce(labels_.gradient, replicas_, DType::fp32, bucket->size / value_bytes, gradient_slot);
    }
  }
  block.free(MemoryKind::activations, activation_bytes(0));
}

}  // namespace tutti::dlrm
