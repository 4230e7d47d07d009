#include "lowering/rules.hpp"

namespace tutti {
namespace {

/// MXFP8 keeps one byte of scale for so many elements.
constexpr Count microscaling_block = 32;
/// NVFP4 does so for this many, of half a byte each.
constexpr Count nvfp4_block = 16;

/// One rank's share of a linear: `matrices` GEMMs of `rows` x `in` by `in` x `out`.
struct LocalLinear {
  op::Linear::Parallel parallel = op::Linear::Parallel::none;  ///< None for experts, whose dispatcher has the traffic.
  Count rows = 0;
  Count in = 0;
  Count out = 0;
  Count matrices = 1;
};

LocalLinear local_linear(const op::Linear& op, const RankBatch& batch) {
  using enum op::Linear::Parallel;
  const Count degree = op.experts > 0 ? batch.etp : batch.tp;
  const Count in = ceil_div(op.in / op.groups, op.parallel == row ? degree : 1);
  const Count out = ceil_div(op.out / op.groups, op.parallel == column ? degree : 1);
  if (op.experts > 0) return {none, batch.expert_rows, in, out, batch.experts};
  return {op.local ? none : op.parallel, op.parallel == none ? batch.rows(op.domain) : batch.tokens, in, out,
          batch.shard(op.groups)};
}

class LinearRule {
 public:
  LinearRule(LayerWriter& out, const op::Linear& op)
      : out_(out),
        op_(op),
        batch_(out.batch()),
        options_(out.options().linears),
        local_(local_linear(op, batch_)),
        microscaled_(op.fp8 && out.job().precision == Precision::mxfp8),
        nvfp4_(op.fp8 && out.job().precision == Precision::nvfp4),
        dtype_(op.fp8       ? DType::fp8
               : op.in_fp32 ? DType::fp32
                            : batch_.dtype),
        width_(op.in_fp32 ? fp32_width : batch_.width),
        trains_(out.leaf().has_gradients()),
        finds_input_gradient_(out.leaf().input_needs_gradient),
        shares_input_(op.input == Input::shared),
        reduces_input_(local_.parallel == Parallel::column && !shares_input_ && op.input != Input::gathered),
        gathers_input_(reduces_input_ && batch_.sequence_parallel),
        scatters_output_(local_.parallel == Parallel::row && batch_.sequence_parallel) {}

  void forward() {
    out_.save(saved_bytes());
    out_.saves_only_inputs();
    if (regathers()) out_.use_gather_buffer(input_elems() * batch_.width);
    out_.forward_scratch(infers() ? (input_elems() + output_elems()) * width_ : unpacked_bytes());
    out_.forward([&](BlockBuilder& block) {
      go_through_experts(block, 1);
      write_kernel(block, "cast", forward_casts());
      unpack(block);
    });
    BlockBuilder& block = out_.first_forward();
    if (gathers_input_) {
      gather_and_multiply(block, op_.labels.traffic, op_.labels.forward, local_.in, local_.out);
    } else if (scatters_output_) {
      multiply_and_scatter(block);
    } else {
      multiply(block, op_.labels.forward, local_.rows, local_.out, local_.in);
      sum_output(block);
    }
    if (BlockBuilder* again = out_.again()) recompute(*again);
  }

  void backward() {
    out_.backward_scratch(scratch_bytes());
    if (trains_) out_.hold_for_weight_gradient(((shares_input_ ? 0 : own_input_elems()) + output_elems()) * width_);
    BlockBuilder& block = out_.backward();
    go_through_experts(block, trains_ ? 2 : 1);
    write_kernel(block, "cast", backward_casts());
    if (finds_input_gradient_) unpack(block);
    if (reduces_input_ && batch_.tp > 1 && finds_input_gradient_) {
      column_backward(block);
    } else if (scatters_output_) {
      row_backward(block);
    } else {
      if (regathers()) gather(out_.weight_gradient(), op_.labels.traffic, local_.in);
      input_gradient(block);
      weight_gradient();
    }
    if (shares_input_ && finds_input_gradient_)
      write_kernel(block, "gradient sums", kernel_of(op::binary, input_elems() * batch_.width));
    if (!trains_) return;
    if (op_.bias) write_kernel(out_.weight_gradient(), "gradient sums", {output_elems() * batch_.width, 1});
    if (!options_.fused_accumulation) {
      accumulate_gradient(out_, out_.weight_gradient(), weight_elems(), op_.experts > 0 ? local_.matrices : 1);
    }
  }

