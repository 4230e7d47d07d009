#include "frameworks/configs.hpp"
#include "frameworks/nanotron/settings.hpp"
#include "io/yaml.hpp"
#include "jobs.hpp"
#include "modules/counts.hpp"

namespace tutti {
namespace {

Job nanotron_job(std::string_view flags) { return small_job("--framework nanotron " + std::string(flags)); }

Job job_of_config(std::string_view text, Warnings& warnings) {
  const Options options = read_nanotron_config(parse_yaml(text, "config.yaml"), "config.yaml", {}, warnings);
  return make_job(options, make_model(options), warnings);
}

TEST(NanotronRecordings, MatchCallForCall) { expect_recordings_match("nanotron", {Phase::step}); }

TEST(NanotronStages, TheLayerThatCrossesAShareStaysBehind) {
  Warnings warnings;
  const Job job = load_job(
      options_of_flags("--framework nanotron --model llama-3-70b --seq-len 64 --pp 4 --micro-batches 4"), warnings);
  EXPECT_THAT(layers_of_stages(workload_of(job)), testing::ElementsAre(21, 20, 20, 19));
}

TEST(NanotronStages, AnEmptyOneIsRefusedByName) {
  EXPECT_REFUSED(nanotron_job("--layers 2 --pp 8 --micro-batches 8"), "stage 6 would be empty");
  EXPECT_REFUSED(nanotron_job("--pp 4 --micro-batches 2"), "at least 3 micro-batches");
  EXPECT_REFUSED(nanotron_job("--experts 4 --top-k 1"), "has experts, which is not modelled");
}

TEST(NanotronStages, OneWithoutParametersReceivesLogitsAndIsWarnedOf) {
  Warnings warnings;
  const Workload workload =
      make_workload(nanotron_job("--layers 2 --vocab 2048 --tied-embeddings --pp 3 --micro-batches 2"), warnings);
  EXPECT_THAT(warnings.messages(), mentions("stage 2 of 3 with no parameters"));
  EXPECT_EQ(calls_for(workload, 2, "activations").at(0).out_elems, 32 * 2048);
}

TEST(NanotronStages, ATiedHeadOnAnInnerStageIsAllReducedWithTheFirst) {
  const Workload workload =
      workload_of(nanotron_job("--layers 2 --vocab 2048 --tied-embeddings --tp 2 --pp 3 --micro-batches 2"));
  for (const Count rank : {1, 3}) {
    const std::vector<Comm> calls = calls_for(workload, rank, "tied embedding gradients");
    ASSERT_EQ(calls.size(), 1U);
    EXPECT_EQ(calls[0].op, Collective::all_reduce);
    EXPECT_EQ(calls[0].in_elems, 96 * 2048 / 2);
    EXPECT_THAT(members_of(workload.groups[calls[0].group], rank), testing::ElementsAre(1, 3));
    EXPECT_EQ(position_in(workload.groups[calls[0].group], 5), -1);
  }
  EXPECT_THAT(calls_for(workload, 5, "tied embedding gradients"), testing::IsEmpty());
}

TEST(NanotronStages, ATieFallsAsFloatingPointRoundsIt) {
  // 21 layers cost exactly 7/10 of the whole, and the product with 0.7 is just below that.
  const Workload workload = workload_of(nanotron_job("--layers 29 --vocab 912 --pp 10 --micro-batches 9"));
  EXPECT_THAT(layers_of_stages(workload), testing::ElementsAre(4, 3, 3, 3, 3, 3, 2, 4, 3, 1));
}

TEST(NanotronStages, NoSplitDeadlocksOrKeepsMemory) {
  for (const std::string_view variant : {"--set pp_engine=afab --recompute full --tp 2 --no-overlap",
                                         "--tp 2 --sequence-parallel --zero-stage 1", "--set ddp_bucket_cap_mb=0.01"}) {
    for (const Count layers : {1, 2, 7}) {
      for (const Count vocab : {64, 1024, 8192}) {
        for (Count pp = 1; pp <= 6; ++pp) {
          const Options options = options_of_flags(fmt::format(
              "{}--framework nanotron --tied-embeddings --dp 2 --micro-batches 5 --layers {} --vocab {} --pp {} {}",
              small_llama, layers, vocab, pp, variant));
          Warnings warnings;
          const Job job = draft_job(read_job(options, warnings), make_model(options), warnings);
          if (check_job(job)) continue;
          EXPECT_EQ(find_fault(workload_of(job)), std::nullopt)
              << layers << " " << vocab << " " << pp << " " << variant;
        }
      }
    }
  }
}

TEST(NanotronMemory, ZeroOneShardsTheStateAndNeedsNoBuckets) {
  const auto lasting = [](std::string_view flags, MemoryKind kind) {
    return peak_bytes(workload_of(nanotron_job(flags)), 0, kind, Phase::init);
  };
  const Count parameters = parameter_count(nanotron_job("").model);
  EXPECT_EQ(lasting("--dp 4", MemoryKind::optimizer), 12 * parameters);
  EXPECT_EQ(lasting("--dp 4 --zero-stage 1", MemoryKind::optimizer), 3 * parameters);
  EXPECT_EQ(lasting("--dp 4", MemoryKind::buffers) - lasting("--dp 4 --zero-stage 1", MemoryKind::buffers),
            2 * parameters);
  EXPECT_EQ(peak_bytes(workload_of(nanotron_job("")), 0, MemoryKind::gradients), 6 * parameters);
}

TEST(NanotronConfig, AWrittenJobReadsBackTheSame) {
  for (const std::string_view flags :
       {"--dp 2 --tp 2 --pp 2 --micro-batch 3 --micro-batches 4 --sequence-parallel --tied-embeddings",
        "--dp 2 --pp 2 --no-overlap --recompute full --dtype fp16 --qkv-bias --zero-stage 1 --set pp_engine=afab "
        "--set accumulate_grad_in_fp32=false --set optimizer.clip_grad=null --set ddp_bucket_cap_mb=0.25"}) {
    SCOPED_TRACE(flags);
    const Job job = nanotron_job(flags);
    Warnings warnings;
    const Job again = job_of_config(to_nanotron_config(job, warnings), warnings);
    EXPECT_THAT(warnings.messages(), testing::IsEmpty());
    EXPECT_TRUE(same_architecture(again.model, job.model) && again.layout == job.layout);
    EXPECT_TRUE(nanotron::settings_of(again) == nanotron::settings_of(job));
    expect_same_calls_and_memory(job, again);
  }
}

TEST(NanotronConfig, AsynchronousLinearsNeedReduceScatter) {
  Warnings warnings;
  for (const std::string_view flags : {"--dp 2", "--tp 2"}) {
    EXPECT_THAT(to_nanotron_config(nanotron_job(flags), warnings),
                testing::HasSubstr("tp_linear_async_communication: false"));
  }
  EXPECT_TRUE(nanotron::settings_of(nanotron_job("--tp 2 --sequence-parallel")).async_tp);
  EXPECT_TRUE(nanotron::settings_of(nanotron_job("--tp 2 --sequence-parallel --set version=0.5")).regather_inputs);
}

TEST(NanotronConfig, TakesNanotronsDefaultsAndNamesTheRest) {
  const std::string start = "tokens: {sequence_length: 64}\nmodel: {model_config: {num_hidden_layers: 2}}\n";
  Warnings warnings;
  const Job job = job_of_config(start + "parallelism: {tp: 2, tp_modus: x}", warnings);
  const nanotron::Settings settings = nanotron::settings_of(job);
  EXPECT_TRUE(settings.all_forward_all_backward && settings.regather_inputs && !settings.async_tp);
  EXPECT_EQ(job.model.find<MlpBlock>()->ffn, 11008);
  EXPECT_THAT(warnings.messages(), mentions("config.yaml: parallelism.tp_modus"));
  EXPECT_REFUSED(job_of_config(start + "parallelism: {tp_mode: x}", warnings), "parallelism.tp_mode");
  EXPECT_REFUSED(job_of_config(start + "parallelism: 3", warnings), "config.yaml: parallelism");
  EXPECT_REFUSED(job_of_config(start + "optimizer: {optimizer_factory: {name: sgd}}", warnings), "only adamW");
  EXPECT_REFUSED(job_of_config("tokens: {sequence_length: 64}", warnings), "give --model");
}

}  // namespace
}  // namespace tutti
