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

/// A tensor is three messages: a header, its shape and strides, and its data. A mask of `mask_elems` follows the input
/// of a decoder layer. For one chunk on each stage.
std::unique_ptr<P2p> header_p2p(Workload& workload, const Stages& stages, GroupId pp, Count mask_elems);

}  // namespace tutti
