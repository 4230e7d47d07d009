#include "frameworks/common/plain_pytorch.hpp"
#include "frameworks/deepspeed/settings.hpp"

namespace tutti::deepspeed {
namespace {

// The engine casts the adapters with the rest, unless the model was built under zero.Init.
Implementation implement(const Job& job) {
  if (job.layout.zero_stage < 3 || !stated_settings(job).zero_init) return plain_implementation(job);
  Implementation implementation = plain_implementation(job, {}, {fp32_adapter_cast(job, false)});
  implementation.options.adapter_dtype = DType::fp32;
  return implementation;
}

Parallelization parallelize(const Job& job, const ModuleTree& tree) {
  return {single_stage(job, tree), state_bytes(settings_of(job), job.layout.shards(), job.microbatches())};
}

ZeroGroups add_groups(Workload& workload, const Job& job) {
  const Layout& layout = job.layout;
  const StatedSettings& set = stated_settings(job);
  ZeroGroups groups{workload.add_role("dp", {make_rank_grid(layout).dp})};
  if (layout.shard_replicas() > 1) {
    groups.shards = workload.add_role("dp_shard", {Axis{1, layout.shards()}});
    groups.replicas = workload.add_role("dp_replicate", {Axis{layout.shards(), layout.shard_replicas()}});
  }
  if (uses_hpz(job)) groups.secondary = workload.add_role("dp_secondary", {Axis{1, set.hpz_partition_size}});
  if (layout.offload != Offload::none) groups.host.emplace(workload, set.pin_memory);
  return groups;
}

void generate(const Generation& out) {
  const Job& job = out.job;
  warn_of_wide_heads(job, out.warnings);
  warn_of_module_order(job.model, out.warnings);
  if (!uses_hpz(job) && stated_settings(job).hpz_partition_size > 1)
    out.warnings.add("zero_hpz_partition_size has no bearing below stage 3");
  const ZeroGroups groups = add_groups(out.workload, job);
  const Stages stages = out.lower(LayerGroups::all(out.workload.add_role("self", {Axis{}})));
  const auto wrap = [&](const Stage& stage) {
    return make_zero(out.workload, stage, groups, job.microbatches(), settings_of(job));
  };
  write_programs(out.workload, stages, {.wrap = wrap});
}

}  // namespace
}  // namespace tutti::deepspeed

namespace tutti {

const Framework& deepspeed_framework() {
  static const Framework framework{
      .name = "deepspeed",
      .defaults = {.overlap = true, .least_overlapped_stage = 3},  // As overlap_comm.
      .abilities = {.lora = true,
                    .transformers_finetuning = true,
                    .shard_group = true,
                    .offloads = {Offload::none, Offload::optimizer, Offload::parameters},
                    .optimizers = every_optimizer,
                    .zero_stages = {0, 1, 2, 3}},
      .settings = specs_of<deepspeed::read_settings>(),
      .read_settings = read_any<deepspeed::read_settings>,
      .normalize = deepspeed::normalize,
      .check = deepspeed::check,
      .implement = deepspeed::implement,
      .parallelize = deepspeed::parallelize,
      .generate = deepspeed::generate,
  };
  return framework;
}

}  // namespace tutti
