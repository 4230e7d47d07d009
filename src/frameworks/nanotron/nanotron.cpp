#include <fmt/core.h>

#include "frameworks/framework.hpp"
#include "frameworks/nanotron/links.hpp"
#include "frameworks/nanotron/stage.hpp"

namespace tutti::nanotron {
namespace {

std::optional<Rejection> check_stages(const Job& job, const Settings& settings) {
  const auto filled = [&](Count stages) { return std::ssize(split_by_cost(job.model, settings.padded_vocab, stages)); };
  const Count pp = job.layout.pp;
  const Count first_empty = pp > 1 ? filled(pp) : 1;
  if (first_empty == pp) return std::nullopt;
  Count valid = first_empty;
  while (filled(valid) < valid) --valid;
  return Rejection{"a stage would be empty",
                   fmt::format("stage {} would be empty: nanotron's split by cost puts the {} layers, the head and the "
                               "loss on the first {} of {} stages; a valid choice: --pp {}",
                               first_empty, job.model.layers, first_empty, pp, valid)};
}

std::optional<Rejection> check(const Job& job) {
  const Settings settings = read_settings(job);
  const Layout& layout = job.layout;
  if (job.model.experts > 0 || job.model.latent_attention()) {
    return Rejection{
        "the framework has no experts or latent attention",
        "tutti models nanotron's dense Llama, without experts or latent attention; use --framework megatron"};
  }
  if (auto rejection = check_storage_dtype(job)) return rejection;
  if (auto rejection = check_stages(job, settings)) return rejection;
  if (!settings.all_forward_all_backward && job.microbatches() < layout.pp - 1) {
    return Rejection{
        "1F1B needs pp - 1 micro-batches",
        fmt::format("nanotron's 1F1B needs at least {} micro-batches for {} stages, and each replica has "
                    "{}; nearest valid: --global-batch {}, or --set pp_engine=afab",
                    layout.pp - 1, layout.pp, job.microbatches(), (layout.pp - 1) * layout.dp * job.micro_batch)};
  }
  return std::nullopt;
}

Groups add_groups(Workload& workload, const RankGrid& grid, std::span<const StageBlocks> split) {
  const Count head_stage =
      std::ranges::find_if(split, [](const StageBlocks& blocks) { return blocks.holds(Tail::head); }) - split.begin();
  const Axis ends{grid.pp.stride, grid.pp.size, true, head_stage > 0 ? grid.pp.size - 1 - head_stage : 0};
  return {.alone = workload.add_role("self", std::vector<Axis>()),
          .world = workload.add_role("world", {grid.tp, grid.dp, grid.pp}),
          .tp = workload.add_role("tp", {grid.tp}),
          .dp = workload.add_role("dp", {grid.dp}),
          .pp = workload.add_role("pp", {grid.pp}),
          .model = workload.add_role("tp-pp", {grid.tp, grid.pp}),
          .embedding = workload.add_role("embedding", {ends})};
}

/// Inner stages with as many layers, all of one kind, do the same.
bool same_work(const Job& job, const StageBlocks& a, const StageBlocks& b) {
  return a.first_layer > 0 && a.layers == b.layers && a.tail_end == 0 && b.tail_end == 0 &&
         job.model.sliding_window == 0;
}

Workload generate(const Job& job, Warnings& warnings) {
  const Layout& layout = job.layout;
  const RankGrid grid = make_rank_grid(layout);
  Workload workload;
  workload.ranks = layout.gpus();
  workload.program_stride = grid.pp.stride;
  const Settings settings = read_settings(job);
  const std::vector<StageBlocks> split = split_by_cost(job.model, settings.padded_vocab, layout.pp);
  const Context context{workload, job, settings, add_groups(workload, grid, split), list_layer_parameters(job)};
  const GroupId alone = context.groups.alone;
  Transformer transformer(workload, job, {context.groups.tp, alone, alone, alone, alone},
                          layer_rules(context.settings));
  LinkWriter link_writer(context, transformer.hidden_state_elems());

  Program program;
  Passes passes;
  BlockId optimizer_step = no_block;
  for (Count index = 0; index < layout.pp; ++index) {
    const StageBlocks* blocks = &split[static_cast<std::size_t>(index)];
    if (!blocks->has_parameters()) {
      warnings.add(fmt::format("nanotron's split leaves stage {} of {} with no parameters: it holds only {}{}", index,
                               layout.pp, blocks->holds(Tail::loss) ? "the loss" : "a cast of the logits",
                               context.uses_ddp() ? ", and so nanotron would refuse to wrap it in DDP" : ""));
    }
    if (index == 0 || !same_work(job, *(blocks - 1), *blocks)) {
      const Stage stage = make_stage(context, *blocks, index);
      passes = write_passes(context, transformer, stage);
      program.init = write_setup(context, stage, transformer.workspace_bytes());
      program.layers = blocks->layers;
      optimizer_step = write_optimizer_step(context, stage);
    }
    const StageBlocks* next = index + 1 < layout.pp ? blocks + 1 : nullptr;
    // A gradient that waits to be sent, and one that has been received.
    const Count message_bytes =
        (index > 0 ? link_writer.input_bytes(*blocks) : 0) + (next != nullptr ? link_writer.input_bytes(*next) : 0);
    const Count warm_up = context.settings.all_forward_all_backward ? job.microbatches() : layout.pp - index - 1;
    BlockBuilder step(workload);
    step.allocate(MemoryKind::buffers, message_bytes);
    emit_pipeline_stage(workload, step, passes, link_writer.links(index, *blocks, next), warm_up, job.microbatches());
    step.free(MemoryKind::buffers, message_bytes);
    step.run(optimizer_step);
    program.step = step.finish();
    workload.programs.push_back(program);
  }
  return workload;
}

}  // namespace
}  // namespace tutti::nanotron

namespace tutti {

const Framework& nanotron_framework() {
  static const Framework framework{
      .name = "nanotron",
      .defaults = {.overlap = true},
      .abilities = {.tp = true, .pp = true, .sequence_parallel = true, .zero_stages = {0, 1}},
      .settings = nanotron::setting_specs(),
      .normalize = nanotron::normalize,
      .check = nanotron::check,
      .generate = nanotron::generate,
      .layer_rules = [](const Job& job) { return nanotron::layer_rules(nanotron::read_settings(job)); }};
  return framework;
}

}  // namespace tutti
