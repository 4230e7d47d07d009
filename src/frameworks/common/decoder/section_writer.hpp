#pragma once

#include "base/numbers.hpp"
#include "frameworks/common/transformer.hpp"
#include "workload/builder.hpp"

namespace tutti::decoder {

using Stack = LayerRules::Stack;

inline constexpr Slot gather_slot = 0;
inline constexpr Slot reduce_slot = 1;
inline constexpr Slot context_slot = 2;
inline constexpr Count fp32_width = bytes_of(DType::fp32);

/// One rank's view of one micro-batch.
struct Setting {
  const Job* job = nullptr;
  const Model* model = nullptr;
  const LayerGroups* groups = nullptr;
  const LayerRules* rules = nullptr;
  DType dtype = DType::bf16;
  Count width = 0;        ///< Bytes of one element of an activation.
  Count state_width = 0;  ///< Bytes of one element of the hidden states between layers.
  Count tp = 1;
  bool sequence_parallel = false;
  Count tokens = 0;      ///< Those that enter a tensor-parallel product.
  Count own_tokens = 0;  ///< Those that enter a norm: under sequence parallelism, a share of `tokens`.

  Count state_elems() const { return own_tokens * model->hidden; }
  Count shard(Count whole) const { return ceil_div(whole, tp); }
  bool runs(Stack stack) const { return rules->stack == stack; }
  bool compiled() const { return runs(Stack::pytorch) && job->fused_kernels; }
  bool eager() const { return runs(Stack::pytorch) && !job->fused_kernels; }
  /// Whether weight gradients are added to a buffer of their own, as they always are in Megatron.
  bool buffers_gradients() const { return rules->accumulates_in_fp32 || runs(Stack::megatron); }
  /// Bytes that a cast of one activation element to or from fp32 moves.
  Count cast_bytes() const { return width < fp32_width ? width + fp32_width : 0; }
};

Setting make_setting(const Job& job, const LayerGroups& groups, const LayerRules& rules);

/// Element-wise work and its gradient.
struct Elementwise {
  std::string_view label;
  ElementwiseKernel forward{0, 0};
  ElementwiseKernel backward{0, 0};
  Count saved_bytes = 0;
};

/// Writes the pieces of a section one after another, and keeps the books of their memory. A piece's forward and
/// backward are each written in the order in which they run.
class SectionWriter {
 public:
  SectionWriter(Workload& workload, const Setting& setting, Recompute recompute);

  const Setting& setting() const { return setting_; }
  Workload& workload() { return *workload_; }
  Recompute recompute() const { return recompute_; }

  /// Calls `write` with the forward, and with the recomputation if that is written apart.
  template <typename Write>
  void forward(Write write) {
    write(forward_);
    if (BlockBuilder* block = again()) write(*block);
  }
  /// The forward alone, for work whose result selective-op recomputation keeps.
  BlockBuilder& first_forward() { return forward_; }
  /// What selective-op recomputation runs before the backward. Null under the other kinds.
  BlockBuilder* again() { return recompute_ == Recompute::selective_op ? &again_ : nullptr; }
  /// What full recomputation runs before the piece being written, and the first forward does not.
  BlockBuilder& recomputation() { return again_; }
  BlockBuilder& backward() { return backward_; }

  void forward(const Elementwise& work);
  void backward(const Elementwise& work);
  /// For a piece, or the middle of one, that does nothing else.
  void both(const Elementwise& work);

  /// The piece holds these bytes from here until its backward ends.
  void save(Count bytes) { piece_saved_ += bytes; }
  /// The piece's forward peaks at so many bytes more than it saves.
  void forward_scratch(Count bytes);
  /// The piece's backward holds at least so many bytes, from here until it ends.
  void backward_scratch(Count bytes);

  /// Selective-op recomputation keeps these bytes in place of what the pieces save.
  void keep(Count bytes) { kept_ += bytes; }
  /// Whether selective-op recomputation keeps the next product's output, as it does with every other one.
  bool keeps_next_product() { return products_++ % 2 == 0; }

  /// `ends_layer`: no later piece saves anything, so that PyTorch's recomputation stops where this one starts.
  void end_piece(Part part, bool ends_layer = false);

  Section finish();

 private:
  void finish_recomputation();

  Workload* workload_;
  Setting setting_;
  Recompute recompute_;
  BlockBuilder forward_;
  BlockBuilder backward_;
  BlockBuilder again_;
  Section section_;
  Count piece_saved_ = 0;
  Count forward_scratch_ = 0;
  Count backward_scratch_ = 0;
  Count saved_ = 0;
  Count kept_ = 0;
  int products_ = 0;
};

/// Drops work without launches.
inline void write_pass(BlockBuilder& block, std::string_view label, const ElementwiseKernel& pass) {
  if (pass.launches > 0) block.compute(label, pass);
}

}  // namespace tutti::decoder