 private:
  using Input = op::Linear::Input;
  using Parallel = op::Linear::Parallel;

  Count input_elems() const { return local_.matrices * local_.rows * local_.in; }
  Count output_elems() const { return local_.matrices * local_.rows * local_.out; }
  Count weight_elems() const { return local_.matrices * local_.in * local_.out; }
  Count own_input_elems() const { return gathers_input_ ? batch_.own_tokens * local_.in : input_elems(); }
  Count own_output_elems() const { return scatters_output_ ? batch_.own_tokens * local_.out : output_elems(); }
  /// In elements of `dtype_`.
  Count with_scales(Count elems) const {
    if (nvfp4_) return elems / 2 + elems / nvfp4_block;
    return microscaled_ ? elems + elems / microscaling_block : elems;
  }
  bool regathers() const { return gathers_input_ && options_.regather_inputs && trains_; }
  bool infers() const { return out_.options().step.has_value(); }
  bool autocasts() const { return out_.options().autocast; }

  Count saved_bytes() const {
    // Autocast makes a copy of the weight, and of the input for each linear that reads it.
    const Count weight = autocasts() && finds_input_gradient_ ? weight_elems() * batch_.width : 0;
    if (!trains_) return weight;
    if (shares_input_) return autocasts() ? weight + input_elems() * batch_.width : 0;
    const bool keeps_gathered = gathers_input_ && !regathers();
    if (op_.input == Input::saved && !op_.fp8 && !keeps_gathered) return weight;
    return weight + with_scales(keeps_gathered ? input_elems() : own_input_elems()) * bytes_of(dtype_);
  }

  /// The gradients of the output, the input and the hidden states, an input gathered again, and a weight gradient on
  /// its way to the buffer. A linear that is not Transformer Engine's, as the head, allocates that even where it is
  /// unused.
  Count scratch_bytes() const {
    const bool own_weight_gradient =
        trains_ && out_.options().gradient_buffer && (!options_.fused_accumulation || !op_.quantizable);
    return width_ * (output_elems() + input_elems() * (regathers() ? 2 : 1)) + unpacked_bytes() +
           batch_.width * (batch_.state_elems + (own_weight_gradient ? weight_elems() : 0));
  }

  bool is_grouped() const { return op_.experts > 0 && options_.grouped_gemm; }

  /// Transformer Engine's grouped linear issues each expert's GEMMs, and casts its rows, from within one call.
  void go_through_experts(BlockBuilder& block, Count gemms) const {
    if (!is_grouped() || !options_.weights_by_expert) return;
    block.compute("go through experts", HostOperations{local_.matrices * (gemms + (op_.fp8 ? 2 : 0))});
  }

  /// Experts are unpacked one at a time.
  Count unpacked_bytes() const {
    return op_.quantization == Quantization::none ? 0 : local_.in * local_.out * batch_.width;
  }

  /// A launch for the scales, and one that reads half a byte for each value that it writes.
  void unpack(BlockBuilder& block) const {
    if (op_.quantization == Quantization::none) return;
    block.compute("dequantize",
                  ElementwiseKernel{weight_elems() / 2 + weight_elems() * batch_.width, 2 * local_.matrices});
  }

  /// To eight bits, by rows and by columns. A scale for the whole tensor takes a pass of its own to find; scales for
  /// blocks take a launch to lay out. NVFP4 has both.
  ElementwiseKernel quantization(Count activation_elems) const {
    const Count elems = activation_elems + (options_.keeps_fp8_weights ? 0 : weight_elems());
    const Count calls = is_grouped() ? 1 : local_.matrices;
    if (nvfp4_) return {2 * (elems * batch_.width + with_scales(elems)), calls * 4};
    return {elems * ((microscaled_ ? 1 : 2) * batch_.width + 2), calls * 3};
  }

