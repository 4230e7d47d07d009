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
  double flops = 0;
  double tied = 0;
  Parameter::Tie tie = Parameter::Tie::none;
  Count top_k = 0;  ///< Of the experts being counted.
};

// A multiplication comes with an addition, and backward takes twice the forward's.
void count_below(const Module& module, Count seq_len, bool no_grad, LayerCounts& counts) {
  no_grad = no_grad || module.no_grad;
  double multiplications = module.op ? std::visit(Multiplications{seq_len}, *module.op) : 0;
  if (const auto* dispatch = module.op ? std::get_if<op::Dispatch>(&*module.op) : nullptr) {
    counts.top_k = dispatch->tokens.copies;
  }
  for (const Parameter& parameter : module.parameters) {
    const double one = real(parameter.rows) * real(std::max<Count>(parameter.columns, 1));
    const double active = one * real(parameter.experts > 0 ? counts.top_k : 1);
    if (parameter.role == Parameter::Role::matrix) multiplications += active;
    if (parameter.tie != Parameter::Tie::none) {
      counts.tie = parameter.tie;
      counts.tied = one;
    } else {
      counts.parameters += one * real(std::max<Count>(parameter.experts, 1));
      counts.active += active;
    }
  }
  counts.flops += (no_grad ? 2 : 6) * multiplications;
  for (const Module& child : module.children) count_below(child, seq_len, no_grad, counts);
}

}  // namespace

ModelCounts count_model(const Model& model, Count seq_len) {
  const ModuleTree tree = transformers_modules(model, {.torchtitan = true});
  std::vector<LayerCounts> types(tree.types.size());
  for (std::size_t type = 0; type < types.size(); ++type)
    count_below(tree.types[type].root, seq_len, false, types[type]);
  LayerCounts all;
  std::array<double, 3> tied{};
  tree.for_each_layer([&](std::uint16_t type) {
    all.parameters += types[type].parameters;
    all.active += types[type].active;
    all.flops += types[type].flops;
    tied.at(static_cast<std::size_t>(types[type].tie)) = types[type].tied;
  });
  for (const double elems : tied) all.tied += elems;
  if (all.parameters + all.tied > max_parameters) {
    fail("a model of {} layers, hidden size {} and vocabulary {} has {:.3g} parameters; sizes overflow above {:g}",
         model.layers(), model.hidden, model.vocab, all.parameters + all.tied, max_parameters);
  }
  return {static_cast<Count>(all.parameters + all.tied), static_cast<Count>(all.active + all.tied), all.flops};
}

}  // namespace tutti
