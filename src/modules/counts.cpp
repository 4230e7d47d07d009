#include "modules/counts.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "modules/transformers.hpp"

namespace tutti {
namespace {

/// Leaves room to count the bytes of weights, gradients and optimizer state in 63 bits, and is exact in a double.
constexpr double max_parameters = 1e15;

double real(Count count) { return static_cast<double>(count); }

/// The multiplications for one token's forward pass that no weight matrix stands for.
struct Multiplications {
  double operator()(const op::Attention& op) const {
    const double keys = op::visible_share(op.mask, seq_len) * real(op::key_count(op.mask, seq_len));
    return keys * real(op.heads.queries) * real(op.heads.qk_dim + op.heads.v_dim);
  }
  double operator()(const op::IndexKeys& op) const {
    return real(seq_len / std::max<Count>(op.mask.compress_ratio, 1)) / 2 * real(op.heads) * real(op.head_dim);
  }
  /// The state predicts the value, takes the correction, and is read.
  double operator()(const op::DeltaRule& op) const {
    return 3 * real(op.shape.value_heads) * real(op.shape.key_head_dim) * real(op.shape.value_head_dim);
  }
  /// The state takes the input, and is read.
  double operator()(const op::StateSpaceScan& op) const {
    return 2 * real(op.shape.heads) * real(op.shape.head_dim) * real(op.shape.state_size);
  }
  double operator()(const auto& /*op*/) const { return 0; }

  Count seq_len;
};

struct LayerCounts {
  double parameters = 0;
  double active = 0;
  double trained = 0;
  double flops = 0;
  double tied = 0;
  bool trains_tied = false;
  Parameter::Tie tie = Parameter::Tie::none;
  Count top_k = 0;  ///< Of the experts being counted.
};

// A multiplication comes with an addition. Backward takes the forward's again for each operand that needs a gradient.
void count_below(const Module& module, Count seq_len, bool no_grad, LayerCounts& counts) {
  no_grad = no_grad || module.no_grad || !module.has_backward;
  if (module.op) counts.flops += (no_grad ? 2 : 6) * std::visit(Multiplications{seq_len}, *module.op);
  if (const auto* dispatch = operator_of<op::Dispatch>(module)) counts.top_k = dispatch->tokens.copies;
  for (const Parameter& parameter : module.parameters) {
    const double one = real(parameter.rows) * real(std::max<Count>(parameter.columns, 1));
    const double active = one * real(parameter.experts > 0 ? counts.top_k : 1);
    const int gradients = no_grad ? 0 : (module.input_needs_gradient ? 1 : 0) + (parameter.trained ? 1 : 0);
    if (parameter.role == Parameter::Role::matrix) counts.flops += 2 * (1 + gradients) * active;
    if (parameter.tie != Parameter::Tie::none) {
      counts.tie = parameter.tie;
      counts.tied = one;
      counts.trains_tied = parameter.trained;
    } else {
      const double all = one * real(std::max<Count>(parameter.experts, 1));
      counts.parameters += all;
      counts.trained += parameter.trained ? all : 0;
      counts.active += active;
    }
  }
  for (const Module& child : module.children) count_below(child, seq_len, no_grad, counts);
}

}  // namespace

ModelCounts count_tree(const ModuleTree& tree, Count seq_len) {
  std::vector<LayerCounts> types(tree.types.size());
  for (std::size_t type = 0; type < types.size(); ++type)
    count_below(tree.types[type].root, seq_len, false, types[type]);
  LayerCounts all;
  std::array<const LayerCounts*, 3> holders{};  // Of each tied parameter.
  tree.for_each_layer([&](std::uint16_t type) {
    all.parameters += types[type].parameters;
    all.active += types[type].active;
    all.trained += types[type].trained;
    all.flops += types[type].flops;
    holders.at(static_cast<std::size_t>(types[type].tie)) = &types[type];
  });
  for (const LayerCounts* holder : holders) {
    if (holder == nullptr) continue;
    all.tied += holder->tied;
    all.trained += holder->trains_tied ? holder->tied : 0;
  }
  const auto whole = [](double count) { return static_cast<Count>(std::min(count, 2 * max_parameters)); };
  return {whole(all.parameters + all.tied), whole(all.active + all.tied), all.flops, whole(all.trained)};
}

ModelCounts count_model(const Model& model, Count seq_len) {
  const ModelCounts counts = count_tree(transformers_modules(model, {.torchtitan = true}), seq_len);
  if (real(counts.parameters) > max_parameters) {
    fail("a model of {} layers, hidden size {} and vocabulary {} has too many parameters; sizes overflow above {:g}",
         model.layers(), model.hidden, model.vocab, max_parameters);
  }
  return counts;
}

}  // namespace tutti