  ElementwiseKernel forward_casts() const {
    // An engine's weights are stored in eight bits, and one pass scales each token.
    if (op_.fp8 && infers()) return {input_elems() * (batch_.width + 1), shares_input_ ? 0 : 1};
    if (op_.fp8) return quantization(shares_input_ ? 0 : own_input_elems());
    if (!autocasts()) return {0, 0};
    const bool is_adapter = out_.leaf().parameters.front().is_adapter;  // AdapterInput has cast its input.
    const Count inputs = local_.parallel == Parallel::row || is_adapter ? 0 : input_elems();
    return {(weight_elems() + inputs) * batch_.cast_bytes(), inputs > 0 ? 2 : 1};
  }

  ElementwiseKernel backward_casts() const { return op_.fp8 ? quantization(own_output_elems()) : forward_casts(); }

  void multiply(BlockBuilder& block, std::string_view label, Count m, Count n, Count k, bool accumulate = false) const {
    const bool experts = op_.experts > 0 && local_.matrices > 1;
    if (!experts || options_.grouped_gemm) {
      block.compute(label, Matmul{m, n, k, local_.matrices, dtype_, accumulate, experts, nvfp4_});
      return;
    }
    BlockBuilder one(out_.workload());
    one.compute(label, Matmul{m, n, k, 1, dtype_, accumulate, false, nvfp4_});
    block.run(one.finish(), local_.matrices);
  }

  void input_gradient(BlockBuilder& block) const {
    if (finds_input_gradient_) multiply(block, op_.labels.backward, local_.rows, local_.in, local_.out);
  }

  void weight_gradient() const {
    if (!trains_) return;
    const bool accumulate = options_.fused_accumulation && out_.options().gradient_buffer == DType::fp32;
    multiply(out_.weight_gradient(), op_.labels.backward, local_.out, local_.in, local_.rows, accumulate);
  }

  void gather(BlockBuilder& block, std::string_view label, Count columns, Slot slot = no_slot) const {
    block.all_gather(label, out_.groups().tp, dtype_, with_scales(batch_.own_tokens * columns), slot);
  }

  /// Cut into the GEMM, a gather arrives shard by shard and only the last shard's GEMM must wait for its end.
  void gather_and_multiply(BlockBuilder& block, std::string_view traffic, std::string_view label, Count k,
                           Count n) const {
    const Count shard = batch_.own_tokens;
    const Count early = options_.overlap_tp ? local_.rows - shard : options_.own_shard_first ? shard : 0;
    gather(block, traffic, k, early > 0 ? tp_gather_slot : no_slot);
    if (early > 0) {
      multiply(block, label, early, n, k);
      block.wait(tp_gather_slot);
    }
    if (early < local_.rows) multiply(block, label, local_.rows - early, n, k);
  }

  /// Cut into the GEMM, a reduction starts once the first shard is there.
  void multiply_and_scatter(BlockBuilder& block) const {
    const Count late = options_.overlap_tp ? local_.rows - batch_.own_tokens : 0;
    multiply(block, op_.labels.forward, local_.rows - late, local_.out, local_.in);
    block.reduce_scatter(op_.labels.traffic, out_.groups().tp, batch_.dtype, own_output_elems(),
                         late > 0 ? tp_reduce_slot : no_slot);
    if (late == 0) return;
    multiply(block, op_.labels.forward, late, local_.out, local_.in);
    block.wait(tp_reduce_slot);
  }

  void sum_output(BlockBuilder& block) const {
    if (local_.parallel != Parallel::row || scatters_output_) return;
    block.all_reduce(op_.labels.traffic, out_.groups().tp, batch_.dtype, output_elems());
  }

  /// The selective-op policy keeps every other GEMM's output and every reduce-scatter's.
  void recompute(BlockBuilder& again) const {
    const bool kept = out_.keeps_next_gemm();
    out_.keep(((kept ? output_elems() : 0) + (scatters_output_ ? own_output_elems() : 0)) * batch_.width);
    if (gathers_input_ && !kept) {
      gather_and_multiply(again, op_.labels.traffic, op_.labels.forward, local_.in, local_.out);
    } else if (gathers_input_) {
      gather(again, op_.labels.traffic, local_.in);
    } else if (!kept) {
      multiply(again, op_.labels.forward, local_.rows, local_.out, local_.in);
    }
    sum_output(again);
  }

