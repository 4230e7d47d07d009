#include "lowering/rules.hpp"

namespace tutti {

void lower(LayerWriter& out, const op::Route& op) {
  using Loss = op::Route::Loss;
  // Softmax, top-k and the map of choices; the loss adds as many launches again.
  const Count scores = out.batch().rows(op.domain) * op.experts * fp32_width;
  const Count launches = Count{op.fused ? 4 : 10} * (op.loss != Loss::none ? 2 : 1);
  out.write({"route", {launches * scores, launches}, {launches * scores, launches}, 2 * scores});
  if (op.loss == Loss::none) return;
  const Count counts = op.experts * (op.loss == Loss::per_sequence ? out.job().micro_batch : 1);
  const auto count_tokens = [&](BlockBuilder& block) {
    block.all_reduce("tokens per expert", out.groups().tp_cp, DType::int64, counts);
  };
  // The loss is left out where no gradient is recorded, as in the first forward of full recomputation.
  if (out.runs_again()) {
    count_tokens(out.only_in_recomputation());
  } else {
    out.forward(count_tokens);
  }
}

// The host counts, splits and reshapes around the kernels, mostly once it has waited for the counts of tokens.
void lower(LayerWriter& out, const op::Dispatch& op) {
  constexpr HostOperations forward{80};
  constexpr HostOperations backward{40};
  out.enter_experts(op.tokens.experts, out.options().dispatcher->dispatch(out, op.tokens));
  if (out.options().step) return;  // An engine does that on the device.
  out.forward([&](BlockBuilder& block) { block.compute("dispatcher", forward); });
  out.backward().compute("dispatcher", backward);
}

void lower(LayerWriter& out, const op::Combine& op) {
  out.options().dispatcher->combine(out, op.tokens);
  if (!op.weighs_outputs) return;
  const Count bytes = out.batch().rows(op::Domain::experts) * op.tokens.width * out.batch().width;
  // Backward finds the outputs' gradient, and the probabilities' by a product and its sum. A compiler folds all that
  // into the permutation.
  const Count times = op.tokens.fused ? 0 : 1;
  out.write({"weigh outputs", kernel_of(times * op::unary, bytes),
             kernel_of(times * (op::unary + op::binary + op::kernel(1, 0)), bytes), bytes});
}

}  // namespace tutti
