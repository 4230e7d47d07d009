#pragma once

#include <vector>

#include "modules/parameters.hpp"
#include "workload/builder.hpp"

namespace tutti {

/// One operator's work on one micro-batch, with its tensor-, context- and expert-parallel traffic. Forward allocates
/// what it saves, and backward frees it.
struct LoweredOp {
  const Module* leaf = nullptr;
  BlockId forward = no_block;
  BlockId backward = no_block;
  BlockId weight_gradient = no_block;  ///< Under split_backward. Otherwise that work is part of `backward`.
  BlockId before_recomputed =
      no_block;  ///< What full recomputation runs before `forward`, and the first pass does not.
};

/// One rank's shard of a parameter.
struct LocalParameter : PlacedParameter {
  Count elems = 0;                    ///< As stored, of all the rank's experts together.
  DType dtype = DType::bf16;          ///< As stored. Quantised values are packed into its elements.
  Count scale_bytes = 0;              ///< Of a quantised matrix. No strategy shards them.
  Count experts = 0;                  ///< Those that the rank holds; 0 if it is no expert's.
  bool fp8 = false;                   ///< A matrix whose GEMMs run in FP8.
  bool has_partial_gradient = false;  ///< The tensor-parallel ranks must sum theirs.

  bool trained() const { return parameter->trained; }
  bool is_packed() const { return scale_bytes > 0; }
  Count bytes() const { return elems * bytes_of(dtype); }
};

/// A caller with nothing to put between the operators runs `forward` and `backward`. Otherwise forward is each operator
/// and then `after_forward`, and backward is `before_backward` and then each operator from the last to the first.
struct LoweredLayer {
  /// For a caller that runs the forward of a recomputed layer again itself, in place of `before_backward`.
  struct Recomputation {
    BlockId before = no_block;
    std::size_t last_op = 0;   ///< The last that saves a tensor.
    bool runs_last_op = true;  ///< Not if it saves only its input.
    BlockId after = no_block;
  };

  const LayerModule* module = nullptr;
  std::vector<LoweredOp> ops;
  std::vector<LocalParameter> parameters;  ///< In the order of registration.
  BlockId after_forward = no_block;        ///< Under recomputation: frees what the operators saved, but for the input.
  BlockId before_backward = no_block;      ///< Under recomputation: runs the forward again.
  std::optional<Recomputation> recomputation;
  BlockId forward = no_block;
  BlockId backward = no_block;
  BlockId weight_gradient = no_block;
  /// Where expert traffic is overlapped, those two with each operator's weight gradient just after its backward.
  BlockId whole_backward = no_block;
  Count saved_bytes = 0;  ///< From the end of `forward` on.
  Count held_bytes = 0;   ///< From the end of `backward` to that of `weight_gradient`.
  /// The backward of so many of the last operators runs before `before_backward`, since it needs nothing from that.
  std::size_t ops_before_recomputation = 0;
  DType input_dtype = DType::bf16;
  Count input_elems = 0;
  Count gathered_bytes = 0;    ///< Of the buffer, shared by all layers, that inputs are gathered into.
  Count dispatcher_bytes = 0;  ///< Likewise of the expert dispatcher's own.

  Count scale_bytes = 0;     ///< Of all its parameters.
  Count borrowed_elems = 0;  ///< Of tied parameters that it uses and an earlier layer holds.

  bool has_backward() const { return module == nullptr || module->root.has_backward; }

  /// Writes `forward` and `backward` from their parts.
  void join_blocks(Workload& workload);
};

}  // namespace tutti
