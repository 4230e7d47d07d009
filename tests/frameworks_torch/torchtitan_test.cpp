#include <gtest/gtest.h>

#include <random>

#include "support/errors.hpp"
#include "support/recordings.hpp"
#include "support/scratch.hpp"

namespace tutti {
namespace {

Job titan_job(std::string_view more) {
  return job_from(
      fmt::format("framework=torchtitan layers=18 hidden=256 heads=4 ffn=512 vocab=1024 seq_len=128 {}", more));
}

TEST(TorchtitanRecordings, MatchCallForCall) { expect_recordings_match("torchtitan"); }

TEST(Torchtitan, SchedulesAreThoseOfPyTorch) {
  const std::string text = read_text("data/schedules.csv");
  Count rows = 0;
  for (const std::string_view line : split(text, '\n')) {
    const std::vector<std::string_view> cells = split(trim(line), ',');
    if (cells.size() < 6 || cells[0] == "schedule") continue;
    const Job job = titan_job(
        fmt::format("layers=64 schedule={} pp={} vpp={} micro_batches={}", cells[0], cells[1], cells[2], cells[3]));
    EXPECT_EQ(spelled(actions_of(job), std::stol(std::string(cells[4])), false), cells[5]) << line.substr(0, 40);
    ++rows;
  }
  EXPECT_GT(rows, 100);
}

TEST(Torchtitan, AnyScheduleGivesASoundWorkload) {
  std::mt19937 random(17);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same jobs in every run.
  const auto pick = [&](std::initializer_list<std::string_view> choices) {
    return *(choices.begin() + random() % choices.size());
  };
  for (int turn = 0; turn < 120; ++turn) {
    std::string flags = "dp=4 micro_batches=12";
    for (const std::string_view part :
         {pick({"pp=1", "pp=1 tied_embeddings=true", "pp=2 schedule=gpipe", "pp=3", "pp=2 vpp=5", "pp=4 schedule=zbv",
                "pp=2 vpp=4 schedule=interleaved-zero-bubble", "pp=3 schedule=dualpipev",
                "pp=2 vpp=2 set=local_batch_size=4"}),
          pick({"", "tp=2", "cp=2", "tp=2 cp=2"}),
          pick({"", "experts=8 top_k=2", "experts=8 top_k=2 ep=2", "experts=8 top_k=2 ep=4 dispatcher=deepep"}),
          pick({"zero_stage=2", "zero_stage=3"}), pick({"", "recompute=full", "recompute=selective-op"}),
          pick({"", "set=loss=CrossEntropyLoss"}),
          pick({"", "", "set=data_parallel_replicate_degree=1", "offload=parameters", "lora_rank=8"})}) {
      flags += fmt::format(" {}", part);
    }
    if (contains(flags, "dualpipev") && contains(flags, " ep=") && turn % 2 == 0) flags += " ep_overlap=true";
    if (!contains(flags, "ep=4") && turn % 3 == 0) flags = replace_all(flags, "degree=1", "degree=2");
    EXPECT_EQ(find_fault(workload_of(titan_job(flags))), std::nullopt) << flags;
  }
}

TEST(Torchtitan, ASteadyStateIsWrittenOnce) {
  for (const std::string_view schedule : {"interleaved", "interleaved-zero-bubble", "zbv", "dualpipev"}) {
    const auto ops = [&](int microbatches) {
      const Workload workload =
          workload_of(titan_job(fmt::format("pp=4 schedule={} micro_batches={}", schedule, microbatches)));
      return workload.blocks[workload.programs[1].step].ops.size();
    };
    EXPECT_LT(ops(1024), 2 * ops(64)) << schedule;
  }
}

TEST(Torchtitan, APipelineSumsWholeGradientsInFp32) {
  const auto gradient_bytes = [](std::string_view layout) {
    return peak_bytes(workload_of(titan_job(fmt::format("dp=8 micro_batches=4 {}", layout))), 8, MemoryKind::gradients);
  };
  constexpr Count layer_elems = 4 * 256 * 256 + 3 * 256 * 512 + 2 * 256;
  // Stage 1 of 4 has five layers, and the last gradients of one are also there as bf16.
  EXPECT_EQ(gradient_bytes("pp=4"), 5 * layer_elems * 4 + layer_elems * 2);
}

TEST(Torchtitan, AFileOfActionsRunsAsTheScheduleThatItLists) {
  const Job named = titan_job("dp=2 pp=3 schedule=dualpipev micro_batches=8");
  const Scratch folder;
  const std::string path = folder.file("mine.csv", replace_all(spelled(actions_of(named)), " | ", "\n"));
  Warnings warnings;
  Options options =
      options_from("framework=torchtitan layers=18 hidden=256 heads=4 ffn=512 vocab=1024 seq_len=128 dp=2");
  options.set("schedule", path);
  const Job listed = load_job(options, warnings);
  EXPECT_EQ(recorded_form(workload_of(listed), 2, Phase::step), recorded_form(workload_of(named), 2, Phase::step));
  EXPECT_EQ(options_of(listed).text("schedule"), spelled(actions_of(named)));
  options.set("pp", "4");
  EXPECT_REFUSED(load_job(options, warnings), "the file of --schedule needs --pp 3, not 4");
  options.set("schedule", folder.file("bad.csv", "0F0 0B0\n1F0"));
  EXPECT_REFUSED(load_job(options, warnings), "bad.csv: rank 1 lacks 1B0");
}

TEST(Torchtitan, WarnsOfWhatTheTrainerGetsWrong) {
  const auto warnings_of = [](std::string_view more) {
    Warnings warnings;
    make_workload(titan_job(more), warnings);
    return join(warnings.messages(), "\n");
  };
  const std::string split = "dp=2 pp=2 schedule=zbv micro_batches=4 set=loss=CrossEntropyLoss ";
  EXPECT_EQ(warnings_of(split + "recompute=none"), "");
  EXPECT_TRUE(contains(warnings_of(split + "zero_stage=3"), "the last stage without gradients"));
  EXPECT_TRUE(contains(warnings_of(split + "recompute=selective-op"), "backward an extra time"));
  EXPECT_TRUE(contains(warnings_of(split + "recompute=full"), "for each of its weights"));
  EXPECT_TRUE(contains(warnings_of("tp=2 experts=8 top_k=2"), "does not sum the gradients"));
  EXPECT_EQ(warnings_of("tp=2 ep=2 experts=8 top_k=2"), "");
}

TEST(Torchtitan, RefusesWhatWouldNotStart) {
  EXPECT_REFUSED(titan_job("pp=2 micro_batches=2 tied_embeddings=true"), "tied embeddings has no pipeline");
  EXPECT_REFUSED(titan_job("pp=4 micro_batches=3"), "1f1b needs a micro-batch for each stage");
  EXPECT_REFUSED(titan_job("pp=2 vpp=2 micro_batches=5"), "nearest valid: 6");
  EXPECT_REFUSED(titan_job("pp=2 schedule=dualpipev micro_batches=3"), "at least 2 x pp = 4");
  EXPECT_REFUSED(titan_job("pp=2 vpp=3 schedule=zbv micro_batches=4"), "--schedule zbv needs --vpp 2, not 3");
  EXPECT_REFUSED(titan_job("pp=2 schedule=zb-h2 micro_batches=4"), "--schedule zb-h2 is not modelled under torchtitan");
  EXPECT_REFUSED(titan_job("dp=4 shard_group=2 experts=8 top_k=2 ep=4"), "must divide the 2 shards");
  EXPECT_REFUSED(titan_job("set=loss.num_chunks=7"), "must divide a rank's 128 tokens");
  EXPECT_REFUSED(titan_job("dtype=fp16"), "no fp16");
}

}  // namespace
}  // namespace tutti
