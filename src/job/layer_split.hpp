#pragma once

#include <span>

#include "job/job.hpp"

// A split lists the decoder layers of each of a pipeline's chunks, in the model's order.

namespace tutti {

/// The runs of layers that no chunk's boundary may cut. Stages pass on only the hidden states, so a layer stays with
/// those whose sparse indices or keys it reuses, and with the embeddings if it needs the tokens' ids or a vector of
/// theirs.
class LayerRuns {
 public:
  explicit LayerRuns(const Model& model);

  /// Without the run that begins with the embedding.
  Count size() const { return std::ssize(starts_) - 1; }
  bool are_single_layers() const { return size() == starts_.back(); }
  bool can_cut_before(Count layer) const;
  /// The split whose chunks have so many runs each.
  std::vector<Count> to_layers(std::vector<Count> runs) const;

 private:
  std::vector<Count> starts_;  ///< And at last the number of layers.
};

/// Equal where the layers divide, and otherwise with the embedding and the loss filling a slot each.
std::vector<Count> even_split(Count layers, Count chunks);
/// The same over the model's runs, for chunks that `check_split` accepts.
std::vector<Count> even_split(const Model& model, Count chunks);

/// For frameworks that let the user choose the split: it covers the layers and leaves no chunk empty.
std::optional<Rejection> check_split(const Job& job);

/// The split cuts none of the model's runs.
std::optional<Rejection> check_runs(const Model& model, std::span<const Count> split);

}  // namespace tutti