  /// The input is gathered beside the GEMM for its gradient, which is reduced beside the GEMM for the weight's.
  void column_backward(BlockBuilder& block) const {
    const bool async = (options_.async_backward || options_.overlap_tp) && !out_.parts_weight_gradient();
    const GroupId group = out_.groups().tp;
    const Slot slot = async ? tp_reduce_slot : no_slot;
    if (regathers()) gather(out_.weight_gradient(), op_.labels.traffic, local_.in, async ? tp_gather_slot : no_slot);
    input_gradient(block);
    if (regathers() && async) block.wait(tp_gather_slot);
    if (gathers_input_) {
      block.reduce_scatter(op_.labels.gradient_traffic, group, batch_.dtype, own_input_elems(), slot);
    } else {
      block.all_reduce(op_.labels.gradient_traffic, group, batch_.dtype, input_elems(), slot);
    }
    weight_gradient();
    block.wait(slot);
  }

  void row_backward(BlockBuilder& block) const {
    const std::string_view traffic = op_.labels.gradient_traffic;
    if (!options_.gathers_input_gradient) {
      if (finds_input_gradient_) {
        gather_and_multiply(block, traffic, op_.labels.backward, local_.out, local_.in);
      } else {
        gather(block, traffic, local_.out);
      }
      weight_gradient();
      return;
    }
    gather(block, traffic, local_.out, tp_gather_slot);
    multiply(block, op_.labels.backward, batch_.own_tokens, local_.in, local_.out);
    block.wait(tp_gather_slot);
    gather(block, traffic, local_.in, tp_gather_slot);
    weight_gradient();
    block.wait(tp_gather_slot);
  }

  LayerWriter& out_;
  const op::Linear& op_;
  const RankBatch& batch_;
  const LinearOptions& options_;
  LocalLinear local_;
  bool microscaled_;
  bool nvfp4_;
  DType dtype_;
  Count width_;  ///< Bytes of an element of its gradients.
  bool trains_;
  bool finds_input_gradient_;
  bool shares_input_;
  bool reduces_input_;  ///< Its gradient, over the tensor-parallel ranks.
  bool gathers_input_;
  bool scatters_output_;
};

}  // namespace

void lower(LayerWriter& out, const op::Linear& op) {
  LinearRule rule(out, op);
  rule.forward();
  if (!out.options().step) rule.backward();
}

void lower(LayerWriter& out, const op::Redistribute& op) {
  using enum op::Redistribute::Kind;
  const RankBatch& batch = out.batch();
  const GroupId tp = out.groups().tp;
  const Count own = batch.own_tokens * op.width;
  if (batch.tp == 1 || op.width == 0) return;
  if (op.kind == gather_columns) {
    const Count shard = batch.tokens * batch.shard(op.width);
    out.forward([&](BlockBuilder& block) { block.all_gather(op.labels.traffic, tp, batch.dtype, shard); });
    out.write({"join columns", kernel_of(op::unary, shard * batch.tp * batch.width),
               kernel_of(op::unary, shard * batch.width)});
  } else if (op.kind == row_output && batch.sequence_parallel) {
    // Selective-op recomputation keeps the result of a reduce-scatter.
    out.first_forward().reduce_scatter(op.labels.traffic, tp, batch.dtype, own);
    out.keep(out.again() != nullptr ? own * batch.width : 0);
    out.backward().all_gather(op.labels.gradient_traffic, tp, batch.dtype, own);
  } else if (op.kind == row_output) {
    out.forward([&](BlockBuilder& block) { block.all_reduce(op.labels.traffic, tp, batch.dtype, own); });
  } else if (!batch.sequence_parallel) {
    if (op.kind == column_input) out.backward().all_reduce(op.labels.gradient_traffic, tp, batch.dtype, own);
  } else if (op.kind == scatter_sequence) {
    out.backward().all_gather(op.labels.gradient_traffic, tp, batch.dtype, own);
  } else {
    out.forward([&](BlockBuilder& block) { block.all_gather(op.labels.traffic, tp, batch.dtype, own); });
    out.backward().reduce_scatter(op.labels.gradient_traffic, tp, batch.dtype, own);
  }
}

void accumulate_gradient(LayerWriter& out, BlockBuilder& block, Count elems, Count tensors) {
  const std::optional<DType> buffer = out.options().gradient_buffer;
  if (!buffer) return;
  block.compute("accumulate gradient", ElementwiseKernel{elems * (out.batch().width + 2 * bytes_of(*buffer)), tensors});
}

}  // namespace tutti
