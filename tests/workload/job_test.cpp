#include <gmock/gmock.h>

#include <numeric>

#include "job/layer_split.hpp"
#include "support/errors.hpp"
#include "support/jobs.hpp"

namespace tutti {
namespace {

Job llama_70b(const std::string& more) { return job_from("model=llama-3-70b seq_len=8192 " + more); }

TEST(Job, DpTakesTheGpusThatRemain) {
  const Job job = llama_70b("gpus=512 tp=8 pp=4 global_batch=1024");
  EXPECT_EQ(job.layout.dp, 16);
  EXPECT_EQ(job.microbatches(), 64);
}

TEST(Job, RefusalsGiveTheNumbersAndTheNearestValidChoice) {
  EXPECT_REFUSED(llama_70b("tp=3"), "--tp 3 does not divide the 64 heads; nearest valid: --tp 2 or 4");
  EXPECT_REFUSED(llama_70b("tp=16 framework=nanotron"), "8 key/value heads; nearest valid: --tp 8");
  EXPECT_REFUSED(llama_70b("tp=4 heads=24 kv_heads=6 head_dim=128 ffn=96"),
                 "6 key/value heads; nearest valid: --tp 3 or 6");
  EXPECT_REFUSED(llama_70b("tp=64 kv_heads=1 head_dim=8"),
                 "528 outputs for queries, keys and values; nearest valid: --tp 16");
  EXPECT_REFUSED(llama_70b("gpus=500 tp=8"), "nearest valid: --gpus 496 or 504");
  EXPECT_REFUSED(llama_70b("gpus=64 dp=4 tp=8"), "nearest valid: --dp 8, or --gpus 32");
  EXPECT_REFUSED(llama_70b("dp=16 micro_batch=3 global_batch=1024"),
                 "--global-batch 1008 or 1056, or --micro-batch 2 or 4");
  EXPECT_REFUSED(llama_70b("pp=83"), "a stage would be empty");
  EXPECT_REFUSED(llama_70b("pp=3 stage_layers=40,0,40"), "leaves stage 1 empty");
  EXPECT_REFUSED(llama_70b("pp=2 stage_layers=40,39"), "lists 79 layers");
  EXPECT_REFUSED(llama_70b("ep=2 dp=2"), "needs a model with experts");
  EXPECT_REFUSED(llama_70b("tp=2 sequence_parallel=1 ffn=1001 experts=4 top_k=2 expert_ffn=64 expert_period=2"),
                 "the 1001 columns of the MLP");
  EXPECT_REFUSED(llama_70b("experts=4 top_k=2 expert_period=2 expert_shift=2"), "below their period of 2");
  EXPECT_REFUSED(llama_70b("cp=3"), "--seq-len 8190 or 8196");
  EXPECT_REFUSED(llama_70b("framework=megatorn"), "did you mean megatron?");
  EXPECT_REFUSED(llama_70b("framework=ddp tp=2"), "not modelled under ddp");
}

TEST(Job, SizesThatOverflowAreRefused) {
  EXPECT_REFUSED(llama_70b("micro_batch=1e10"), "overflow");
  EXPECT_REFUSED(llama_70b("global_batch=1e30"), "must be a whole number");
  EXPECT_REFUSED(llama_70b("tp=4M pp=4M cp=4M"), "overflows");
}

TEST(EvenSplit, TheEmbeddingAndTheLossFillASlotEach) {
  EXPECT_THAT(even_split(94, 4), ::testing::ElementsAre(23, 24, 24, 23));
  EXPECT_THAT(even_split(2, 4), ::testing::ElementsAre(0, 1, 1, 0));
  for (Count layers = 1; layers < 40; ++layers) {
    for (Count chunks = 1; chunks <= layers + 2; ++chunks) {
      const std::vector<Count> split = even_split(layers, chunks);
      ASSERT_EQ(std::accumulate(split.begin(), split.end(), Count{0}), layers);
      for (Count chunk = 0; chunk < chunks; ++chunk) ASSERT_GE(split[chunk], chunk == 0 || chunk == chunks - 1 ? 0 : 1);
    }
  }
}

}  // namespace
}  // namespace tutti
