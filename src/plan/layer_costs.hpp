#pragma once

#include <vector>

#include "cluster/cost.hpp"
#include "parallel/pipeline/stages.hpp"

namespace tutti {

/// What some of a model's layers cost one rank for one micro-batch, with nothing beside them.
struct LayerCost {
  double time_s = 0;      ///< Forward and backward.
  Count saved_bytes = 0;  ///< Activations kept from forward to backward.
  Count dense_elems = 0;  ///< Of the rank's shards of the trained parameters.
  Count expert_elems = 0;
  Count frozen_bytes = 0;

  LayerCost& operator+=(const LayerCost& more);
};

/// Each type of layer, as the job's framework lowers it and the simulator times it. The costs hold for every dp, pp,
/// vpp and ZeRO stage on the same GPUs.
class LayerCosts {
 public:
  /// `implementation` must outlive it.
  LayerCosts(const Job& job, const Implementation& implementation, const Checkpointing& checkpointing,
             const CostModel& costs);

  const ModuleTree& tree() const { return *tree_; }

  /// For chunks of so many layers of the tree.
  std::vector<LayerCost> of_chunks(std::span<const Count> chunk_layers) const;

 private:
  const ModuleTree* tree_;
  Checkpointing checkpointing_;
  std::vector<LayerCost> types_;           ///< A tied parameter counts in the first layer that uses it.
  std::vector<LayerCost> not_recomputed_;  ///< The same, if the checkpointing leaves some layers out.
};

}  // namespace tutti
