#include "frameworks/common/decoder/linear.hpp"

#include "frameworks/common/decoder/elementwise.hpp"

namespace tutti::decoder {
namespace {

using Split = Linear::Split;

/// MXFP8 keeps one byte of scale for so many elements.
constexpr Count microscaling_block = 32;

/// The work of one linear under one setting.
class LinearWriter {
 public:
  LinearWriter(SectionWriter& out, const Linear& linear)
      : out_(&out),
        setting_(&out.setting()),
        rules_(setting_->rules),
        linear_(&linear),
        fp8_(setting_->job->uses_fp8() && linear.quantizable),
        microscaled_(fp8_ && setting_->job->precision == Precision::mxfp8),
        dtype_(fp8_ ? DType::fp8 : setting_->dtype),
        gathers_input_(linear.split == Split::column && setting_->sequence_parallel && !linear.shares_input),
        scatters_output_(linear.split == Split::row && setting_->sequence_parallel) {}

  void forward() {
    out_->save(saved_bytes());
    out_->forward([&](BlockBuilder& block) { write_pass(block, "cast", forward_casts()); });
    BlockBuilder& block = out_->first_forward();
    if (gathers_input_) {
      gather_and_multiply(block, linear_->labels.traffic, linear_->labels.product, linear_->in, linear_->out);
    } else if (scatters_output_) {
      multiply_and_scatter(block);
    } else {
      multiply(block, linear_->labels.product, linear_->rows, linear_->out, linear_->in);
      sum_output(block);
    }
    if (BlockBuilder* again = out_->again()) recompute(*again);
  }

  void backward() {
    if (linear_->may_peak) out_->backward_scratch(scratch_bytes());
    BlockBuilder& block = out_->backward();
    write_pass(block, "cast", backward_casts());
    if (linear_->split == Split::column && setting_->tp > 1 && !linear_->shares_input) {
      column_backward(block);
    } else if (scatters_output_) {
      row_backward(block);
    } else {
      input_gradient(block);
      weight_gradient(block);
    }
    const Count sums = linear_->shares_input ? 3 * input_elems() * setting_->width : 0;
    const Count biases = linear_->bias ? output_elems() * setting_->width : 0;
    write_pass(block, "gradient sums", {sums + biases, (sums > 0 ? 1 : 0) + (biases > 0 ? 1 : 0)});
    if (!rules_->fused_accumulation) accumulate_gradient(*out_, weight_elems(), linear_->matrices);
  }

 private:
  Count input_elems() const { return linear_->matrices * linear_->rows * linear_->in; }
  Count output_elems() const { return linear_->matrices * linear_->rows * linear_->out; }
  Count weight_elems() const { return linear_->matrices * linear_->in * linear_->out; }
  Count own_input_elems() const { return gathers_input_ ? setting_->own_tokens * linear_->in : input_elems(); }
  Count own_output_elems() const { return scatters_output_ ? setting_->own_tokens * linear_->out : output_elems(); }
  Count with_scales(Count elems) const { return microscaled_ ? elems + elems / microscaling_block : elems; }
  bool regathers() const { return gathers_input_ && rules_->regather_inputs; }

  Count saved_bytes() const {
    // Autocast makes a copy of the weight, and of the input for each linear that reads it.
    const Count weight = rules_->autocast ? weight_elems() * setting_->width : 0;
    if (linear_->shares_input) return rules_->autocast ? weight + input_elems() * setting_->width : 0;
    const bool keeps_gathered = gathers_input_ && !regathers();
    if (linear_->input_is_saved && !fp8_ && !keeps_gathered) return weight;
    return weight + with_scales(keeps_gathered ? input_elems() : own_input_elems()) * bytes_of(dtype_);
  }

