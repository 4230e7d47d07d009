#include "frameworks/common/plain_pytorch.hpp"
#include "frameworks/deepspeed/settings.hpp"

namespace tutti::deepspeed {
namespace {

Parallelization parallelize(const Job& job, const ModuleTree& tree) {
  return {single_stage(job, tree), state_bytes(settings_of(job), job.layout.dp, job.microbatches())};
}

void generate(const Generation& out) {
  const Job& job = out.job;
  warn_of_wide_heads(job, out.warnings);
  warn_of_module_order(job.model, out.warnings);
  const GroupId world = out.workload.add_role("dp", {make_rank_grid(job.layout).dp});
  const Stages stages = out.lower(LayerGroups::all(out.workload.add_role("self", {Axis{}})));
  const auto wrap = [&](const Stage& stage) {
    return make_zero(out.workload, stage, world, job.microbatches(), settings_of(job));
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
      .abilities = {.zero_stages = {0, 1, 2, 3}},
      .settings = specs_of<deepspeed::read_settings>(),
      .read_settings = read_any<deepspeed::read_settings>,
      .normalize = deepspeed::normalize,
      .check = deepspeed::check,
      .implement = [](const Job& job) { return plain_implementation(job); },
      .parallelize = deepspeed::parallelize,
      .generate = deepspeed::generate,
  };
  return framework;
}

}  // namespace tutti
