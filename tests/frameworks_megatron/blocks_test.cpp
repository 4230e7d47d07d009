// What Megatron asks of the layouts of newer blocks, and multi-token prediction.

#include <gmock/gmock.h>

#include "frameworks/megatron/split.hpp"
#include "support/errors.hpp"
#include "support/jobs.hpp"
#include "workload/check.hpp"

namespace tutti {
namespace {

Job sharing_indices(const std::string& words) {
  Options options =
      options_from("hidden=96 heads=8 ffn=64 vocab=1024 kv_lora_rank=32 q_lora_rank=48 rope_dim=4 seq_len=64 " + words);
  options.set("layer_types",
              "own: latent_attention index_top_k=16 index_heads=4 index_head_dim=8 + mlp; reuse: latent_attention "
              "index_top_k=16 + mlp");
  options.set("layer_pattern", "own*2 (own reuse*3)*3");
  Warnings warnings;
  return make_job(options, make_model(options), warnings);
}

TEST(MegatronBlocks, AChunkNeverBeginsWithALayerThatReusesIndices) {
  EXPECT_THAT(megatron::chunk_layers(sharing_indices("pp=5")), testing::ElementsAre(1, 1, 4, 4, 4));
  EXPECT_THAT(megatron::chunk_layers(sharing_indices("pp=2 stage_layers=6,8")), testing::ElementsAre(6, 8));
  EXPECT_REFUSED(sharing_indices("pp=2 stage_layers=7,7"), "would begin at layer 7");
  EXPECT_REFUSED(sharing_indices("pp=8"), "5 runs of layers");
}

TEST(MegatronBlocks, LayersStayWithThoseWhoseKeysTheyShare) {
  Options options = options_from("hidden=96 heads=8 vocab=1024 seq_len=64 pp=3");
  options.set("layer_types",
              "w: attention sliding_window=8; f: attention; sw: attention sliding_window=8 shared_kv=1; sf: attention "
              "shared_kv=1");
  options.set("layer_pattern", "w f w f w sw sf");
  Warnings warnings;
  EXPECT_THAT(megatron::chunk_layers(make_job(options, make_model(options), warnings)), testing::ElementsAre(1, 2, 4));
}

TEST(MegatronBlocks, LayersThatRouteByTokenStayWithTheEmbedding) {
  EXPECT_EQ(megatron::chunk_layers(job_from("model=deepseek-v4-flash seq_len=4096 pp=42")).front(), 3);
  EXPECT_REFUSED(job_from("model=deepseek-v4-flash seq_len=4096 pp=2 stage_layers=2,41"), "would begin at layer 2");
}

TEST(MegatronBlocks, LayoutsThatItsCodeRefusesAreRefusedByName) {
  EXPECT_FALSE(check_job(job_from("model=gpt-oss-20b seq_len=4096 cp=2")));
  EXPECT_REFUSED(job_from("model=gpt-oss-20b seq_len=4096 cp=2 set=cp_comm_type=p2p"), "sinks need cp_comm_type a2a");
  EXPECT_REFUSED(job_from("model=deepseek-v3.2 seq_len=4096 cp=2 set=cp_comm_type=a2a"), "sparse attention all_gather");
  EXPECT_REFUSED(job_from("model=deepseek-v4-flash seq_len=4096 recompute=selective"), "no --recompute selective");
  EXPECT_REFUSED(job_from("model=deepseek-v4-flash seq_len=4096 cp=2 micro_batch=2"), "needs --micro-batch 1");
  EXPECT_REFUSED(job_from("model=llama-3-8b head_dim=512 seq_len=4096 cp=2"), "too wide for flash attention");
  EXPECT_REFUSED(job_from("model=llama-3-8b mtp_layers=1 seq_len=4096 recompute=full set=recompute_num_layers=2"),
                 "recompute_num_layers 1");
  EXPECT_REFUSED(job_from("model=llama-3-8b mtp_layers=1 seq_len=4096 framework=fsdp2"),
                 "--mtp-layers is not modelled");
}

TEST(MegatronBlocks, MultiTokenPredictionPutsALayerAndACopyOfTheEmbeddingOnTheLastStage) {
  const std::string words = "model=llama-3-8b layers=4 seq_len=1024 pp=2";
  const Workload plain = workload_of(job_from(words));
  const Job job = job_from(words + " mtp_layers=1");
  const Workload with = workload_of(job);
  EXPECT_EQ(find_fault(with).value_or(""), "");
  const auto added_elems = [&](Count rank) {
    return (peak_bytes(with, rank, MemoryKind::weights) - peak_bytes(plain, rank, MemoryKind::weights)) / 2;
  };
  constexpr Count layer = 218'112'000;
  constexpr Count projection_and_norms = (2 * 4096 + 3) * Count{4096};
  EXPECT_EQ(with.facts.parameters - plain.facts.parameters, layer + projection_and_norms);
  EXPECT_EQ(added_elems(0), 0);
  EXPECT_EQ(added_elems(1), layer + projection_and_norms + 128'256 * Count{4096});
}

}  // namespace
}  // namespace tutti
