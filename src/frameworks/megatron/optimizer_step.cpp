#include <algorithm>

#include "frameworks/common/optimizer.hpp"
#include "frameworks/megatron/stage.hpp"

namespace tutti::megatron {
namespace {

/// The end of a step, in Megatron's order. Dense and expert parameters each have an optimizer, chained in that order.
class StepEnd {
 public:
  StepEnd(const Context& context, const Stage& stage, const StageParameters& parameters)
      : context_(context),
        settings_(context.settings),
        groups_(context.groups),
        stage_(stage),
        parameters_(parameters),
        optimizers_(experts_apart(context.job) ? 2 : 1),
        block_(context.workload) {}

  BlockId write() {
    finish_gradients();
    if (settings_.rerun_vote) read_sum("log: rerun vote", groups_.world, DType::int32);
    update();
    log();
    return block_.finish("optimizer");
  }

 private:
  /// An all-reduce whose result the host reads.
  void read_sum(std::string_view label, GroupId group, DType dtype, Count elems = 1) {
    if (context_.workload.groups[group].size == 1) return;
    block_.all_reduce(label, group, dtype, elems);
    block_.synchronize();
  }

  /// The ranks that together hold each of an optimizer's gradients once.
  GroupId holders(bool expert) const {
    return context_.distributed_optimizer() ? groups_.world : expert ? groups_.expert_model : groups_.model;
  }

  /// Optimizers whose holders are the same share the call.
  void sum_statistic(std::string_view label, DType dtype) {
    read_sum(label, holders(false), dtype);
    if (optimizers_ == 2 && !context_.distributed_optimizer()) read_sum(label, holders(true), dtype);
  }

  AdamShare share_of(Count elems) const {
    const Count all = std::max<Count>(parameters_.elems(), 1);
    const auto tensors = static_cast<Count>(static_cast<double>(parameters_.tensors) * static_cast<double>(elems) /
                                            static_cast<double>(all));
    return {.elems = elems,
            .tensors = std::max<Count>(tensors, 1),
            .weight_dtype = context_.job.dtype(),
            .gradient_dtype = settings_.gradient_dtype,
            .always_clips = false};
  }

  void finish_gradients();
  void update();
  void gather_parameters();
  void log();

