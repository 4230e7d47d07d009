#include "modules/leaves.hpp"

namespace tutti {
namespace {

using op::binary;
using op::Domain;
using op::kernel;
using op::unary;
using Parallel = op::Linear::Parallel;
using Partial = Parameter::Partial;
using Role = Parameter::Role;
using Sharding = Parameter::Sharding;

/// Of a replicated weight that meets tensors of this domain.
Partial partial_in(Domain domain) {
  if (domain == Domain::replicated) return Partial::never;
  return domain == Domain::heads ? Partial::always : Partial::sequence_parallel;
}

op::Elementwise gated_activation(ActivationKernel kind) {
  constexpr op::Traffic silu = unary;
  constexpr op::Traffic product = binary;
  constexpr op::Traffic gradients = 2 * product + binary;  // One for each factor, and SiLU's.
  constexpr op::Traffic join_halves = kernel(2, 2);
  if (kind == ActivationKernel::fused) return {.forward = kernel(2, 1), .backward = kernel(3, 2), .saved = 2};
  if (kind == ActivationKernel::eager) return {.forward = silu + product, .backward = gradients, .saved = 3};
  if (kind != ActivationKernel::eager_clamped) {
    return {.forward = silu + product, .backward = gradients + join_halves, .saved = 3};
  }
  // Two clamps, a scaling, the sigmoid and a shift, and two products. Backward masks what was clamped.
  constexpr op::Traffic masks = 2 * (unary + binary);
  return {.forward = 5 * unary + 2 * product,
          .backward = 4 * product + 2 * binary + unary + masks + join_halves,
          .saved = 6};
}

op::Elementwise plain_activation(ActivationKernel kind) {
  if (kind != ActivationKernel::eager_tanh) return {.forward = unary, .backward = binary, .saved = 1};
  // 0.5 x (1 + tanh(c (x + d x^3))): a cube, three scalings, tanh and a shift, with one sum and one product.
  return {.forward = 6 * unary + 2 * binary, .backward = 5 * unary + 6 * binary, .saved = 4};
}

}  // namespace

Module linear(std::string_view name, const op::Linear& op) {
  Parameter weight{.name = "weight", .rows = op.out, .columns = op.in / op.groups, .role = Role::matrix};
  Parameter bias{.name = "bias", .rows = op.out, .role = Role::bias};
  weight.experts = bias.experts = op.experts;
  if (op.parallel == Parallel::column || op.groups > 1) {
    weight.sharding = bias.sharding = Sharding::rows;
  } else if (op.parallel == Parallel::row) {
    weight.sharding = Sharding::columns;
    bias.partial = Partial::sequence_parallel;
  } else {
    weight.partial = bias.partial = partial_in(op.domain);
  }
  return {.name = name, .op = op, .parameters = op.bias ? std::vector{weight, bias} : std::vector{weight}};
}

Module embedding(std::string_view name, const op::Embedding& op) {
  const Parameter table{"weight", op.rows, op.width, Role::other, Sharding::rows, {}, 0, Parameter::Tie::embedding};
  return {.name = name, .op = op, .parameters = {table}};
}

Module norm(std::string_view name, const Kernels& kernels, op::Normalize op, bool weighted) {
  op.kind = kernels.norm;
  const bool is_spelled_out = kernels.norm_kernel >= op::NormKernel::eager;
  op.kernel = is_spelled_out && op.kind == Norm::layer ? op::NormKernel::two_pass : kernels.norm_kernel;
  Module module{.name = name, .op = op};
  if (!weighted) return module;
  Parameter weight{.name = "weight", .rows = op.extent.unit, .partial = partial_in(op.extent.domain)};
  if (op.across_units) weight = per_head("weight", op.extent.units * op.extent.unit);
  module.parameters.push_back(weight);
  weight.name = "bias";
  if (op.kind == Norm::layer) module.parameters.push_back(weight);
  return module;
}

Module row_norm(std::string_view name, const Kernels& kernels, Count width, bool weighted) {
  return norm(name, kernels, {.extent = {Domain::sequence, 1, width}}, weighted);
}

Module head_norm(std::string_view name, const Kernels& kernels, Count heads, Count dim, bool weighted, bool across) {
  return norm(name, kernels, {.extent = {Domain::heads, heads, dim}, .across_units = across}, weighted);
}

Module activation(ActivationKernel kernel, op::Extent extent, bool gated) {
  op::Elementwise op = gated ? gated_activation(kernel) : plain_activation(kernel);
  op.label = "activation";
  op.extent = extent;
  op.gradients = gated ? 3 : 2;
  return function(op);
}

Module sigmoid_gate(const Kernels& kernels, op::Extent extent) {
  // Attention saves the tensor that is scaled.
  if (kernels.fused) return function(op::Elementwise{"output gate", extent, kernel(2, 1), kernel(3, 2), 1});
  return function(op::Elementwise{"output gate", extent, unary + binary, 3 * binary, 1});
}

Module rotary(const Kernels& kernels, Count heads, Count kv_heads, Count dim) {
  // Queries and keys each take their own launches. Spelled out, it is two products with the table, a negation of one
  // half, a concatenation and a sum; backward also pads the halves' gradients and adds them.
  constexpr op::Traffic negate_half{1, 1};
  constexpr op::Traffic spelled_out = 3 * unary + negate_half + binary;
  constexpr op::Traffic join_halves{4, 3};
  const auto twice = [](op::Traffic each) { return op::Traffic{each.tensors, 2 * each.launches}; };
  return function(op::Rotary{heads, kv_heads, dim, twice(kernels.fused_rotary ? unary : spelled_out),
                             twice(kernels.fused_rotary ? unary : spelled_out + join_halves)});
}

op::Attention attention_core(const Kernels& kernels, op::Heads heads, op::Mask mask) {
  return {heads, mask, kernels.attention, kernels.context_exchange, kernels.merges_in_fp32, kernels.dropout};
}

Parameter per_head(std::string_view name, Count heads) {
  return {.name = name, .rows = heads, .sharding = Sharding::rows};
}

op::Linear up_projection(op::Labels labels, Count in, Count out, bool bias, Count experts) {
  return {.labels = labels, .parallel = Parallel::column, .in = in, .out = out, .bias = bias, .experts = experts};
}

op::Linear down_projection(op::Labels labels, Count in, Count out, bool bias, Count experts) {
  return {.labels = labels,
          .parallel = Parallel::row,
          .in = in,
          .out = out,
          .bias = bias,
          .experts = experts,
          .divides = experts > 0 ? "columns of an expert" : "columns of the MLP"};
}

op::Linear qkv_projection(Count in, Count out, bool bias) {
  return {.labels = TUTTI_LABELS("qkv", "qkv input"), .parallel = Parallel::column, .in = in, .out = out, .bias = bias};
}

op::Linear output_projection(Count in, Count out, bool bias) {
  return {.labels = TUTTI_LABELS("projection", "attention output"),
          .parallel = Parallel::row,
          .in = in,
          .out = out,
          .bias = bias,
          .input = op::Linear::Input::saved};
}

Module shared_expert_sum(Count hidden) {
  return function(op::Elementwise{"shared expert sum", {Domain::sequence, hidden}, binary, binary});
}

Module shared_expert_gate(std::string_view name, Count hidden) {
  // The logit is a GEMV and its sigmoid next to nothing. Backward also adds the gate's share of the input's gradient.
  constexpr op::Traffic logit = kernel(1, 0);
  constexpr op::Traffic sigmoid = kernel(0, 0);
  constexpr op::Traffic forward = logit + sigmoid + unary + binary;
  constexpr op::Traffic backward = unary + binary + logit + sigmoid + 2 * logit + 2 * binary;
  return {.name = name,
          .op = op::Elementwise{"shared expert gate", {Domain::sequence, hidden}, forward, backward, 1},
          .parameters = {{"weight", 1, hidden, Role::matrix, Sharding::replicated, Partial::sequence_parallel}}};
}

}  // namespace tutti
