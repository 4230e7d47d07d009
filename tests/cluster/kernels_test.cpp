#include <random>

#include "cluster/cost.hpp"
#include "cluster/lone_kernel.hpp"
#include "cluster/presets.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

double share_of_peak(const CostModel& costs, const Matmul& shape) {
  return 2 * static_cast<double>(shape.m * shape.n * shape.k * shape.batch) / costs.kernel(shape).device_s /
         costs.peak_flops(shape.dtype);
}

TEST(KernelCost, GemmsNearThePeakOnlyWhenLargeAndAligned) {
  const Cluster cluster = *find_cluster_preset("h100");
  const CostModel costs(cluster, "megatron");
  const double large = share_of_peak(costs, {8192, 8192, 8192});
  EXPECT_GT(large, 0.55);
  EXPECT_LT(large, 0.85);
  EXPECT_LT(share_of_peak(costs, {512, 512, 512}), 0.2 * large);
  EXPECT_LT(share_of_peak(costs, {8192, 8191, 8192}), 0.8 * large);
  EXPECT_LT(share_of_peak(costs, {16, 8192, 8192}), 0.1);
  EXPECT_LT(costs.kernel(Matmul{8192, 8192, 8192, 1, DType::fp8}).device_s,
            0.75 * costs.kernel(Matmul{8192, 8192, 8192}).device_s);
}

TEST(KernelCost, AttentionPaysForVisiblePairs) {
  const Cluster cluster = *find_cluster_preset("a100");
  const CostModel costs(cluster, "megatron");
  const auto time_s = [&](double visible, bool backward) {
    return costs.kernel(Attention{32, 65536, 65536, 128, 128, visible, backward}).device_s;
  };
  EXPECT_NEAR(time_s(1, false) / time_s(0.5, false), 2, 0.05);
  EXPECT_GT(time_s(0.5, true), 2 * time_s(0.5, false));
}

