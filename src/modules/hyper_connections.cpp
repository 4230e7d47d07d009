#include "modules/hyper_connections.hpp"

namespace tutti {
namespace {

using op::Domain;
using op::kernel;

/// DeepSeek-V4's. Each takes a sum, a shift and a division, by rows and then by columns.
constexpr Count sinkhorn_iterations = 20;

/// Projects the streams to `mixes` weights for each token, and sums the streams by some of them.
Module weigh_streams(std::string_view name, const Model& model, const Kernels& kernels, Count mixes, Count scales,
                     Count small_kernels) {
  const Count streams = model.residual_streams;
  const auto vector = [](std::string_view called, Count size) {
    return Parameter{.name = called, .rows = size, .partial = Parameter::Partial::sequence_parallel};
  };
  Module module{.name = name};
  if (!kernels.fused) module.add(row_norm("input_norm", kernels, streams * model.hidden, false));
  module.add(linear("", {.labels = TUTTI_LABELS("stream weights", "streams"),
                         .in = streams * model.hidden,
                         .out = mixes,
                         .quantizable = false}));
  const op::Traffic small = (kernels.fused ? 1 : small_kernels) * op::unary;
  module.add(function(op::Elementwise{"stream weights", {Domain::sequence, mixes}, small, 2 * small, 1},
                      {vector("base", mixes), vector("scale", scales)}));
  // Spelled out, the product is stored as fp32 before its sum, and the streams are saved both so and as they are.
  const op::Traffic fused = kernel(streams, 1);
  const op::Traffic spelled_out = kernel(streams, 2 * streams) + kernel(2 * streams, 2) + kernel(2, 1);
  module.add(function(op::Elementwise{"read streams",
                                      {Domain::sequence, model.hidden},
                                      kernels.fused ? fused : spelled_out,
                                      kernels.fused ? kernel(2 * streams + 1, streams) : 3 * spelled_out,
                                      kernels.fused ? 0 : 2 * streams,
                                      2 * streams}));
  return module;
}

}  // namespace

Module copy_to_streams(const Model& model) {
  const op::Traffic copy = kernel(1, model.residual_streams);
  return function(op::Elementwise{"write streams", {Domain::sequence, model.hidden}, copy, copy});
}

Module read_streams(std::string_view name, const Model& model, const Kernels& kernels) {
  const Count streams = model.residual_streams;
  return weigh_streams(name, model, kernels, (2 + streams) * streams, 3, 6 * sinkhorn_iterations);
}

Module write_streams(const Model& model, const Kernels& kernels) {
  const Count streams = model.residual_streams;
  const op::Traffic spelled_out = kernel(1, streams) + kernel(streams, streams) + kernel(2 * streams, streams);
  return function(op::Elementwise{"write streams",
                                  {Domain::sequence, model.hidden},
                                  kernels.fused ? kernel(streams + 1, streams) : spelled_out,
                                  kernels.fused ? kernel(2 * streams + 1, streams + 1) : 2 * spelled_out,
                                  1,
                                  2 * streams + 1});
}

Module merge_streams(std::string_view name, const Model& model, const Kernels& kernels) {
  constexpr Count scale_shift_sigmoid_shift = 4;
  return weigh_streams(name, model, kernels, model.residual_streams, 1, scale_shift_sigmoid_shift);
}

}  // namespace tutti
