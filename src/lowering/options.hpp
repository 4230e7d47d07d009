#pragma once

#include <memory>
#include <optional>

#include "modules/operators.hpp"
#include "workload/workload.hpp"

namespace tutti {

class LayerWriter;

/// Slots below this one belong to the operators, and are empty again when each ends.
inline constexpr Slot first_free_slot = 8;

/// The names of the blocks that parallel/experts/overlap.hpp moves.
inline constexpr std::string_view expert_traffic_block = "expert traffic";
inline constexpr std::string_view weight_gradient_block = "weight gradients";

/// Groups of one where a kind of parallelism is off.
struct LayerGroups {
  GroupId tp = 0;
  GroupId cp = 0;
  GroupId ep = 0;
  GroupId etp = 0;
  GroupId etp_ep = 0;
  GroupId tp_cp = 0;  ///< The ranks that share a sequence.

  static LayerGroups all(GroupId group) { return {group, group, group, group, group, group}; }
};

/// Moves tokens to their experts and back. parallel/dispatchers.hpp has those that exist.
class ExpertDispatcher {
 public:
  virtual ~ExpertDispatcher() = default;

  /// Writes the forward and the backward. Gives the rows that the experts of the fullest rank then run on.
  virtual Count dispatch(LayerWriter& out, const op::RoutedTokens& tokens) const = 0;
  virtual void combine(LayerWriter& out, const op::RoutedTokens& tokens) const = 0;
};

/// How linears and their tensor-parallel traffic run.
struct LinearOptions {
  bool regather_inputs = false;  ///< Sequence parallelism keeps a shard of the input, and gathers it again in backward.
  bool async_backward = false;   ///< The backward traffic runs beside the GEMMs.
  bool own_shard_first = false;  ///< A rank multiplies its own tokens while it gathers the others.
  bool overlap_tp = false;       ///< All traffic is cut into the GEMMs that it serves.
  /// A row-parallel linear finds its input's gradient for its own tokens only, and gathers that too.
  bool gathers_input_gradient = false;
  bool grouped_gemm = true;         ///< One call for all of a rank's experts.
  bool weights_by_expert = false;   ///< Each expert's matrix is a tensor of its own, which that call goes through.
  bool keeps_fp8_weights = false;   ///< They are cast once in a step, and not for every use.
  bool fused_accumulation = false;  ///< The weight-gradient GEMM adds to the gradient buffer itself.
  bool dummy_gradients = false;     ///< Autograd is then handed a stand-in, of which one is kept for each shape.

  bool operator==(const LinearOptions&) const = default;
};

struct LoweringOptions {
  LinearOptions linears;
  std::optional<DType> gradient_buffer;  ///< Of a buffer that weight gradients are added to, if there is one.
  bool autocast = false;                 ///< Weights and hidden states are fp32, and are cast for each GEMM.
  std::optional<DType> adapter_dtype;    ///< If they are not stored as the other weights are.
  std::optional<DType> packed_dtype;     ///< Likewise for what quantised values are packed into.
  bool split_backward = false;           ///< The GEMMs for the weights' gradients get blocks of their own.
  std::shared_ptr<const ExpertDispatcher> dispatcher;
  bool delay_weight_gradients = false;  ///< They stay in the backward, in blocks that an overlapped pair puts off.
  bool selective_attention = true;      ///< Otherwise selective recomputation covers only the modules that ask for it.
  /// Of inference, in place of a micro-batch. Nothing is saved, and nothing runs backward.
  std::optional<StepBatch> step;
};

}  // namespace tutti
