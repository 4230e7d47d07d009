#pragma once

#include <span>
#include <vector>

#include "cluster/cost.hpp"
#include "job/job.hpp"

namespace tutti {

/// What some of a model's sections cost one rank for one micro-batch, with nothing beside them.
struct SectionCost {
  double forward_s = 0;
  double backward_s = 0;
  Count saved_bytes = 0;  ///< Activations kept from forward to backward.
  Count dense_parameters = 0;
  Count expert_parameters = 0;

  double time_s() const { return forward_s + backward_s; }
  SectionCost& operator+=(const SectionCost& more);
};

/// The embeddings, each kind of layer and the head, as the job's framework runs them and the simulator times them.
/// They hold for every dp, pp, vpp and ZeRO stage on the same GPUs.
class SectionCosts {
 public:
  /// All zero for a framework without `layer_rules`.
  SectionCosts(const Job& job, const CostModel& costs);

  /// For each chunk of the split, with the embeddings in the first and the head in the last.
  std::vector<SectionCost> of_chunks(std::span<const Count> split) const;

 private:
  SectionCost input_;
  SectionCost output_;
  std::vector<SectionCost> kinds_;
  std::vector<std::uint8_t> kind_of_layer_;
};

}  // namespace tutti
