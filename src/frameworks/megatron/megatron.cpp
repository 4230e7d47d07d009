#include <fmt/core.h>

#include "frameworks/framework.hpp"
#include "frameworks/megatron/flags.hpp"
#include "frameworks/megatron/interleaved.hpp"
#include "frameworks/megatron/limits.hpp"
#include "frameworks/megatron/split.hpp"

namespace tutti::megatron {
namespace {

Groups add_groups(Workload& workload, const Job& job, const RankGrid& grid) {
  const Axis ends{grid.pp.stride, grid.pp.size, true};
  const GroupId alone = workload.add_role("self", std::vector<Axis>());
  const auto role = [&](std::string_view name, std::initializer_list<Axis> axes) {
    for (const Axis& axis : axes) {
      if (axis.size > 1) return workload.add_role(name, axes);
    }
    return alone;
  };
  Groups groups{.world = role("world", {grid.tp, grid.cp, grid.dp, grid.pp}),
                .tp = role("tp", {grid.tp}),
                .cp = role("cp", {grid.cp}),
                .dp = role("dp", {grid.dp}),
                .pp = role("pp", {grid.pp}),
                .model = role("tp-pp", {grid.tp, grid.pp})};
  groups.dp_cp = job.layout.cp > 1 ? role("dp-cp", {grid.cp, grid.dp}) : groups.dp;
  if (job.model.tied_embeddings) groups.embedding = role("embedding", {ends});
  if (job.model.experts > 0 || job.uses_fp8()) groups.stage = role("tp-cp-dp", {grid.tp, grid.cp, grid.dp});
  if (job.model.experts > 0) {
    groups.tp_cp = job.layout.cp > 1 ? role("tp-cp", {grid.tp, grid.cp}) : groups.tp;
    groups.ep = role("ep", {grid.ep});
    groups.etp = role("etp", {grid.etp});
    groups.edp = role("edp", {grid.edp});
    groups.etp_ep = role("etp-ep", {grid.etp, grid.ep});
    groups.expert_model = role("etp-ep-pp", {grid.etp, grid.ep, grid.pp});
  }
  return groups;
}

void warn_of_guesses(const Job& job, const Settings& settings, const std::vector<Count>& layers, Warnings& warnings) {
  if (job.layout.cp > 1 && job.model.sliding_window > 0 &&
      settings.layers.context_exchange == LayerRules::ContextExchange::ring) {
    warnings.add(
        "Transformer Engine refuses a sliding window with cp_comm_type p2p; for a job that runs, add --set "
        "cp_comm_type=a2a or all_gather");
  }
  if (job.model.layers % job.layout.chunks() != 0 && !states_split(job)) {
    warnings.add(fmt::format(
        "{} layers do not divide into {} chunks, so the embedding and the loss fill a slot each: the first chunk has "
        "{} layers and the last {}; --stage-layers sets another split",
        job.model.layers, job.layout.chunks(), layers.front(), layers.back()));
  }
  if (job.model.experts > 0 && job.settings.has("moe_expert_capacity_factor") &&
      !job.settings.toggle("moe_pad_expert_input_to_capacity").value_or(true)) {
    warnings.add("moe_expert_capacity_factor without padding drops tokens as the data decides; tutti drops none");
  }
}

std::vector<Stage> make_stages(const Layout& layout, const std::vector<Count>& layers, ChunkWriter& writer) {
  std::vector<Stage> stages;
  stages.reserve(static_cast<std::size_t>(layout.pp));
  for (Count index = 0; index < layout.pp; ++index) stages.push_back({index, index == 0, index == layout.pp - 1});
  Count first_layer = 0;
  for (std::size_t index = 0; index < layers.size(); ++index) {
    const Chunk& chunk = writer.chunk(static_cast<Count>(index), first_layer, layers[index]);
    stages[index % stages.size()].chunks.push_back(&chunk);
    first_layer += layers[index];
  }
  return stages;
}

Workload generate(const Job& job, Warnings& warnings) {
  const Layout& layout = job.layout;
  Workload workload;
  const Settings settings = read_settings(job);
  const RankGrid grid = make_rank_grid(layout, settings.rank_order);
  const Context context{workload, job, settings, grid, add_groups(workload, job, grid)};
  workload.ranks = layout.gpus();
  workload.program_stride = grid.pp.stride;

  const std::vector<Count> layers = chunk_layers(job);
  warn_of_guesses(job, settings, layers, warnings);
  ChunkWriter writer(context);
  const std::vector<Stage> stages = make_stages(layout, layers, writer);
  Neighbours neighbours(context, writer.transformer().hidden_state_elems());
  const Count workspace_bytes = writer.transformer().workspace_bytes();
  InterleavedSchedule interleaved(context, neighbours);
  // A gradient on its way in and one on its way out; overlapped traffic adds activations both ways.
  const Count messages_in_flight = layout.pp == 1 ? 0 : settings.overlap_p2p ? 4 : 2;

  Program program;
  BlockId optimizer_step = no_block;
  for (const Stage& stage : stages) {
    // Inner stages that hold the same chunks differ only in their schedule.
    if (stage.first || stage.last || stage.chunks != stages[workload.programs.size() - 1].chunks) {
      const StageParameters parameters = count_parameters(context, stage);
      program.init = write_setup(context, stage, parameters, workspace_bytes);
      optimizer_step = write_optimizer_step(context, stage, parameters);
      program.layers = 0;
      for (const Chunk* chunk : stage.chunks) program.layers += chunk->layers;
    }
    BlockBuilder step(workload);
    step.allocate(MemoryKind::buffers, messages_in_flight * neighbours.message_bytes());
    if (layout.vpp > 1) {
      interleaved.emit(step, stage);
    } else {
      emit_pipeline_stage(workload, step, stage.chunks.front()->passes, neighbours.links(stage.first, stage.last),
                          layout.pp - stage.index - 1, job.microbatches());
      step.run(stage.chunks.front()->start_reductions);
    }
    step.free(MemoryKind::buffers, messages_in_flight * neighbours.message_bytes());
    step.run(optimizer_step);
    program.step = step.finish();
    workload.programs.push_back(program);
  }
  return workload;
}

}  // namespace
}  // namespace tutti::megatron

namespace tutti {

const Framework& megatron_framework() {
  static const Framework framework{
      .name = "megatron",
      .abilities = {.tp = true,
                    .pp = true,
                    .vpp = true,
                    .cp = true,
                    .ep = true,
                    .sequence_parallel = true,
                    .own_split = true,
                    .fp8 = true,
                    .shares_kv_heads = true,
                    .zero_stages = {0, 1},
                    .recomputes = {Recompute::none, Recompute::selective, Recompute::full}},
      .settings = megatron::setting_specs(),
      .normalize = megatron::normalize,
      .check = megatron::check,
      .generate = megatron::generate,
      .layer_rules = [](const Job& job) { return megatron::read_settings(job).layers; },
      .refinements = {{"decoder_first_pipeline_num_layers", "stage_layers"},
                      {"decoder_last_pipeline_num_layers", "stage_layers"},
                      {"account_for_embedding_in_pipeline_split", "stage_layers"},
                      {"account_for_loss_in_pipeline_split", "stage_layers"},
                      {"microbatch_group_size_per_vp_stage", "vpp"},
                      {"recompute_method", "recompute"},
                      {"recompute_num_layers", "recompute"}}};
  return framework;
}

}  // namespace tutti