  /// The gradients of the output, the input and the hidden states, an input gathered again, and a weight gradient on
  /// its way to the buffer. Megatron's own linear, which the head always is, allocates that even where it is
  /// unused.
  Count scratch_bytes() const {
    const bool own_weight_gradient =
        setting_->buffers_gradients() && (!rules_->fused_accumulation || !linear_->quantizable);
    return setting_->width * (output_elems() + input_elems() * (regathers() ? 2 : 1) + setting_->state_elems() +
                              (own_weight_gradient ? weight_elems() : 0));
  }

  /// To eight bits, by rows and by columns. A scale for the whole tensor takes a pass of its own to find; scales for
  /// blocks take a launch to lay out.
  ElementwiseKernel quantization(Count elems) const {
    return {elems * ((microscaled_ ? 1 : 2) * setting_->width + 2), linear_->matrices * 3};
  }

  ElementwiseKernel forward_casts() const {
    if (fp8_) {
      // Transformer Engine casts its weights once in a step, and torchao for every use.
      const Count inputs = linear_->shares_input ? 0 : own_input_elems();
      const Count elems = inputs + (setting_->runs(Stack::pytorch) ? weight_elems() : 0);
      return quantization(elems);
    }
    if (!rules_->autocast) return {0, 0};
    const Count inputs = linear_->split == Split::row ? 0 : input_elems();
    return {(weight_elems() + inputs) * setting_->cast_bytes(), inputs > 0 ? 2 : 1};
  }

  ElementwiseKernel backward_casts() const {
    if (!fp8_) return forward_casts();
    return quantization(own_output_elems() + (setting_->runs(Stack::pytorch) ? weight_elems() : 0));
  }

  void multiply(BlockBuilder& block, std::string_view label, Count m, Count n, Count k) const {
    if (linear_->matrices == 1 || rules_->grouped_experts) {
      block.compute(label, Matmul{m, n, k, linear_->matrices, dtype_});
      return;
    }
    BlockBuilder one(out_->workload());
    one.compute(label, Matmul{m, n, k, 1, dtype_});
    block.run(one.finish(), linear_->matrices);
  }

  void input_gradient(BlockBuilder& block) const {
    multiply(block, linear_->labels.backward, linear_->rows, linear_->in, linear_->out);
  }

  void weight_gradient(BlockBuilder& block) const {
    multiply(block, linear_->labels.backward, linear_->out, linear_->in, linear_->rows);
  }

  void gather(BlockBuilder& block, std::string_view label, Count columns, Slot slot = no_slot) const {
    block.all_gather(label, setting_->groups->tp, dtype_, with_scales(setting_->own_tokens * columns), slot);
  }

  /// Cut into the product, a gather arrives shard by shard and only the last shard's product must wait for its end.
  /// nanotron multiplies the rank's own shard while it waits.
  void gather_and_multiply(BlockBuilder& block, std::string_view traffic, std::string_view label, Count k,
                           Count n) const {
    const Count shard = setting_->own_tokens;
    const bool own_shard_first = setting_->runs(Stack::nanotron) && rules_->async_backward;
    const Count early = rules_->overlap_tp ? linear_->rows - shard : own_shard_first ? shard : 0;
    gather(block, traffic, k, early > 0 ? gather_slot : no_slot);
    if (early > 0) {
      multiply(block, label, early, n, k);
      block.wait(gather_slot);
    }
    if (early < linear_->rows) multiply(block, label, linear_->rows - early, n, k);
  }

  /// Cut into the product, a reduction starts once the first shard is there.
  void multiply_and_scatter(BlockBuilder& block) const {
    const Count late = rules_->overlap_tp ? linear_->rows - setting_->own_tokens : 0;
    multiply(block, linear_->labels.product, linear_->rows - late, linear_->out, linear_->in);
    block.reduce_scatter(linear_->labels.traffic, setting_->groups->tp, setting_->dtype, own_output_elems(),
                         late > 0 ? reduce_slot : no_slot);
    if (late == 0) return;
    multiply(block, linear_->labels.product, late, linear_->out, linear_->in);
    block.wait(reduce_slot);
  }