  const Context& context_;
  const Settings& settings_;
  const Groups& groups_;
  const Stage& stage_;
  const StageParameters& parameters_;
  int optimizers_;
  BlockBuilder block_;
};

void StepEnd::finish_gradients() {
  const Model& model = context_.job.model;
  if (settings_.overlap_grad_reduce) {
    block_.wait(gradient_slot);
  } else {
    for (const Chunk* chunk : stage_.chunks) {
      for (const GradientBucket& bucket : chunk->buckets) emit_gradient_reduction(block_, context_, bucket, no_slot);
    }
  }
  if (parameters_.summed_over_tp_elems > 0) {
    block_.all_reduce("gradients of replicated parameters", groups_.tp, settings_.gradient_dtype,
                      parameters_.summed_over_tp_elems);
  }
  if (model.tied_embeddings && (stage_.first || stage_.last)) {
    block_.all_reduce("tied embedding gradients", groups_.embedding, settings_.gradient_dtype,
                      context_.embedding_elems());
  }
  if (model.router_bias && parameters_.expert_layers > 0) {
    // The counts of tokens are a buffer of the model, and are cast with it.
    block_.all_reduce("router bias", groups_.stage, context_.job.dtype(), parameters_.expert_layers * model.experts);
  }
  if (settings_.per_token_loss) {
    block_.comm("token count", {.op = Collective::broadcast,
                                .dtype = DType::int32,
                                .group = groups_.pp,
                                .peer = context_.job.layout.pp - 1,
                                .in_elems = 1,
                                .out_elems = 1});
    block_.all_reduce("token count", groups_.dp_cp, DType::int32, 1);
    block_.compute("scale gradients", ElementwiseKernel{2 * parameters_.elems() * bytes_of(settings_.gradient_dtype)});
  }
}

// Each optimizer gathers every bucket of the stage, so with experts apart the whole list is sent twice.
void StepEnd::gather_parameters() {
  if (!context_.distributed_optimizer() || settings_.overlap_param_gather) return;
  for (const Chunk* chunk : stage_.chunks) {
    for (const GradientBucket& bucket : chunk->buckets) emit_parameter_gather(block_, context_, bucket, no_slot);
  }
}

void StepEnd::update() {
  const Count optimized = parameters_.optimized_elems();
  const bool widens = settings_.gradient_dtype != DType::fp32 && !settings_.precision_aware_optimizer;
  const Count widened_bytes = widens ? optimized * bytes_of(DType::fp32) : 0;
  block_.allocate(MemoryKind::gradients, widened_bytes);
  if (settings_.scales_loss) {
    block_.compute("unscale gradients", OptimizerKernel{2 * optimized * bytes_of(DType::fp32)});
    for (int optimizer = 0; optimizer < optimizers_; ++optimizer) {
      read_sum("overflow flag", holders(optimizer == 1), DType::fp32);
    }
  }
  emit_gradient_norm(block_, share_of(optimized));
  sum_statistic("gradient norm", DType::fp32);
  if (settings_.counts_zeros) sum_statistic("log: zero gradients", DType::int64);
  for (int optimizer = 0; optimizer < optimizers_; ++optimizer) {
    const Count elems = (optimizer == 1 ? parameters_.expert : parameters_.dense).optimized_elems;
    if (elems > 0) emit_adam_step(block_, share_of(elems));
    gather_parameters();
  }
  block_.free(MemoryKind::gradients, widened_bytes);
  if (parameters_.fp8_matrices > 0) {
    // Once in a step, each matrix is read for its scale and then cast in both orientations.
    const Count bytes = parameters_.fp8_matrix_elems * (settings_.fp8_param_gather ? 2 : 6);
    block_.compute("cast weights", ElementwiseKernel{bytes, parameters_.fp8_matrices});
  }
  if (const Count others = parameters_.elems() - optimized; others > 0) {
    block_.compute("zero gradients", OptimizerKernel{others * bytes_of(settings_.gradient_dtype)});
  }
}

void StepEnd::log() {
  read_sum("log: step succeeded", groups_.model, DType::int32);
  read_sum("log: gradient norm", groups_.model, DType::fp32);
  if (settings_.counts_zeros) read_sum("log: zero gradients", groups_.model, DType::fp32);
  if (stage_.last) block_.all_reduce("log: loss", groups_.dp_cp, DType::fp32, 2);
  read_sum("log: learning rate", groups_.model, DType::fp32);

  const Model& model = context_.job.model;
  const auto log_router_loss = [&](GroupId recorded_over, bool recorded) {
    constexpr std::string_view label = "log: router loss";
    block_.all_reduce(label, groups_.pp, DType::fp32, model.layers);
    if (recorded && parameters_.expert_layers > 0) block_.all_reduce(label, recorded_over, DType::fp32, model.layers);
    block_.all_reduce(label, groups_.dp, DType::fp32, model.layers);
  };
  if (model.experts == 0) return;
  // Megatron looks for "aux_loss" within the name, and so logs a plain loss that no router has recorded.
  if (settings_.balancing == Balancing::seq_aux_loss) log_router_loss(groups_.tp_cp, false);
  if (settings_.balancing == Balancing::aux_loss || settings_.balancing == Balancing::seq_aux_loss) {
    log_router_loss(groups_.tp_cp, settings_.layers.router_loss != LayerRules::RouterLoss::none);
  }
  if (settings_.router_z_loss) log_router_loss(groups_.stage, true);
}

}  // namespace

BlockId write_optimizer_step(const Context& context, const Stage& stage, const StageParameters& parameters) {
  return StepEnd(context, stage, parameters).write();
}

}  // namespace tutti::megatron
