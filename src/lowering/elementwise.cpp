#include "lowering/rules.hpp"

namespace tutti {
namespace {

/// `width` is the bytes of an element. A norm without a trained weight has nothing to save for its gradient.
ElementwiseWork norm_work(const op::Normalize& op, Count rows, Count columns, Count width, const Module& leaf) {
  const bool frozen = !leaf.parameters.empty() && !leaf.has_gradients();
  using op::binary;
  using op::unary;
  const Count elems = rows * columns;
  const Count statistics = rows * fp32_width * (op.kind == Norm::layer ? 2 : 1);
  constexpr op::Traffic reduction = op::kernel(1, 0);
  constexpr op::Traffic on_statistics = op::kernel(0, 0);
  if (op.kernel == op::NormKernel::fused || op.kernel == op::NormKernel::two_pass) {
    const op::Traffic second_pass = op.kernel == op::NormKernel::fused || frozen ? op::Traffic{} : op::kernel(2, 0);
    return {"norm", kernel_of(unary, elems * width), kernel_of(binary + second_pass + on_statistics, elems * width),
            elems * width + statistics};
  }
  // In fp32: the square, its mean, a shift, the root and the scaling. Backward retraces them, with a product for each
  // factor and a sum. It saves its input as fp32, and the scaled input before the weight.
  constexpr op::Traffic forward = unary + reduction + 2 * on_statistics + unary;
  constexpr op::Traffic backward =
      unary + binary + reduction + 4 * on_statistics + op::kernel(0, 1) + 2 * unary + 2 * binary;
  const op::Traffic weight_backward = frozen ? unary : unary + binary + reduction;
  const Count weight_width = op.kernel == op::NormKernel::eager_fp32 ? fp32_width : width;
  const Count casts = width < fp32_width ? 2 * (width + fp32_width) : 0;
  const auto with_weight = [&](op::Traffic in_fp32, op::Traffic by_weight) {
    return ElementwiseKernel{elems * (casts + in_fp32.tensors * fp32_width + by_weight.tensors * weight_width),
                             2 + in_fp32.launches + by_weight.launches};
  };
  return {"norm", with_weight(forward, unary), with_weight(backward, weight_backward),
          elems * (fp32_width + (leaf.has_gradients() ? weight_width : 0)) + statistics};
}

}  // namespace

void lower(LayerWriter& out, const op::Elementwise& op) {
  const RankBatch& batch = out.batch();
  const Count bytes = batch.elems(op.extent) * batch.width;
  ElementwiseWork work{op.label, kernel_of(op.forward, bytes), kernel_of(op.backward, bytes), op.saved * bytes};
  if (op.extent.domain == op::Domain::experts && !out.options().linears.grouped_gemm) {
    work.forward.launches *= batch.experts;
    work.backward.launches *= batch.experts;
  }
  if (op.gradients > 0) out.backward_scratch(op.gradients * bytes + batch.state_elems * batch.width);
  out.write(work);
}

void lower(LayerWriter& out, const op::Dropout& /*op*/) {
  const RankBatch& batch = out.batch();
  const ElementwiseKernel dropout{batch.state_elems * (2 * batch.state_width + 1), 1};  // The mask takes a byte.
  out.write({"dropout", dropout, dropout, batch.state_elems});
}

// A cast or dropout makes a copy, which the adapter saves in place of the input; the mask takes a byte. Backward also
// adds the adapter's gradient of the input to the linear's.
void lower(LayerWriter& out, const op::AdapterInput& op) {
  using enum op::AdapterInput::Cast;
  const RankBatch& batch = out.batch();
  const Count elems = batch.elems(op.extent);
  const Count width = op.cast == none ? batch.width : fp32_width;
  const Count casts = batch.cast_bytes() == 0 || op.cast == none ? 0 : op.cast == to_fp32 ? 1 : 2;
  const ElementwiseKernel forward{elems * (casts * batch.cast_bytes() + (op.dropout ? 2 * width + 1 : 0)),
                                  casts + (op.dropout ? 1 : 0)};
  const ElementwiseKernel sum = kernel_of(op::binary, elems * batch.width);
  out.write({"adapter input", forward, {forward.bytes + sum.bytes, forward.launches + sum.launches}});
  const bool is_own = casts > 0 || op.dropout || !op.is_saved;
  if (is_own) out.save_for_next(elems * (op.cast == to_fp32 ? fp32_width : batch.width));
  if (op.dropout) out.save(elems);
}

void lower(LayerWriter& out, const op::Normalize& op) {
  const RankBatch& batch = out.batch();
  const Count tokens = batch.rows(op.extent.domain);
  const Count units = batch.units(op.extent);
  const Count width = op.of_hidden_states ? batch.state_width : batch.width;
  const Count rows = op.across_units ? tokens : tokens * units;
  ElementwiseWork work = norm_work(op, rows, batch.elems(op.extent) / rows, width, out.leaf());
  if (op.join != op::Normalize::Join::none) {
    const op::Traffic join = op.join == op::Normalize::Join::folded ? op::Traffic{1, 0} : op::binary;
    work.backward.bytes += join.tensors * batch.state_elems * width;
    work.backward.launches += join.launches;
  }
  if (op.across_units) {
    const auto sum = [&](BlockBuilder& block) { block.all_reduce("norm sums", out.groups().tp, DType::fp32, rows); };
    out.forward(sum);
    sum(out.backward());
  }
  out.write(work);
}

void lower(LayerWriter& out, const op::ResidualAdd& op) {
  const RankBatch& batch = out.batch();
  const Count elems = batch.state_elems;
  const Count sum = elems * (batch.width + 2 * batch.state_width);
  if (!op.dropout) {
    // Folded, the next norm reads and writes one tensor more.
    out.write({"residual", {op.folded ? sum * 2 / 3 : sum, 1}});
    return;
  }
  const ElementwiseKernel dropout{elems * (2 * batch.width + 1), 1};
  out.write({"residual",
             op.fused_dropout ? ElementwiseKernel{sum + elems, 1} : ElementwiseKernel{sum + dropout.bytes, 2}, dropout,
             elems});
}

}  // namespace tutti
