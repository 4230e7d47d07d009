#include "frameworks/megatron/stage.hpp"

namespace tutti::megatron {
namespace {

void take_lasting_memory(BlockBuilder& block, const Context& context, const StageParameters& parameters) {
  const Settings& settings = context.settings;
  const Count weight_bytes = bytes_of(context.job.dtype());
  const Count stored_as_fp8 = parameters.fp8_stored_elems;
  block.allocate(MemoryKind::weights, (parameters.elems() - stored_as_fp8) * weight_bytes + stored_as_fp8);
  // An FP8 matrix is kept for the whole step in both orientations, one of which may be the weight itself.
  block.allocate(MemoryKind::weights, (settings.fp8_param_gather ? 1 : 2) * parameters.fp8_matrix_elems);
  block.allocate(MemoryKind::gradients, parameters.elems() * bytes_of(settings.gradient_dtype));
  block.allocate(MemoryKind::optimizer, parameters.optimized_elems() * (settings.master_bytes + settings.moment_bytes));
}

void emit_start_up_calls(BlockBuilder& block, const Context& context, const Stage& stage) {
  const GroupId world = context.groups.world;
  const auto barriers = [&](std::string_view label, int times) {
    for (int time = 0; time < times; ++time) block.barrier(label, world);
  };
  constexpr std::string_view timers = "log: timers";
  constexpr Count start_up_timers = 10;
  constexpr Count pickled_key_bytes = 50;

  barriers("log: data set helpers", 1);
  block.all_reduce("log: start time", world, DType::fp64, 1);
  block.all_reduce("log: start time", world, DType::fp64, 1);
  barriers(timers, 3);
  block.all_gather(timers, world, DType::fp32, start_up_timers);
  barriers(timers, 2);
  if (context.job.model.tied_embeddings && (stage.first || stage.last)) {
    block.all_reduce("tied embedding", context.groups.embedding, context.job.dtype(), context.embedding_elems());
  }
  // Once for the dense optimizer and once for the experts', even where there are none.
  for (int optimizer = 0; optimizer < 2; ++optimizer) {
    block.all_gather("log: optimizer groups", world, DType::int64, 1);
    block.all_gather("log: optimizer groups", world, DType::uint8, pickled_key_bytes);
  }
  barriers(timers, 2);
  for (std::size_t chunk = 0; chunk < stage.chunks.size(); ++chunk) {
    barriers("log: data sets", 3);
    block.broadcast("data set flags", world, DType::int64, 3);
  }
  barriers(timers, 2);
  block.all_gather(timers, world, DType::fp32, 2);
  barriers(timers, 2);
}

}  // namespace

StageParameters count_parameters(const Context& context, const Stage& stage) {
  StageParameters total;
  for (const Chunk* chunk : stage.chunks) {
    for (const GradientBucket& bucket : chunk->buckets) {
      StageParameters::Share& share = bucket.expert ? total.expert : total.dense;
      share.elems += bucket.elems;
      share.optimized_elems +=
          bucket.elems / (context.distributed_optimizer() ? context.replica_count(bucket.expert) : 1);
      total.fp8_stored_elems += bucket.fp8_elems;
    }
    for (Count layer = 0; context.job.model.experts > 0 && layer < chunk->layers; ++layer) {
      if (has_experts(context.job.model, chunk->first_layer + layer)) ++total.expert_layers;
    }
    for (const SectionParameters* section : chunk->parameters) {
      total.fp8_matrix_elems += section->fp8_matrix_elems;
      total.fp8_matrices += section->fp8_matrices;
      total.summed_over_tp_elems += section->summed_over_tp_elems;
      total.tensors += static_cast<Count>(section->list.size());
    }
  }
  return total;
}

BlockId write_setup(const Context& context, const Stage& stage, const StageParameters& parameters,
                    Count workspace_bytes) {
  BlockBuilder block(context.workload);
  block.allocate(MemoryKind::buffers, workspace_bytes);
  take_lasting_memory(block, context, parameters);
  emit_start_up_calls(block, context, stage);
  return block.finish();
}

}  // namespace tutti::megatron
