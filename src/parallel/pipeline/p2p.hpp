#pragma once

#include <functional>

#include "parallel/pipeline/script.hpp"

namespace tutti {

/// A set of the four tensors that a stage exchanges with its neighbours.
using P2pSet = unsigned;
inline constexpr P2pSet send_backward = 1;
inline constexpr P2pSet recv_forward = 2;
inline constexpr P2pSet send_forward = 4;
inline constexpr P2pSet recv_backward = 8;

/// The step that adds sends and receives to a script.
class P2p {
 public:
  virtual ~P2p() = default;
  /// Its scripts then have no repeated runs, and have the actions of data parallelism.
  virtual bool needs_every_action() const { return false; }
  virtual void add_to(StageScript& script) = 0;
};

/// An action receives its input just before it runs, and sends its result at once. In the steady state that send and
/// the next receive are one exchange. `exchange` gives the block for transfers that are not none.
void exchange_on_demand(StageScript& script, const std::function<BlockId(P2pSet)>& exchange);

struct TensorP2pOptions {
  bool overlaps = false;       ///< Interleaved stages post their calls singly and beside compute, and not in batches.
  bool waits_for_send = true;  ///< Of activations, to free them.

  bool operator==(const TensorP2pOptions&) const = default;
};

/// Both sides know each tensor's shape. `world` holds all ranks.
std::unique_ptr<P2p> tensor_p2p(Workload& workload, const Stages& stages, GroupId pp, GroupId world,
                                const TensorP2pOptions& options);

/// As PyTorch's pipeline runtime, for any schedule: a receive is posted as soon as its peer is due to send, and waited
/// for by the action that needs it. With `keeps_tensors`, all that is sent and received stays until the step ends.
std::unique_ptr<P2p> posted_p2p(Workload& workload, const Stages& stages, GroupId pp, bool keeps_tensors);

/// As PyTorch's GPipe and 1F1B, which have a buffer for each micro-batch's receives. For one chunk on each stage.
std::unique_ptr<P2p> on_demand_p2p(Workload& workload, const Stages& stages, GroupId pp);

/// A tensor is three messages: a header, its shape and strides, and its data. A mask of `mask_elems` follows the input
/// of a decoder layer. For one chunk on each stage.
std::unique_ptr<P2p> header_p2p(Workload& workload, const Stages& stages, GroupId pp, Count mask_elems);

}  // namespace tutti
