#pragma once

#include <utility>

#include "base/numbers.hpp"
#include "job/job.hpp"
#include "lowering/lowered.hpp"
#include "lowering/options.hpp"

namespace tutti {

inline constexpr Slot tp_gather_slot = 0;
inline constexpr Slot tp_reduce_slot = 1;
inline constexpr Slot context_slot = 2;
inline constexpr Count fp32_width = bytes_of(DType::fp32);

/// One rank's share of one micro-batch.
struct RankBatch {
  DType dtype = DType::bf16;
  Count width = 0;        ///< Bytes of one element of an activation.
  Count state_width = 0;  ///< Bytes of one element of the hidden states between layers.
  Count tp = 1;
  bool sequence_parallel = false;
  Count tokens = 0;       ///< Those that enter a tensor-parallel GEMM.
  Count own_tokens = 0;   ///< Those that enter a norm: under sequence parallelism, a share of `tokens`.
  Count state_elems = 0;  ///< Of the hidden states.
  Count experts = 1;      ///< The rank's, from a dispatch on.
  Count expert_rows = 0;  ///< Of one of them.
  Count etp = 1;

  Count shard(Count whole) const { return ceil_div(whole, tp); }
  Count rows(op::Domain domain) const;
  Count units(const op::Extent& extent) const;
  Count elems(const op::Extent& extent) const { return rows(extent.domain) * units(extent) * extent.unit; }
  /// Bytes that a cast of one activation element to or from fp32 moves.
  Count cast_bytes() const { return width < fp32_width ? width + fp32_width : 0; }
};

/// Elementwise work and its gradient.
struct ElementwiseWork {
  std::string_view label;
  ElementwiseKernel forward{0, 0};
  ElementwiseKernel backward{0, 0};
  Count saved_bytes = 0;
};

/// What a rule writes one operator into. It keeps the books of a layer's memory and recomputation. An operator's
/// forward and backward are each written in the order in which they run.
class LayerWriter {
 public:
  LayerWriter(Workload& workload, const Job& job, const LayerGroups& groups, const LoweringOptions& options,
              const LayerModule& layer, Recompute recompute);

  Workload& workload() { return workload_; }
  const Job& job() const { return job_; }
  const LayerGroups& groups() const { return groups_; }
  const LoweringOptions& options() const { return options_; }
  const RankBatch& batch() const { return batch_; }
  Recompute recompute() const { return recompute_; }
  const Module& leaf() const { return *op_.leaf; }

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
  /// What full recomputation runs before this operator, and the first forward does not.
  BlockBuilder& only_in_recomputation() { return extra_; }
  BlockBuilder& backward() { return backward_; }
  BlockBuilder& weight_gradient() { return parts_weight_gradient() ? weight_gradient_ : backward_; }
  bool parts_weight_gradient() const { return options_.split_backward || options_.delay_weight_gradients; }
  void write(const ElementwiseWork& work);
  /// Writes calls that carry tokens to or from experts, and may run beside another micro-batch.
  void write_expert_traffic(BlockBuilder& block, std::initializer_list<std::pair<std::string_view, Comm>> calls);

  /// The operator holds these bytes until its backward ends.
  void save(Count bytes) { op_.saved += bytes; }
  /// Of those, these are not its inputs.
  void saves_beside_inputs(Count bytes) { op_.beside_inputs = bytes; }
  /// The next operator saves these bytes, whether or not this one has a backward.
  void save_for_next(Count bytes) { for_next_ = bytes; }
  /// What it saves is there before it runs, so that lazy recomputation can end without it.
  void saves_only_inputs() { op_.saves_only_inputs = true; }
  /// Its forward peaks at so many bytes more than it saves.
  void forward_scratch(Count bytes) { op_.forward_scratch = std::max(op_.forward_scratch, bytes); }
  /// Its backward holds at least so many bytes, from here until it ends.
  void backward_scratch(Count bytes);
  /// These bytes stay from its backward to its weight gradient, if that is apart.
  void hold_for_weight_gradient(Count bytes) { op_.held += parts_weight_gradient() ? bytes : 0; }
  /// It gathers into the buffer that all layers share.
  void use_gather_buffer(Count bytes) { layer_.gathered_bytes = std::max(layer_.gathered_bytes, bytes); }
  void use_dispatcher_buffer(Count bytes) { layer_.dispatcher_bytes = std::max(layer_.dispatcher_bytes, bytes); }

  /// Selective-op recomputation keeps these bytes in place of what the operators save.
  void keep(Count bytes) { kept_ += bytes; }
  /// Whether selective-op recomputation keeps the next GEMM's output, as it does with every other one.
  bool keeps_next_gemm() { return gemms_++ % 2 == 0; }

  void enter_experts(Count experts, Count rows);
  /// In inference: the operators from here on have so many tokens.
  void set_tokens(Count tokens);

  /// Whether the operator's forward runs a second time, as a whole.
  bool runs_again() const { return recompute_ == Recompute::full || (by_module() && leaf().recomputed.runs_again); }

  void begin_op(const Module& leaf, bool no_grad);
  void end_op();
  LoweredLayer finish(bool recomputes_lazily);

 private:
  struct OpBooks {
    const Module* leaf = nullptr;
    bool no_grad = false;
    bool saves_only_inputs = false;
    Count saved = 0;
    Count beside_inputs = 0;
    Count held = 0;
    Count forward_scratch = 0;
    Count backward_scratch = 0;
  };

  bool by_module() const { return recompute_ == Recompute::selective || recompute_ == Recompute::moe; }
  void write_full_recomputation(bool lazily);
  void recompute_modules(std::size_t first, std::size_t last);

  Workload& workload_;
  const Job& job_;
  const LayerGroups& groups_;
  const LoweringOptions& options_;
  Recompute recompute_;
  RankBatch batch_;
  BlockBuilder forward_{workload_};
  BlockBuilder backward_{workload_};
  BlockBuilder weight_gradient_{workload_};
  BlockBuilder again_{workload_};
  BlockBuilder extra_{workload_};
  LoweredLayer layer_;
  OpBooks op_;
  std::vector<OpBooks> books_;
  Count kept_ = 0;
  Count for_next_ = 0;
  std::size_t first_block_ = 0;  ///< Of the operator being written.
  int gemms_ = 0;
};

/// Drops work without launches.
inline void write_kernel(BlockBuilder& block, std::string_view label, const ElementwiseKernel& kernel) {
  if (kernel.launches > 0) block.compute(label, kernel);
}

/// `bytes` is the size of one tensor.
inline ElementwiseKernel kernel_of(op::Traffic traffic, Count bytes) {
  return {traffic.tensors * bytes, traffic.launches};
}

}  // namespace tutti
