#pragma once

#include "parallel/data_parallel/coalescing.hpp"
#include "parallel/data_parallel/flat_fsdp/flat_fsdp.hpp"

namespace tutti::flat_fsdp {

/// The parameters that one FSDP instance lays end to end.
struct FlatParameter {
  std::vector<TypedTensor> tensors;
  Count elems = 0;  ///< With the padding between the tensors.
  Count shard_elems = 0;
  DType dtype = DType::bf16;  ///< As stored.
  bool trained = false;       ///< If any tensor is, the whole has a gradient.
  bool has_backward = false;
  bool input_needs_gradient = false;
};

/// One thing that the forward pass does. The backward pass meets them in reverse.
struct Event {
  enum class Kind : std::uint8_t { enter, leave, layer, op, begin_ops, end_ops };

  Kind kind = Kind::layer;
  const LoweredLayer* layer = nullptr;
  std::size_t index = 0;  ///< Of the unit or the operator.
};

/// A chunk's units in the order in which the forward pass leaves them, so with the root last. A layer is one event,
/// unless it has units inside it.
struct Wrapping {
  std::vector<FlatParameter> units;
  std::vector<Event> events;
};

Wrapping wrap(const Chunk& chunk, const FlatFsdpOptions& options);

}  // namespace tutti::flat_fsdp
