#include "base/numbers.hpp"
#include "modules/counts.hpp"
#include "serving.hpp"
#include "support/small_models.hpp"

namespace tutti {
namespace {

TEST(InferenceStep, SendsWhatVllmSent) { expect_recordings_match("inference"); }

TEST(InferenceStep, OfEveryBlockPassesTheCheck) {
  int checked = 0;
  for (const SmallModel& small : small_models) {
    for (const std::string layout :
         {"gpus=1", "tp=2 pp=2", "tp=2 dp=2", "tp=2 dp=2 ep=4", "dp=2 ep=2 dispatcher=deepep"}) {
      for (const std::string step :
           {" phase=prefill batch=3 seq_len=70", " phase=decode batch=5 seq_len=70 dtype=fp8"}) {
        SCOPED_TRACE(fmt::format("{} {}{}", small.shape, layout, step));
        Warnings warnings;
        const Job job = draft_job(read_job(options_from(fmt::format("framework=vllm {}{}", layout, step)), warnings),
                                  make_model(small.options()), warnings);
        if (layout != "gpus=1" && check_job(job)) continue;
        const Workload workload = workload_of(job);
        EXPECT_EQ(find_fault(workload), std::nullopt);
        EXPECT_GT(predict(workload, h100()).step_time_s, 0);
        ++checked;
      }
    }
  }
  EXPECT_GT(checked, 60);
}

TEST(InferenceStep, HoldsEachWeightOnce) {
  for (const std::string model :
       {"llama-3-8b", "qwen3-30b-a3b", "deepseek-v2-lite", "qwen3-next-80b-a3b", "gemma-3-4b"}) {
    const Job job = served("phase=decode seq_len=1 model=" + model);
    EXPECT_EQ(peak_bytes(workload_of(job), 0, MemoryKind::weights), 2 * parameter_count(job.model)) << model;
  }
}

TEST(InferenceStep, InFp8KeepsOnlyTheTablesAndNormsWide) {
  const Job job = served("model=llama-3-8b phase=decode seq_len=1 dtype=fp8");
  const Count wide = 2 * Count{128256} * 4096 + Count{65} * 4096;
  EXPECT_EQ(peak_bytes(workload_of(job), 0, MemoryKind::weights), parameter_count(job.model) + wide);
}

TEST(InferenceStep, MultipliesEveryTokenButInTheHead) {
  const Workload workload = workload_of(served("model=llama-3-8b phase=prefill batch=2 seq_len=100"));
  const double layers = 32.0 * 4096 * (4096 + 2 * 1024 + 4096 + 3 * 14336);
  EXPECT_DOUBLE_EQ(sum_over<Matmul>(workload, &Matmul::flops), 2 * (200 * layers + 2 * 4096.0 * 128256));
}

TEST(InferenceStep, ReadsOnlyTheWindowAndTheExpertsThatAreReached) {
  const auto decode = [](const std::string& words) {
    return workload_of(served("phase=decode seq_len=9000 " + words));
  };
  // Gemma 3 has 52 local layers and 10 global ones.
  EXPECT_EQ(sum_over<DecodeAttention>(decode("model=gemma-3-27b"), &DecodeAttention::keys), 52 * 1024 + 10 * 9000);
  EXPECT_EQ(sum_over<ExpertMlp>(decode("model=qwen3-30b-a3b"), &ExpertMlp::experts), 48 * 8);
  // 128 (1 - (15/16)^16) = 82.4
  EXPECT_EQ(sum_over<ExpertMlp>(decode("model=qwen3-30b-a3b batch=16"), &ExpertMlp::experts), 48 * 82);
}

TEST(InferenceStep, DeepEpSendsEachCopyInDecodeAndSharesThemInPrefill) {
  const auto dispatched = [](const std::string& step) {
    const Workload workload =
        workload_of(served("model=deepseek-v3 dtype=fp8 tp=2 dp=8 ep=16 dispatcher=deepep " + step));
    OpCursor cursor(workload, 0, Phase::step);
    while (const Op* op = cursor.next()) {
      const auto* comm = std::get_if<Comm>(&op->action);
      if (comm != nullptr && comm->op == Collective::all_to_all) return comm->bytes();
    }
    return Count{0};
  };
  const Count every_copy = Count{32} * 8 * 7168 * 33 / 32;
  EXPECT_EQ(dispatched("phase=decode batch=64 seq_len=100"), every_copy);
  EXPECT_THAT(dispatched("phase=prefill seq_len=64"),
              testing::AllOf(testing::Lt(every_copy), testing::Gt(every_copy / 2)));
}

TEST(InferenceStep, SmallAllReducesBeatNcclAndLargeOnesUseIt) {
  const Placement node{.ranks = 4, .least_per_node = 4, .job_gpus = 4};
  const auto seconds = [&](std::string_view framework, Count bytes) {
    return CostModel(h100(), framework).collective(Collective::all_reduce, bytes, node).device_s;
  };
  EXPECT_LT(seconds("vllm", 16384), seconds("", 16384));
  EXPECT_EQ(seconds("vllm", 64 * mib), seconds("", 64 * mib));
}

TEST(InferenceStep, WithoutGraphsWaitsForTheHost) {
  const std::string step = "model=llama-3.2-1b tp=4 phase=decode seq_len=10 ";
  const auto seconds = [&](const std::string& more) {
    return predict(workload_of(served(step + more)), h100()).step_time_s;
  };
  EXPECT_EQ(seconds(""), seconds("cuda_graphs=true"));
  EXPECT_GT(seconds("cuda_graphs=false"), seconds(""));
  EXPECT_EQ(seconds("cuda_graphs=false"), seconds("set=enforce_eager=true"));
}

Count cache_of(const std::string& words) {
  return peak_bytes(workload_of(served("phase=decode " + words)), 0, MemoryKind::kv_cache);
}

TEST(KvCache, CopiesHeadsOnceTpExceedsThem) {
  EXPECT_EQ(cache_of("model=llama-3-70b seq_len=1024"), Count{1024} * 327'680);
  EXPECT_EQ(cache_of("model=llama-3-70b seq_len=1024 tp=8"), Count{1024} * 40'960);
  EXPECT_EQ(cache_of("model=llama-3-70b seq_len=1024 tp=16"), Count{1024} * 40'960);
  EXPECT_EQ(cache_of("model=llama-3-70b seq_len=1009 batch=3 pp=4 kv_dtype=fp8"), Count{3} * 1024 * 327'680 / 8);
}

TEST(KvCache, OfLatentsIsWholeOnEveryRank) {
  EXPECT_EQ(cache_of("model=deepseek-v3 seq_len=1024"), Count{1024} * 70'272);
  EXPECT_EQ(cache_of("model=deepseek-v3 seq_len=1024 tp=8"), Count{1024} * 70'272);
  EXPECT_EQ(cache_of("model=deepseek-v3.2 seq_len=1024 tp=8"), Count{1024} * (70'272 + 61 * 132));
}

TEST(KvCache, OfAWindowStopsGrowing) {
  const Count token = Count{2} * 16 * 128 * 2;
  EXPECT_EQ(cache_of("model=gemma-3-27b seq_len=512"), token * 62 * 512);
  EXPECT_EQ(cache_of("model=gemma-3-27b seq_len=32768"), token * (52 * (1024 + 16) + 10 * 32768));
}

TEST(KvCache, OfLinearAttentionIsAState) {
  const Count state = Count{32} * 128 * 128 + Count{3} * (2 * 16 + 32) * 128;
  EXPECT_EQ(cache_of("model=qwen3-next-80b-a3b seq_len=4096 tp=2"), 2 * (36 * state / 2 + Count{12} * 2 * 256 * 4096));
}

TEST(KvCache, HoldsAsManySequencesAsItSays) {
  const std::string step = "model=llama-3-8b phase=decode seq_len=8192 batch=";
  const Value cache = predict(keywords(step + "1")).data.at("kv_cache");
  const Count fitting = cache.at("sequences").as_count();
  EXPECT_EQ(fitting, static_cast<Count>(cache.at("cache_gib").as_number()));  // Each takes 1 GiB.
  EXPECT_TRUE(predict(keywords(step + std::to_string(fitting))).data.at("fits").as_bool());
  EXPECT_FALSE(predict(keywords(step + std::to_string(fitting + 1))).data.at("fits").as_bool());
}

}  // namespace
}  // namespace tutti
