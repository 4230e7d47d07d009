#pragma once

#include <string_view>
#include <vector>

#include "model/model.hpp"

namespace tutti {

/// The modules of a model, in the order of the forward pass.
enum class Part : std::uint8_t {
  embedding,
  position_embedding,
  attention_norm,
  query_down,  ///< Latent attention only, as is kv_down. Each includes the norm of its latent.
  kv_down,
  query,  ///< Also stands for a fused projection of query, key and value.
  key,    ///< Under latent attention, the one projection of keys and values.
  value,
  qk_norm,
  attention,
  projection,
  attention_output_norm,  ///< Gemma only, as is mlp_output_norm.
  mlp_norm,
  shared_expert,
  shared_down,  ///< The shared expert's last product, where a framework tells it apart.
  router,
  dispatch,  ///< Sends tokens to their experts.
  experts_up,
  experts_down,
  combine,  ///< Brings them back.
  gate,
  up,  ///< Also stands for gate and up fused.
  activation,
  down,
  mlp_output_norm,
  final_norm,
  head,
  loss,
};

/// The part that does `part`'s work where query, key and value, and gate and up, are each one product.
constexpr Part fused(Part part) {
  if (part == Part::key || part == Part::value) return Part::query;
  return part == Part::gate ? Part::up : part;
}

/// The dimension that tensor parallelism divides.
enum class Sharding : std::uint8_t { replicated, rows, columns };

/// One parameter, shaped as Hugging Face Transformers stores it.
struct Tensor {
  std::string_view name;  ///< Within its layer, if it has one: "self_attn.q_proj.weight".
  Part part = Part::embedding;
  Count rows = 0;
  Count columns = 0;  ///< 0 for a vector.
  Count experts = 0;  ///< Above 0: the tensor stacks so many such matrices, one per routed expert.
  Sharding sharding = Sharding::replicated;
  bool is_bias = false;

  constexpr Count elems() const { return rows * (columns > 0 ? columns : 1) * (experts > 0 ? experts : 1); }
};

// Each in the order of registration. A tied head has no tensor.
std::vector<Tensor> input_tensors(const Model& model);
std::vector<Tensor> layer_tensors(const Model& model, Count layer);
std::vector<Tensor> output_tensors(const Model& model);

/// Of the fp32 buffers that Transformers registers beside the parameters: rotary tables and the routers' biases.
Count buffer_elems(const Model& model);

}  // namespace tutti