TEST(KernelCost, AnElementwiseKernelIsItsBytesAndItsLaunches) {
  Cluster cluster = *find_cluster_preset("h100");
  cluster.device.memory_gb_per_s = 2000;
  cluster.constants.kernels.memory_efficiency = 0.5;
  cluster.constants.kernels.gap_us = 2;
  cluster.constants.device.host_slowdown = cluster.constants.device.sustained_pass_rate = 1;
  const Cost apart = CostModel(cluster, "").kernel(ElementwiseKernel{1'000'000'000, 3});
  EXPECT_DOUBLE_EQ(apart.device_s, 1006e-6);
  EXPECT_DOUBLE_EQ(apart.host_s, 15e-6);
  cluster.host_is_device = true;
  const Cost same_core = CostModel(cluster, "").kernel(ElementwiseKernel{1'000'000'000, 3});
  EXPECT_DOUBLE_EQ(same_core.device_s, 1021e-6);
  EXPECT_EQ(same_core.host_s, 0);
}

TEST(KernelCost, AMeasuredTimeStaysAsItIs) {
  Cluster cluster = *find_cluster_preset("h100");
  cluster.constants.device.time_scale = 2;
  EXPECT_EQ(CostModel(cluster, "megatron", 1024).kernel(MeasuredTime{0.25}).device_s, 0.25);
}

TEST(KernelCost, AmpereHasNoFp8) {
  const Cluster cluster = *find_cluster_preset("a100");
  EXPECT_REFUSED(CostModel(cluster, "").kernel(Matmul{64, 64, 64, 1, DType::fp8}), "cannot compute in fp8");
}

TEST(KernelCost, VoltaHasNoBf16) {
  const Cluster cluster = *find_cluster_preset("v100");
  EXPECT_REFUSED(CostModel(cluster, "").kernel(Matmul{64, 64, 64}), "v100-sxm-32gb cannot compute in bf16");
  EXPECT_GT(CostModel(cluster, "").kernel(Matmul{64, 64, 64, 1, DType::fp16}).device_s, 0);
}

TEST(KernelCost, TrainingsShapesStayBelowThePeakOnEveryGpu) {
  for (const DeviceSpec& device : device_presets()) {
    if (device.is_cpu()) continue;
    const Cluster cluster = *find_cluster_preset(device.name);
    for (const DType dtype : {DType::fp16, DType::fp8}) {
      if (dtype == DType::fp8 && device.fp8_tflops == 0) continue;
      for (const Matmul& shape : {Matmul{1 << 20, 8192, 8192, 1, dtype}, Matmul{8192, 8192, 1 << 20, 1, dtype, true},
                                  Matmul{8192, 8192, 8192, 256, dtype, false, true}}) {
        EXPECT_THAT(share_of_peak(CostModel(cluster, ""), shape), testing::AllOf(testing::Gt(0.3), testing::Lt(1)))
            << device.name << ' ' << name_of(dtype);
      }
    }
  }
}

TEST(KernelCost, ALargerGemmIsNeverFaster) {
  std::mt19937 random(1);
  const auto size = [&] { return Count{8} * (1 + static_cast<Count>(random() % (2U << random() % 12))); };
  for (const DeviceSpec& device : device_presets()) {
    const Cluster cluster = *find_cluster_preset(device.name);
    const auto alone_s = [&](const Matmul& shape) {
      return seconds_alone(cluster, {LoneMatmul{shape}, OperandType::fp16});
    };
    const CostModel costs(cluster, "");
    for (int trial = 0; trial < 50; ++trial) {
      const Matmul shape{size(), size(), size(), 1, DType::fp16};
      for (Count Matmul::* side : {&Matmul::m, &Matmul::n, &Matmul::k, &Matmul::batch}) {
        Matmul larger = shape;
        larger.*side += 8;
        EXPECT_GE(alone_s(larger), alone_s(shape)) << device.name;
        EXPECT_GE(costs.kernel(larger).device_s, costs.kernel(shape).device_s) << device.name;
      }
    }
  }
}

TEST(KernelCost, AWeightGradientPaysForAccumulatingButNotForAnOddNumberOfTokens) {
  const Cluster cluster = *find_cluster_preset("b200");
  const auto time_s = [&](Count tokens, bool accumulate) {
    return CostModel(cluster, "").kernel(Matmul{4096, 4096, tokens, 1, DType::bf16, accumulate}).device_s;
  };
  EXPECT_GT(time_s(512, true), 1.2 * time_s(512, false));
  EXPECT_LT(time_s(511, true), time_s(512, true));
}

double library_s(std::string_view device, std::string_view framework, AttentionLibrary library) {
  const Cluster cluster = *find_cluster_preset(device);
  return CostModel(cluster, framework)
      .kernel(Attention{32, 8192, 8192, 128, 128, 0.5, false, DType::fp16, library})
      .device_s;
}

TEST(KernelCost, AttentionRunsInTheJobsLibraryOrElseInTheFrameworks) {
  using enum AttentionLibrary;
  EXPECT_EQ(library_s("h100", "megatron", unnamed), library_s("h100", "megatron", cudnn));
  EXPECT_EQ(library_s("h100", "fsdp2", unnamed), library_s("h100", "fsdp2", flash2));
  EXPECT_EQ(library_s("h100", "fsdp2", cudnn), library_s("h100", "megatron", cudnn));
  // The FlashAttention-3 paper has it 1.5 to 2 times as fast as its forerunner.
  EXPECT_NEAR(library_s("h100", "", flash2) / library_s("h100", "", flash3), 1.75, 0.25);
  EXPECT_EQ(library_s("a100", "", flash2), library_s("a100", "", cudnn));
}

TEST(KernelCost, ALibraryIsRefusedWhereItCannotRun) {
  using enum AttentionLibrary;
  EXPECT_REFUSED(library_s("a100", "", flash3), "a100-sxm-80gb cannot run flash3");
  EXPECT_REFUSED(library_s("b200", "", flash3), "b200 cannot run flash3");
  EXPECT_REFUSED(library_s("mi300x", "", cudnn), "mi300x cannot run cudnn");
  EXPECT_REFUSED(library_s("v100", "", flash2), "cannot run flash2");
  EXPECT_GT(library_s("v100", "fsdp2", unnamed), library_s("a100", "fsdp2", unnamed));
}

TEST(DeviceWithoutRows, FollowsItsRelativeByItsDataSheet) {
  const auto gemm_share = [](std::string_view device) {
    const Cluster cluster = *find_cluster_preset(device);
    const Matmul shape{8192, 8192, 8192};
    return shape.flops() / seconds_alone(cluster, {LoneMatmul{shape}}) / (cluster.device.peak_tflops * 1e12);
  };
  EXPECT_EQ(gemm_share("h800"), gemm_share("h100"));
  EXPECT_NEAR(gemm_share("h100-500w") / gemm_share("h100"), std::cbrt(500.0 / 700), 0.04);
  EXPECT_THAT(gemm_share("h20"), testing::AllOf(testing::Gt(0.85), testing::Lt(0.95)));

  const auto attention_s = [](std::string_view device) {
    return seconds_alone(*find_cluster_preset(device),
                         {LoneAttention{{64, 32768, 32768, 128, 128}, 8}, OperandType::fp8});
  };
  EXPECT_LT(attention_s("gb300"), 0.85 * attention_s("gb200"));
}

}  // namespace
}  // namespace tutti
