#include "frameworks/common/decoder/elementwise.hpp"

#include "frameworks/common/decoder/modules.hpp"

namespace tutti::decoder {
namespace {

/// Code for Llama and its kin spells RMSNorm and rotary positions out in tensor operations. Code for models without a
/// gated MLP, from GPT-2 to MPT and Nemotron, calls a kernel for its norms, whatever `Model::norm` was left at.
bool is_spelled_out(const Setting& setting) { return !setting.job->fused_kernels && setting.model->gated_mlp; }

}  // namespace

Elementwise norm_work(const Setting& setting, Count rows, Count columns, Count width) {
  const Count elems = rows * columns;
  const Count statistics = rows * fp32_width * (setting.model->norm == Norm::layer ? 2 : 1);
  if (setting.eager() && is_spelled_out(setting) && setting.model->norm == Norm::rms) {
    // Forward: cast, square, mean, scale, cast and weight. Backward retraces them, with two reductions and a sum. It
    // saves its input as fp32 and the scaled input before the weight.
    const Count casts = width < fp32_width ? 2 * (width + fp32_width) : 0;
    return {"norm",
            {elems * (casts + 5 * fp32_width + 2 * width), 8},
            {elems * (casts + 17 * fp32_width + 6 * width), 16},
            elems * (fp32_width + width) + statistics};
  }
  // Apex's and PyTorch's backward read the input and the gradient once more for the weight's gradient.
  const bool one_sweep = setting.job->fused_kernels;
  return {"norm",
          {2 * elems * width, 1},
          {(one_sweep ? 3 : 5) * elems * width, one_sweep ? 2 : 3},
          elems * width + statistics};
}

Elementwise activation_work(const Setting& setting, Count elems) {
  const Count bytes = elems * setting.width;
  // Transformers' GPT-2 spells out the tanh form of GELU in eight operations, and saves three of their results.
  if (setting.eager() && !setting.model->gated_mlp && setting.model->module_layout == ModuleLayout::gpt2) {
    return {"activation", {18 * bytes, 8}, {28 * bytes, 11}, 4 * bytes};
  }
  if (!setting.model->gated_mlp) return {"activation", {2 * bytes, 1}, {3 * bytes, 1}, bytes};
  if (setting.job->fused_kernels && !setting.runs(Stack::nanotron)) {
    return {"activation", {3 * bytes, 1}, {5 * bytes, 1}, 2 * bytes};
  }
  // SiLU, whose output is saved too, and a product. The gradients of halves of one matrix must be joined again.
  const bool joins = !setting.rules->separate_projections;
  return {"activation", {5 * bytes, 2}, {(joins ? 13 : 9) * bytes, joins ? 4 : 3}, 3 * bytes};
}

Elementwise residual_work(const Setting& setting) {
  const Count elems = setting.state_elems();
  const Count sum = elems * (setting.width + 2 * setting.state_width);
  // A compiler folds the sum into the next norm, which then reads and writes one tensor more.
  if (setting.rules->dropout <= 0) return {"residual", {setting.compiled() ? sum * 2 / 3 : sum, 1}};
  const ElementwiseKernel dropout{elems * (2 * setting.width + 1), 1};
  return {"residual",
          setting.job->fused_kernels ? ElementwiseKernel{sum + elems, 1} : ElementwiseKernel{sum + dropout.bytes, 2},
          dropout, elems};
}

Elementwise rotary_work(const Setting& setting, Count elems) {
  const Count bytes = elems * setting.width;
  if (setting.model->positions > 0 || elems == 0) return {};
  if (!is_spelled_out(setting) || setting.runs(Stack::nanotron)) return {"rotary", {2 * bytes, 2}, {2 * bytes, 2}};
  // For queries and for keys: two products, a negation, a concatenation and a sum.
  return {"rotary", {10 * bytes, 10}, {14 * bytes, 16}};
}

void write_input_norm(SectionWriter& out, Part part) {
  const Setting& setting = out.setting();
  Elementwise work = norm_work(setting, setting.own_tokens, setting.model->hidden, setting.state_width);
  if (part != Part::final_norm) {
    // The gradient of the branch joins that of the hidden states.
    work.backward.bytes += setting.state_elems() * setting.state_width * (setting.compiled() ? 1 : 3);
    work.backward.launches += setting.compiled() ? 0 : 1;
  }
  out.both(work);
  out.end_piece(part);
}

void write_output_norm(SectionWriter& out, Part part) {
  const Setting& setting = out.setting();
  out.both(norm_work(setting, setting.own_tokens, setting.model->hidden, setting.width));
  out.end_piece(part);
}

}  // namespace tutti::decoder
