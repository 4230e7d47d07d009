#include "model/model.hpp"

#include <array>

#include "model/tensors.hpp"

namespace tutti {
namespace {

/// The sum of `measure(tensor)` over all layers.
template <typename Measure>
Count sum_over_layers(const Model& model, Measure measure) {
  std::array<std::optional<Count>, layer_kinds> of_kind;
  Count sum = 0;
  for (Count layer = 0; layer < model.layers; ++layer) {
    std::optional<Count>& known = of_kind.at(static_cast<std::size_t>(layer_kind(model, layer)));
    if (!known) {
      known = 0;
      for (const Tensor& tensor : layer_tensors(model, layer)) *known += measure(tensor);
    }
    sum += *known;
  }
  return sum;
}

Count active_elems(const Model& model, const Tensor& tensor) {
  return tensor.experts > 0 ? tensor.elems() / tensor.experts * model.top_k : tensor.elems();
}

Count elems_outside_layers(const Model& model) {
  const Count tables = model.vocab * (model.tied_embeddings ? 1 : 2) + model.positions;
  return (tables + (model.norm == Norm::layer ? 2 : 1)) * model.hidden;
}

}  // namespace

bool has_experts(const Model& model, Count layer) {
  return model.experts > 0 && layer >= model.dense_layers &&
         (model.expert_period == 1 || (layer + 1 + model.expert_shift) % model.expert_period == 0);
}

Count attention_window(const Model& model, Count layer) {
  if (model.sliding_window == 0 || layer < model.full_attention_layers) return 0;
  return model.full_attention_period > 0 && (layer + 1) % model.full_attention_period == 0 ? 0 : model.sliding_window;
}

double visible_share(Count window, Count seq_len) {
  if (window == 0 || window >= seq_len) return 0.5;
  const double share = static_cast<double>(window) / static_cast<double>(seq_len);
  return share - share * share / 2;
}

int layer_kind(const Model& model, Count layer) {
  return (has_experts(model, layer) ? 1 : 0) + (attention_window(model, layer) > 0 ? 2 : 0);
}

Count parameter_count(const Model& model) {
  return elems_outside_layers(model) + sum_over_layers(model, [](const Tensor& tensor) { return tensor.elems(); });
}

Count active_parameter_count(const Model& model) {
  return elems_outside_layers(model) +
         sum_over_layers(model, [&](const Tensor& tensor) { return active_elems(model, tensor); });
}

// A product costs 2 operations per weight and token forward, and twice that backward. Attention has two products, of
// qk_dim and v_dim multiplications for each pair of a query and a visible key.
double training_flops_per_token(const Model& model, Count seq_len) {
  const Count weights = model.vocab * model.hidden + sum_over_layers(model, [&](const Tensor& tensor) {
                          return tensor.columns > 0 ? active_elems(model, tensor) : 0;
                        });
  double visible = 0;
  for (Count layer = 0; layer < model.layers; ++layer)
    visible += visible_share(attention_window(model, layer), seq_len);
  const auto pair = static_cast<double>(model.heads * (model.qk_dim() + model.v_dim()));
  return 6 * (static_cast<double>(weights) + visible * static_cast<double>(seq_len) * pair);
}

}  // namespace tutti
