#pragma once

#include "modules/leaves.hpp"

namespace tutti {

/// Builds what all code bases arrange alike: residual blocks with their norms, and the way from the last layer through
/// the heads to the loss. A subclass builds the blocks' bodies.
class TreeBuilder {
 public:
  virtual ~TreeBuilder() = default;

  ModuleTree build(std::string_view code_base);

 protected:
  struct NormNames {
    std::string_view input;
    std::string_view output;
  };

  /// `vocab` is padded as the framework pads it.
  TreeBuilder(const Model& model, const Kernels& kernels, Count vocab)
      : model_(model), kernels_(kernels), vocab_(vocab) {}

  virtual Module embeddings() const = 0;
  /// Appends the block's body to its layer, after its input norm if it has one.
  virtual void add_body(Module& layer, const ResidualBlock& block) const = 0;
  virtual NormNames norm_names(const ResidualBlock& block) const;
  /// Of a layer's modules: see Module::registered.
  virtual std::string_view registration_order() const { return {}; }
  /// Appends the layers from the head to the loss.
  virtual void add_head(std::vector<LayerModule>& layers) const = 0;
  virtual std::string_view final_norm_name() const { return "norm"; }

  /// The word embeddings, any learned positions and dropout, under these names.
  Module embedding_tables(std::string_view words, std::string_view positions) const;
  Module head(std::string_view name, op::Linear::Input input = op::Linear::Input::own) const;
  op::Extent hidden_states() const { return {op::Domain::sequence, 1, model_.hidden}; }
  /// What a decoder layer takes and gives.
  op::Extent residual_streams() const { return {op::Domain::sequence, model_.residual_streams, model_.hidden}; }

  const Model& model_;
  Kernels kernels_;
  Count vocab_;

 private:
  LayerModule decoder_layer(const Layer& blocks) const;
  void add_block(Module& layer, const ResidualBlock& block) const;
  LayerModule final_norm() const;
  LayerModule mtp_input() const;
};

}  // namespace tutti
