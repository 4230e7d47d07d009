#include "frameworks/deepspeed/engine.hpp"

#include "frameworks/common/optimizer.hpp"

namespace tutti::deepspeed {
namespace {

bool has_master_copy(const Job& job) { return job.layout.zero_stage > 0 || job.dtype() != DType::fp32; }

Workload generate(const Job& job, Warnings& warnings) {
  Workload workload;
  workload.ranks = job.layout.gpus();
  const Settings settings = settings_of(job);
  const GradientOrder order{.linear_is_one_operation = job.layout.zero_stage == 3 && settings.memory_efficient_linear,
                            .leaves_as_registered = job.layout.zero_stage == 3};
  const Engine engine{job, workload, settings, workload.add_role("dp", {make_rank_grid(job.layout).dp}),
                      walk_modules(workload, job, order, warnings)};
  workload.programs.push_back(job.layout.zero_stage == 3 ? partitioned_program(engine) : replicated_program(engine));
  workload.programs.back().layers = job.model.layers;
  return workload;
}

}  // namespace

void Engine::broadcast_parameters(BlockBuilder& block) const {
  for (const ModelParameter& parameter : walk.parameters) {
    block.broadcast("initial parameter", world, job.dtype(), parameter.elems);
  }
}

void Engine::take_optimizer_state(BlockBuilder& block, Count elems) const {
  block.allocate(MemoryKind::optimizer, (has_master_copy(job) ? 3 : 2) * elems * bytes_of(DType::fp32));
}

void Engine::emit_norm(BlockBuilder& block, Count elems, Count tensors) const {
  emit_gradient_norm(block, {elems, tensors, job.dtype(), settings.accumulation_dtype, settings.fused_adam});
}

void Engine::emit_update(BlockBuilder& block, Count elems) const {
  const Count fp32_bytes = elems * bytes_of(DType::fp32);
  // Unfused, Adam holds the square roots of the second moments as well.
  const Count scratch = (has_master_copy(job) ? fp32_bytes : 0) + (settings.fused_adam ? 0 : fp32_bytes);
  block.allocate(MemoryKind::buffers, scratch);
  emit_adam_step(block, {elems, 1, job.dtype(), settings.accumulation_dtype, settings.fused_adam});
  block.free(MemoryKind::buffers, scratch);
}

}  // namespace tutti::deepspeed

namespace tutti {

const Framework& deepspeed_framework() {
  static const Framework framework{
      .name = "deepspeed",
      .defaults = {.overlap = true},
      .abilities = {.zero_stages = {0, 1, 2, 3}},
      .settings = deepspeed::setting_specs(),
      .normalize = deepspeed::normalize,
      .check = deepspeed::check,
      .generate = deepspeed::generate,
  };
  return framework;
}

}  // namespace tutti
