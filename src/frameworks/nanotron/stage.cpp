#include "frameworks/nanotron/stage.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "frameworks/common/optimizer.hpp"

namespace tutti::nanotron {
namespace {

Count optimized_elems(const Context& context, const Stage& stage) {
  return context.job.layout.zero_stage == 1 ? ceil_div(stage.elems, context.job.layout.dp) : stage.elems;
}

void average_initial_weights(BlockBuilder& block, const Context& context, const Stage& stage) {
  const auto average = [&](BlockBuilder& target, const std::vector<Parameter>& parameters) {
    for (const Parameter& parameter : parameters) {
      target.all_reduce("initial weights", context.groups.dp, context.job.dtype(), parameter.elems);
    }
  };
  if (context.job.layout.dp == 1) return;
  BlockBuilder layer(context.workload);
  average(layer, context.layer_parameters);
  block.run(layer.finish(), stage.blocks.layers);
  average(block, stage.output_parameters);
  average(block, stage.input_parameters);
}

void gather_parameters(BlockBuilder& block, const Context& context, const Stage& stage) {
  const Layout& layout = context.job.layout;
  if (layout.zero_stage == 0 || layout.dp == 1 || stage.elems == 0) return;
  // The shards are flattened, gathered into a flat buffer of PyTorch's, copied to one of nanotron's, and copied back.
  const Count shard = optimized_elems(context, stage);
  const Count bytes = (shard + 2 * stage.elems) * context.width();
  block.allocate(MemoryKind::buffers, bytes);
  block.all_gather("parameters", context.groups.dp, context.job.dtype(), shard);
  block.compute("copy parameters", OptimizerKernel{2 * bytes, stage.tensors * layout.dp});
  block.free(MemoryKind::buffers, bytes);
}

}  // namespace

std::vector<Parameter> list_layer_parameters(const Job& job) {
  std::vector<Parameter> parameters;
  std::vector<Tensor> tensors = layer_tensors(job.model, 0);
  const auto order = [](const Tensor& tensor) { return std::pair(fused(tensor.part), tensor.is_bias); };
  std::ranges::sort(tensors, {}, order);
  parameters.reserve(tensors.size());
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const Tensor& tensor = tensors[index];
    const bool replicated = tensor.sharding == Sharding::replicated;
    if (index == 0 || replicated || order(tensor) != order(tensors[index - 1])) {
      parameters.push_back({fused(tensor.part), 0, replicated});
    }
    parameters.back().elems += replicated ? tensor.elems() : tensor.elems() / job.layout.tp;
  }
  return parameters;
}

Stage make_stage(const Context& context, const StageBlocks& blocks, Count index) {
  const Model& model = context.job.model;
  Stage stage{.index = index, .blocks = blocks};
  const bool holds_head = blocks.holds(Tail::head);
  if (index == 0) {
    stage.input_parameters.push_back({Part::embedding, context.embedding_elems()});
    if (model.positions > 0)
      stage.input_parameters.push_back({Part::position_embedding, model.positions * model.hidden});
  }
  if (stage.blocks.holds(Tail::final_norm)) {
    stage.output_parameters.assign(model.norm == Norm::layer ? 2 : 1, {Part::final_norm, model.hidden, true});
  }
  if (holds_head && !(model.tied_embeddings && index == 0)) {
    stage.output_parameters.push_back({Part::head, context.embedding_elems()});
  }
  stage.holds_tied_copy = model.tied_embeddings && holds_head != (index == 0);

  const auto count = [&](const std::vector<Parameter>& parameters, Count times) {
    for (const Parameter& parameter : parameters) {
      stage.elems += times * parameter.elems;
      stage.replicated_elems += parameter.replicated ? times * parameter.elems : 0;
      stage.tensors += times;
    }
  };
  count(stage.input_parameters, 1);
  count(context.layer_parameters, stage.blocks.layers);
  count(stage.output_parameters, 1);
  return stage;
}

BlockId write_setup(const Context& context, const Stage& stage, Count workspace_bytes) {
  const Count weight_bytes = stage.elems * context.width();
  // Without the fp32 buffer there are no master weights, and Adam's moments have the weights' type.
  const Count state_bytes = context.settings.accumulates_in_fp32 ? 3 * bytes_of(DType::fp32) : 2 * context.width();
  BlockBuilder block(context.workload);
  block.allocate(MemoryKind::weights, weight_bytes);
  block.allocate(MemoryKind::gradients, stage.elems * bytes_of(context.gradient_dtype()));
  block.allocate(MemoryKind::optimizer, optimized_elems(context, stage) * state_bytes);
  block.allocate(MemoryKind::buffers, workspace_bytes + (context.uses_ddp() ? weight_bytes : 0));

  block.barrier("log: group creation", context.groups.world);
  block.all_reduce("log: parameter count", context.groups.tp, DType::int64, 1);
  block.all_reduce("log: parameter count", context.groups.pp, DType::int64, 1);
  if (context.uses_ddp() && stage.elems > 0) {
    block.broadcast("initial weights", context.groups.dp, context.job.dtype(), stage.elems);
  }
  average_initial_weights(block, context, stage);
  if (stage.holds_tied_copy)
    block.all_reduce("tied embedding", context.groups.embedding, context.job.dtype(), context.embedding_elems());
  return block.finish();
}

BlockId write_optimizer_step(const Context& context, const Stage& stage) {
  const Settings& settings = context.settings;
  const Groups& groups = context.groups;
  const DType dtype = context.gradient_dtype();
  BlockBuilder block(context.workload);
  if (context.uses_ddp()) {
    block.wait(gradient_slot);
  } else if (stage.elems > 0) {
    block.all_reduce("gradients", groups.dp, dtype, stage.elems);
  }
  if (context.job.layout.sequence_parallel && stage.replicated_elems > 0) {
    block.all_reduce("gradients of replicated parameters", groups.tp, dtype, stage.replicated_elems);
  }
  if (stage.holds_tied_copy)
    block.all_reduce("tied embedding gradients", groups.embedding, dtype, context.embedding_elems());

  AdamShare share{.elems = stage.elems,
                  .tensors = stage.tensors,
                  .weight_dtype = context.job.dtype(),
                  .gradient_dtype = dtype,
                  .fused = settings.fused_adam};
  if (settings.clips_gradients) {
    if (stage.elems > 0) emit_gradient_norm(block, share);
    block.all_reduce("gradient norm", groups.model, DType::fp32, 1);
  }
  if (stage.blocks.holds(Tail::loss)) block.all_reduce("log: loss", groups.dp, DType::fp32, 1);

  share.elems = optimized_elems(context, stage);
  const Count denominators = settings.fused_adam ? 0 : share.elems * bytes_of(dtype);
  block.allocate(MemoryKind::optimizer, denominators);
  if (stage.elems > 0) emit_adam_step(block, share);
  block.free(MemoryKind::optimizer, denominators);
  gather_parameters(block, context, stage);
  if (settings.logs_every_step) block.barrier("log: step timing", groups.world);
  block.synchronize();
  return block.finish("optimizer");
}

}  // namespace tutti::nanotron
