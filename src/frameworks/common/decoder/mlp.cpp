#include "frameworks/common/decoder/elementwise.hpp"
#include "frameworks/common/decoder/linear.hpp"
#include "frameworks/common/decoder/modules.hpp"

namespace tutti::decoder {
namespace {

Linear widening(const Setting& setting, const LinearLabels& labels, Count columns) {
  return {.labels = labels,
          .split = Linear::Split::column,
          .rows = setting.tokens,
          .in = setting.model->hidden,
          .out = columns,
          .bias = setting.model->mlp_bias,
          .may_peak = true};
}

Linear narrowing(const Setting& setting, const LinearLabels& labels, Count columns) {
  return {.labels = labels,
          .split = Linear::Split::row,
          .rows = setting.tokens,
          .in = columns,
          .out = setting.model->hidden,
          .bias = setting.model->mlp_bias,
          .may_peak = true};
}

}  // namespace

void write_mlp(SectionWriter& out) {
  constexpr LinearLabels up_labels{"mlp up", "mlp up backward", "mlp input", "mlp input gradient"};
  constexpr LinearLabels down_labels{"mlp down", "mlp down backward", "mlp output", "mlp output gradient"};
  const Setting& setting = out.setting();
  const Model& model = *setting.model;
  const Count columns = setting.shard(model.ffn);
  const Count matrices = model.gated_mlp ? 2 : 1;
  const bool one_matrix = model.module_layout == ModuleLayout::gpt2 || model.module_layout == ModuleLayout::phi3;
  if (model.gated_mlp && setting.rules->separate_projections && !one_matrix) {
    Linear half = widening(setting, up_labels, columns);
    write_linear(out, Part::gate, half);
    half.shares_input = true;
    write_linear(out, Part::up, half);
  } else {
    write_linear(out, Part::up, widening(setting, up_labels, matrices * columns));
  }

  const Count elems = setting.tokens * columns;
  out.backward_scratch(((matrices + 1) * elems + setting.state_elems()) * setting.width);
  out.both(activation_work(setting, elems));
  out.end_piece(Part::activation);

  write_branch_end(out, Part::down, narrowing(setting, down_labels, columns));
}

void write_shared_expert(SectionWriter& out) {
  constexpr LinearLabels up_labels{"shared expert up", "shared expert up backward", "shared expert input",
                                   "shared expert input gradient"};
  constexpr LinearLabels down_labels{"shared expert down", "shared expert down backward", "shared expert output",
                                     "shared expert output gradient"};
  const Setting& setting = out.setting();
  const Count columns = setting.shard(setting.model->shared_expert_ffn);
  Linear up = widening(setting, up_labels, (setting.model->gated_mlp ? 2 : 1) * columns);
  up.input_is_saved = true;  // By the router.
  const Linear down = narrowing(setting, down_labels, columns);
  const Elementwise activation = activation_work(setting, setting.tokens * columns);
  // Its output is added to the routed experts', and its input's gradient to theirs. A gate scales the output first.
  const Count bytes = setting.state_elems() * setting.width;
  const Elementwise join = setting.model->shared_expert_gate
                               ? Elementwise{"shared expert gate", {6 * bytes, 4}, {14 * bytes, 8}, bytes}
                               : Elementwise{"shared expert sum", {3 * bytes, 1}, {3 * bytes, 1}};
  linear_forward(out, up);
  out.forward(activation);
  const auto end_widening = [&] {
    out.backward(activation);
    linear_backward(out, up);
    out.end_piece(Part::shared_expert);
  };
  // Megatron's hooks come between the two products.
  const bool two_pieces = setting.runs(Stack::megatron);
  if (two_pieces) end_widening();
  linear_forward(out, down);
  out.both(join);
  linear_backward(out, down);
  if (two_pieces) {
    out.end_piece(Part::shared_down);
  } else {
    end_widening();
  }
}

}  // namespace tutti::decoder
