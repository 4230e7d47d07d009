#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "job/job.hpp"
#include "model/tensors.hpp"
#include "workload/workload.hpp"

namespace tutti {

/// Slots below this one belong to the blocks made here, and are empty again when each piece ends.
inline constexpr Slot first_framework_slot = 8;

/// Groups of one where a kind of parallelism is off.
struct LayerGroups {
  GroupId tp = 0;
  GroupId cp = 0;
  GroupId ep = 0;
  GroupId etp = 0;
  GroupId etp_ep = 0;            ///< Over which dropless routing gathers its token counts, or all tokens.
  std::optional<GroupId> tp_cp;  ///< Over which the router's loss sums its token counts; `tp` if absent.
};

/// Where frameworks differ in how they run the same layer.
struct LayerRules {
  enum class Loss : std::uint8_t {
    gathered,        ///< PyTorch's cross-entropy on whole logits.
    parallel,        ///< Over a sharded vocabulary: three all-reduces.
    parallel_fused,  ///< Two all-reduces.
    engine_fused,    ///< Transformer Engine's: one all-gather.
  };
  enum class ContextExchange : std::uint8_t { ring, all_to_all, all_gather };
  /// What the balancing loss counts the tokens of each expert over.
  enum class RouterLoss : std::uint8_t { none, per_batch, per_sequence };
  /// Whose modules run, which decides the element-wise kernels and what they save.
  enum class Stack : std::uint8_t {
    megatron,  ///< Transformer Engine's under fused kernels, and otherwise Megatron's own.
    nanotron,
    pytorch,  ///< Compiled under fused kernels, and otherwise eager. `separate_projections` implies it.
  };

  Stack stack = Stack::megatron;
  Count vocab = 0;                    ///< Padded as the framework pads it.
  bool separate_projections = false;  ///< query, key, value, gate and up are each a piece, as in Transformers.
  bool regather_inputs = true;        ///< Sequence parallelism keeps a shard of a linear's input and gathers it again.
  bool async_backward = true;         ///< A linear's backward traffic runs beside its products.
  bool overlap_tp = false;            ///< All tensor-parallel traffic is cut into the products it serves.
  bool accumulates_in_fp32 = false;   ///< Weight gradients are added to an fp32 buffer.
  bool fused_accumulation = false;    ///< The weight-gradient product adds to that buffer itself.
  bool autocast = false;              ///< Weights and hidden states are fp32, and are cast for each product.
  /// A row-parallel linear finds its input's gradient for its own tokens only, and gathers that too.
  bool gathers_input_gradient = false;
  double dropout = 0;
  Loss loss = Loss::parallel;
  ContextExchange context_exchange = ContextExchange::ring;

  double expert_capacity_factor = 0;  ///< Above 0, every expert's input is padded to capacity; 0 is dropless.
  double expert_imbalance = 0;        ///< Dropless: the experts' loads deviate from the mean by this share.
  Count routing_seed = 0;
  /// Every rank gathers the tokens of all etp x ep ranks and picks its experts' own, in place of all-to-alls.
  bool gathers_tokens = false;
  /// Every tp rank routes all of the group's tokens itself, to its shard of each expert. For etp = tp and no ep.
  bool replicated_routing = false;
  RouterLoss router_loss = RouterLoss::none;
  std::optional<DType> router_dtype;  ///< Of the routing probabilities, on the wire too. By default the job's.
  bool grouped_experts = true;        ///< One launch for all of a rank's experts.

  bool operator==(const LayerRules&) const = default;
};

/// One module's work on one micro-batch, with its tensor-, context- and expert-parallel traffic. Forward takes the
/// activations that it saves and backward gives them back. When backward ends, the part's weight gradients exist.
struct Piece {
  Part part = Part::embedding;
  BlockId forward = no_block;
  BlockId backward = no_block;
};

/// The embeddings, one layer, or the final norm, head and loss. A framework that puts nothing between the pieces runs
/// `forward` and `backward`. Otherwise forward is each piece and then `after_forward`, and backward is
/// `before_backward` and then each piece from last to first.
struct Section {
  std::vector<Piece> pieces;
  BlockId after_forward = no_block;    ///< Under recomputation: drops what the pieces saved, and keeps the input.
  BlockId before_backward = no_block;  ///< Under recomputation: runs the forward again.
  /// Under full recomputation, for a framework that runs the pieces' forward again itself, in place of
  /// `before_backward`: gives back the input that `after_forward` kept, which the first piece takes again.
  BlockId before_recompute = no_block;
  BlockId forward = no_block;
  BlockId backward = no_block;
};

/// Writes a model's compute into a workload, each kind of section once. Weights, gradients and optimizer state are the
/// framework's to take. The workload and the job must outlive it.
class Transformer {
 public:
  Transformer(Workload& workload, const Job& job, const LayerGroups& groups, const LayerRules& rules);

  const Section& input();
  const Section& layer(Count index, Recompute recompute);
  const Section& output();

  /// Of the hidden states that one rank passes from layer to layer.
  Count hidden_state_elems() const;

  /// What the modules keep from their first call on. The framework takes it at set-up, as buffers.
  Count workspace_bytes() const;

 private:
  struct Made {
    int key;
    Section section;
  };

  template <typename Write>
  const Section& section(int key, Recompute recompute, Write write);

  Workload* workload_;
  const Job* job_;
  LayerGroups groups_;
  LayerRules rules_;
  std::deque<Made> made_;
};

}  // namespace tutti