  void sum_output(BlockBuilder& block) const {
    if (linear_->split != Split::row || scatters_output_) return;
    block.all_reduce(linear_->labels.traffic, setting_->groups->tp, setting_->dtype, output_elems());
  }

  /// torchtitan's policy keeps every other product's output and every reduce-scatter's.
  void recompute(BlockBuilder& again) const {
    const bool kept = out_->keeps_next_product();
    out_->keep(((kept ? output_elems() : 0) + (scatters_output_ ? own_output_elems() : 0)) * setting_->width);
    if (gathers_input_ && !kept) {
      gather_and_multiply(again, linear_->labels.traffic, linear_->labels.product, linear_->in, linear_->out);
    } else if (gathers_input_) {
      gather(again, linear_->labels.traffic, linear_->in);
    } else if (!kept) {
      multiply(again, linear_->labels.product, linear_->rows, linear_->out, linear_->in);
    }
    sum_output(again);
  }

  /// The input is gathered beside the product for its gradient, which is reduced beside the product for the weight's.
  void column_backward(BlockBuilder& block) const {
    const bool async = rules_->async_backward || rules_->overlap_tp;
    const GroupId group = setting_->groups->tp;
    const Slot slot = async ? reduce_slot : no_slot;
    if (regathers()) gather(block, linear_->labels.traffic, linear_->in, async ? gather_slot : no_slot);
    input_gradient(block);
    if (regathers() && async) block.wait(gather_slot);
    if (gathers_input_) {
      block.reduce_scatter(linear_->labels.gradient_traffic, group, setting_->dtype, own_input_elems(), slot);
    } else {
      block.all_reduce(linear_->labels.gradient_traffic, group, setting_->dtype, input_elems(), slot);
    }
    weight_gradient(block);
    block.wait(slot);
  }

  void row_backward(BlockBuilder& block) const {
    const std::string_view traffic = linear_->labels.gradient_traffic;
    if (!rules_->gathers_input_gradient) {
      gather_and_multiply(block, traffic, linear_->labels.backward, linear_->out, linear_->in);
      weight_gradient(block);
      return;
    }
    gather(block, traffic, linear_->out, gather_slot);
    multiply(block, linear_->labels.backward, setting_->own_tokens, linear_->in, linear_->out);
    block.wait(gather_slot);
    gather(block, traffic, linear_->in, gather_slot);
    weight_gradient(block);
    block.wait(gather_slot);
  }

  SectionWriter* out_;
  const Setting* setting_;
  const LayerRules* rules_;
  const Linear* linear_;
  bool fp8_;
  bool microscaled_;
  DType dtype_;
  bool gathers_input_;
  bool scatters_output_;
};

}  // namespace

void linear_forward(SectionWriter& out, const Linear& linear) { LinearWriter(out, linear).forward(); }

void linear_backward(SectionWriter& out, const Linear& linear) { LinearWriter(out, linear).backward(); }

void write_linear(SectionWriter& out, Part part, const Linear& linear) {
  linear_forward(out, linear);
  linear_backward(out, linear);
  out.end_piece(part);
}

void write_branch_end(SectionWriter& out, Part part, const Linear& linear) {
  const Elementwise residual = residual_work(out.setting());
  linear_forward(out, linear);
  out.both(residual);
  linear_backward(out, linear);
  out.end_piece(part, part == Part::down && residual.saved_bytes == 0 && !out.setting().model->sandwich_norms);
}

void accumulate_gradient(SectionWriter& out, Count elems, Count tensors) {
  const Setting& setting = out.setting();
  if (!setting.buffers_gradients()) return;
  const Count buffer_width = setting.rules->accumulates_in_fp32 ? fp32_width : setting.width;
  out.backward().compute("accumulate gradient", ElementwiseKernel{elems * (setting.width + 2 * buffer_width), tensors});
}

}  // namespace tutti::decoder
