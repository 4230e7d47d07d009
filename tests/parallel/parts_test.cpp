// Any code base's modules run under any data-parallel strategy and any schedule, in pairs that no framework has.

#include <gtest/gtest.h>

#include "parallel/data_parallel/ddp.hpp"
#include "parallel/data_parallel/fsdp/fsdp.hpp"
#include "parallel/data_parallel/gradient_accumulator.hpp"
#include "parallel/data_parallel/gradient_buffers/gradient_buffers.hpp"
#include "parallel/data_parallel/zero/zero.hpp"
#include "support/small_models.hpp"
#include "workload/check.hpp"

namespace tutti {
namespace {

enum class Strategy : std::uint8_t { ddp, zero_2, zero_3, fsdp, accumulator, buffers };

/// On two replicas of two stages.
Workload assemble(const Job& job, const Implementation& implementation, Strategy strategy, const Schedule& schedule,
                  bool headers) {
  Workload workload;
  workload.ranks = 4;
  workload.program_stride = 2;
  const GroupId alone = workload.add_role("self", {Axis{}});
  const GroupId dp = workload.add_role("dp", {Axis{1, 2}});
  const GroupId pp = workload.add_role("pp", {Axis{2, 2}});
  const GroupId world = workload.add_role("world", {Axis{1, 4}});
  const Pipeline pipeline{&schedule, {2, 1, job.microbatches()}, with_end_layers({1, 3}, implementation.tree)};
  const Stages stages(workload, job, implementation, LayerGroups::all(alone), pipeline);
  GradientBuffers buffers(
      workload, {world, alone, pp, dp, dp, pp, pp, dp, pp},
      {.distributed_optimizer = true, .overlap_grad_reduce = true, .overlap_param_gather = true, .bucket_elems = 9000});
  const auto wrap = [&](const Stage& stage) {
    switch (strategy) {
      case Strategy::ddp:
        return make_ddp(workload, stage, dp, {.buckets = {.cap = 20000}});
      case Strategy::zero_2:
      case Strategy::zero_3:
        return make_zero(workload, stage, {dp}, job.microbatches(),
                         {.stage = strategy == Strategy::zero_2 ? 2 : 3,
                          .reduce_bucket_size = 9000,
                          .prefetch_bucket_size = 9000,
                          .max_live_parameters = 90000,
                          .sub_group_size = 90000});
      case Strategy::fsdp:
        return make_fsdp(workload, job, stage, {dp, dp, alone, alone},
                         {.shards = 2, .shards_ends_apart = headers, .backward_shards = 2});
      case Strategy::accumulator:
        return make_gradient_accumulator(workload, stage, {dp, alone, pp, pp}, {.bucket_bytes = 20000});
      default:
        return buffers.wrap(stage);
    }
  };
  const auto p2p =
      headers ? header_p2p(workload, stages, pp, job.seq_len) : tensor_p2p(workload, stages, pp, world, {});
  write_programs(workload, stages, {.wrap = wrap, .p2p = p2p.get()});
  return workload;
}

TEST(Parts, AnyMixGivesASoundWorkload) {
  int turn = 0;
  for (const SmallModel& model : small_models) {
    for (const Framework* framework : {&megatron_framework(), &ddp_framework()}) {
      for (int strategy = 0; strategy <= static_cast<int>(Strategy::buffers); ++strategy, ++turn) {
        const Job job{.model = model.model(),
                      .layout = {.dp = 2, .pp = 2},
                      .seq_len = 64,
                      .global_batch = 6,
                      .recompute = turn % 5 < 2 ? Recompute::full : Recompute::none,
                      .parsed_settings = read_options({}, framework->read_settings)};
        const Workload workload = assemble(job, framework->implement(job), static_cast<Strategy>(strategy),
                                           turn % 7 < 3 ? gpipe_schedule : one_f_one_b_schedule, turn % 11 < 5);
        EXPECT_EQ(find_fault(workload).value_or(""), "") << model.shape << " " << framework->name << " " << strategy;
        EXPECT_GT(peak_bytes(workload, 3, MemoryKind::optimizer), 0);
      }
    }
  }
}

}  // namespace
}  // namespace tutti
