#pragma once

#include "lowering/layer_writer.hpp"

// One rule for each operator. Elementwise bytes are those that each kernel reads and writes, added up.

namespace tutti {

// elementwise.cpp
void lower(LayerWriter& out, const op::Elementwise& op);
void lower(LayerWriter& out, const op::Dropout& op);
void lower(LayerWriter& out, const op::AdapterInput& op);
void lower(LayerWriter& out, const op::Normalize& op);
void lower(LayerWriter& out, const op::ResidualAdd& op);

// linear.cpp
void lower(LayerWriter& out, const op::Linear& op);
void lower(LayerWriter& out, const op::Redistribute& op);
/// Adds weight gradients to their buffer, if they have one.
void accumulate_gradient(LayerWriter& out, BlockBuilder& block, Count elems, Count tensors = 1);

// heads.cpp
void lower(LayerWriter& out, const op::GatherHeads& op);
void lower(LayerWriter& out, const op::ArrangeHeads& op);
void lower(LayerWriter& out, const op::Rotary& op);
void lower(LayerWriter& out, const op::ExchangeHeads& op);

/// Elements of one rank's queries, keys, values and outputs.
struct HeadElems {
  Count queries = 0;
  Count keys = 0;
  Count values = 0;
  Count outputs = 0;
};
HeadElems head_elems(const RankBatch& batch, const op::Heads& heads);

// attention.cpp, index_keys.cpp
void lower(LayerWriter& out, const op::Attention& op);
void lower(LayerWriter& out, const op::IndexKeys& op);

// scans.cpp
void lower(LayerWriter& out, const op::DeltaRule& op);
void lower(LayerWriter& out, const op::StateSpaceScan& op);

// experts.cpp
void lower(LayerWriter& out, const op::Route& op);
void lower(LayerWriter& out, const op::Dispatch& op);
void lower(LayerWriter& out, const op::Combine& op);

// vocabulary.cpp
void lower(LayerWriter& out, const op::Embedding& op);
void lower(LayerWriter& out, const op::PositionEmbedding& op);
void lower(LayerWriter& out, const op::Loss& op);
void lower(LayerWriter& out, const op::FusedLoss& op);
void lower(LayerWriter& out, const op::ChunkedLoss& op);

// inference.cpp
void lower(LayerWriter& out, const op::Reshard& op);
void lower(LayerWriter& out, const op::FusedExperts& op);
void lower(LayerWriter& out, const op::Sample& op);
/// The operator's own rule, but for those that keep something of a sequence from step to step.
void lower_for_inference(LayerWriter& out, const op::Operator& op);

}  // namespace tutti
