#include <gtest/gtest.h>

#include "base/numbers.hpp"
#include "inputs/job_export.hpp"
#include "jobs.hpp"
#include "modules/counts.hpp"
#include "predict/predict.hpp"

namespace tutti {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

// Of the small Llama: seven matrices in each of three layers, and the sums of their sides.
constexpr Count layer_matrix_elems = Count{3} * (4 * 64 * 64 + 3 * 64 * 128);
constexpr Count layer_matrix_sides = Count{3} * (4 * (64 + 64) + 3 * (64 + 128));
constexpr Count all_elems = Count{2} * 8192 + Count{3} * 41'088 + 64;

Count lasting(std::string_view flags, MemoryKind kind) {
  return peak_bytes(workload_of(small_job(flags)), 0, kind, Phase::init);
}

double gemm_flops(std::string_view flags, std::string_view label) {
  double flops = 0;
  for (const Kernel& kernel : actions_of<Kernel>(workload_of(small_job(flags)), Phase::step, label)) {
    if (const auto* matmul = std::get_if<Matmul>(&kernel)) flops += matmul->flops();
  }
  return flops;
}

Count copied_bytes(const Workload& workload, std::string_view label) {
  Count bytes = 0;
  for (const Copy& copy : actions_of<Copy>(workload, Phase::step, label)) bytes += copy.bytes;
  return bytes;
}

Prediction predicted(const std::string& flags) {
  Warnings warnings;
  return predict(workload_of(load_job(options_of_flags(flags), warnings)), cluster_from("cluster=h100"));
}

// Each row is PyTorch's own count of live tensors.
TEST(Finetuning, PeakMemoryIsPyTorchs) {
  const std::string table = read_text("data/memory.tsv");
  int rows = 0;
  for (const std::string_view line : split(table, '\n')) {
    if (!line.starts_with("--")) continue;
    const double real_gib = *parse_number(text_after(line, "\t"));
    EXPECT_NEAR(predicted(std::string(text_before(line, "\t"))).peak_memory_gib, real_gib, 0.03 * real_gib) << line;
    ++rows;
  }
  EXPECT_GT(rows, 20);
}

TEST(Finetuning, OnlyAdaptersHaveGradientsAndState) {
  constexpr Count adapters = 4 * layer_matrix_sides;
  constexpr std::string_view job = "--framework ddp --gpus 2 --lora-rank 4";
  EXPECT_EQ(workload_of(small_job(job)).facts.trained_parameters, adapters);
  EXPECT_EQ(lasting(job, MemoryKind::weights), 2 * all_elems + 4 * adapters);
  EXPECT_EQ(lasting(job, MemoryKind::gradients), 4 * adapters);
  EXPECT_EQ(lasting(job, MemoryKind::optimizer), 8 * adapters);
}

TEST(Finetuning, AFrozenWeightHasNoGemmForItsGradient) {
  const double forward = gemm_flops("--framework ddp --lora-rank 4", "mlp down") -
                         gemm_flops("--framework ddp --lora-rank 4", "mlp down backward");
  EXPECT_EQ(gemm_flops("--framework ddp", "mlp down backward"), 2 * forward);
  EXPECT_EQ(gemm_flops("--framework ddp --lora-rank 4", "mlp down backward"), forward);
  EXPECT_EQ(gemm_flops("--framework ddp --trainable last-1", "mlp down backward"), 2 * forward / 3);
  EXPECT_EQ(gemm_flops("--framework ddp --trainable head", "mlp down backward"), 0);
}

TEST(Finetuning, MfuCountsNoGradientOfAFrozenWeight) {
  const auto flops = [](std::string_view flags) { return workload_of(small_job(flags)).facts.flops_per_step; };
  const double spared = flops("--framework ddp") - flops("--framework ddp --trainable embedding");
  EXPECT_DOUBLE_EQ(spared, 2.0 * 16 * (layer_matrix_elems + 8192));
}

TEST(Finetuning, FourBitWeightsKeepTheirScalesWhole) {
  const auto saved = [](std::string_view flags) {
    return lasting(fmt::format("--lora-rank 4 {} --storage-dtype bf16", flags.substr(0, flags.find(" --storage"))),
                   MemoryKind::weights) -
           lasting(fmt::format("--lora-rank 4 {}", flags), MemoryKind::weights);
  };
  constexpr Count values = layer_matrix_elems;
  EXPECT_EQ(saved("--framework ddp --storage-dtype nf4 --no-double-quant"), values * 3 / 2 - values / 64 * 4);
  EXPECT_EQ(saved("--framework ddp --storage-dtype nf4"), values * 3 / 2 - values / 64 - Count{21} * 4);
  EXPECT_EQ(saved("--framework ddp --storage-dtype int4"), values * 3 / 2 - values / 128 * 5 / 2);
  for (const std::string_view sharded : {"fsdp1", "fsdp2"}) {
    EXPECT_EQ(saved(fmt::format("--framework {} --gpus 4 --storage-dtype nf4 --no-double-quant", sharded)),
              values * 3 / 2 / 4 - values / 64 * 4);
  }
}

TEST(Finetuning, FourBitWeightsAreUnpackedForEachGemm) {
  const Workload workload =
      workload_of(small_job("--framework ddp --lora-rank 4 --storage-dtype nf4 --recompute full"));
  Count bytes = 0;
  for (const Kernel& kernel : actions_of<Kernel>(workload, Phase::step, "dequantize"))
    bytes += std::get<ElementwiseKernel>(kernel).bytes;
  EXPECT_EQ(bytes, 3 * layer_matrix_elems * 5 / 2);
}

TEST(Finetuning, AdaptersFollowTensorAndPipelineParallelism) {
  // A column-parallel linear's B and a row-parallel one's A are divided.
  constexpr Count rank_sides = (64 + 192 / 2) + (64 / 2 + 64) + (64 + 256 / 2) + (128 / 2 + 64);
  const Workload workload =
      workload_of(small_job("--layers 4 --tp 2 --pp 2 --dp 2 --sequence-parallel --micro-batches 2 --lora-rank 4"));
  EXPECT_EQ(find_fault(workload), std::nullopt);
  Count reduced = 0;
  for (const Comm& call : actions_of<Comm>(workload, Phase::step, "gradients")) {
    if (workload.groups[call.group].name == "dp") reduced += call.in_elems;
  }
  EXPECT_EQ(reduced, rank_sides * 4 * 2);
}

TEST(Finetuning, ATargetThatIsNotThereIsNamed) {
  Warnings warnings;
  make_workload(small_job("--framework ddp --lora-rank 4 --lora-targets q_proj,w1"), warnings);
  EXPECT_THAT(warnings.messages(), Contains(HasSubstr("w1 gets no adapter")));
}

TEST(Finetuning, AConfigWithoutAPlaceForAdaptersIsRefused) {
  Warnings warnings;
  EXPECT_REFUSED(export_job(small_job("--lora-rank 4"), "megatron", warnings), "no place for --lora-rank");
  EXPECT_REFUSED(export_job(small_job("--framework fsdp2 --optimizer sgd"), "torchtitan", warnings),
                 "no place for --optimizer");
}

TEST(Optimizers, KeepTheirOwnState) {
  const auto state = [](std::string_view name) {
    return lasting(fmt::format("--framework ddp --optimizer {}", name), MemoryKind::optimizer);
  };
  EXPECT_EQ(state("adam"), 8 * all_elems);
  EXPECT_EQ(state("sgd"), 0);
  EXPECT_EQ(state("adam-8bit"), 2 * (all_elems - 8192) + Count{8} * 8192);
  EXPECT_EQ(state("muon"), 4 * layer_matrix_elems + 8 * (all_elems - layer_matrix_elems));
}

TEST(Optimizers, MuonOrthogonalisesEachMatrixOnce) {
  constexpr double one_step = 2.0 * 64 * 64 * (12 * (3 * 64) + 9 * (2 * 128 + 64));
  EXPECT_EQ(gemm_flops("--framework ddp --gpus 3 --optimizer muon", "orthogonalize"), 5 * one_step);
  EXPECT_NEAR(gemm_flops("--framework deepspeed --zero-stage 2 --gpus 3 --optimizer muon", "orthogonalize"),
              5 * one_step / 3, one_step / 3);
}

TEST(FusedLoss, DoesTheSameGemmsWithoutHoldingTheLogits) {
  EXPECT_EQ(gemm_flops("--framework ddp --seq-len 100 --fused-loss", "head"),
            gemm_flops("--framework ddp --seq-len 100", "head"));
  const std::string job =
      "--model llama-3-8b --framework ddp --seq-len 32768 --kernels basic --recompute full --lora-rank 8";
  const double fp32_logits_gib = 32768.0 * 128'256 * 4 / gib;
  EXPECT_GT(predicted(job).peak_memory_gib - predicted(job + " --fused-loss").peak_memory_gib, 2 * fp32_logits_gib);
}

TEST(Ddp, OnOneGpuHasNoBuckets) {
  EXPECT_EQ(lasting("--framework ddp", MemoryKind::gradients), 0);
  EXPECT_TRUE(actions_of<Kernel>(workload_of(small_job("--framework ddp")), Phase::step, "fill bucket").empty());
}

TEST(Offload, MovesTheStateToTheHost) {
  const auto host_bytes = [](std::string_view flags) {
    EXPECT_EQ(lasting(flags, MemoryKind::optimizer), 0) << flags;
    return memory_peaks(workload_of(small_job(flags))).front().host_bytes;
  };
  constexpr Count shard = all_elems / 2;
  // Master weights, two moments and fp32 gradients; and 16-bit gradients, weights or a buffer to cast them in.
  EXPECT_EQ(host_bytes("--gpus 2 --framework deepspeed --zero-stage 2 --offload optimizer"), 18 * shard);
  EXPECT_EQ(host_bytes("--gpus 2 --framework deepspeed --zero-stage 3 --offload optimizer"), 18 * shard);
  EXPECT_EQ(host_bytes("--gpus 2 --framework deepspeed --zero-stage 3 --offload parameters"), 20 * shard);
  EXPECT_EQ(host_bytes("--gpus 2 --framework fsdp1 --offload parameters"), 16 * shard);
  EXPECT_EQ(host_bytes("--gpus 2 --framework fsdp2 --offload parameters"), 16 * shard);
  EXPECT_EQ(host_bytes("--gpus 2 --zero-stage 1 --offload optimizer"), 16 * round_up(shard, 64));
}

TEST(Offload, CopiesEachLayerForBothPassesAndEachGradientOnce) {
  for (const std::string_view framework : {"fsdp1", "fsdp2"}) {
    const Workload workload =
        workload_of(small_job(fmt::format("--gpus 2 --framework {} --offload parameters", framework)));
    EXPECT_EQ(copied_bytes(workload, "parameters"), 4 * (all_elems + Count{3} * 41'088) / 2) << framework;
    EXPECT_EQ(copied_bytes(workload, "gradients"), 4 * all_elems / 2) << framework;
  }
}

TEST(Offload, CopiesHideBehindComputeOnlyWithOverlap) {
  const auto exposed_s = [](const std::string& flags) {
    const Prediction prediction =
        predicted("--model llama-3-8b --framework fsdp2 --lora-rank 8 --offload parameters --recompute full " + flags);
    const auto group = std::ranges::find(prediction.group_names, "host to device") - prediction.group_names.begin();
    return prediction.stages.front().time.exposed_s.at(group);
  };
  // The layers twice and the rest once, at four fifths of PCIe 5.0.
  const double copies_s = 2 * (2 * 6.98e9 + 1.05e9) / (0.8 * 64e9);
  EXPECT_NEAR(exposed_s("--seq-len 16384 --no-overlap"), copies_s, 0.02 * copies_s);
  EXPECT_LT(exposed_s("--seq-len 16384"), 0.15 * copies_s);
  EXPECT_GT(exposed_s("--seq-len 128"), 0.7 * copies_s);
}

TEST(Offload, ANodesRanksShareTheHost) {
  const auto on = [](int gpus) {
    return predicted(fmt::format(
        "--model llama-3-8b --seq-len 512 --framework deepspeed --zero-stage 3 --offload optimizer --gpus {}", gpus));
  };
  EXPECT_NEAR(on(8).host_memory_gib, on(1).host_memory_gib, 0.01);
  EXPECT_NEAR(on(16).host_memory_gib, on(1).host_memory_gib / 2, 0.01);
  EXPECT_NEAR(on(8).stages.front().time.optimizer_s / on(1).stages.front().time.optimizer_s, 1, 0.02);
}

TEST(ShardGroup, ShardsAmongNeighboursAndReducesAcrossThem) {
  for (const std::string_view flags :
       {"--zero-stage 1", "--framework deepspeed --zero-stage 3", "--framework fsdp1", "--framework fsdp2"}) {
    const std::string grouped = fmt::format("{} --gpus 8 --shard-group 2", flags);
    EXPECT_EQ(lasting(grouped, MemoryKind::optimizer),
              lasting(fmt::format("{} --gpus 2", flags), MemoryKind::optimizer))
        << flags;
    const Workload workload = workload_of(small_job(grouped));
    const std::vector<Comm> across = actions_of<Comm>(workload, Phase::step, "gradients across");
    ASSERT_FALSE(across.empty()) << flags;
    EXPECT_THAT(members_of(workload.groups[across.front().group], 0), ::testing::ElementsAre(0, 2, 4, 6)) << flags;
  }
}

}  // namespace
}  // namespace tutti
