#include "frameworks/dlrm/dlrm.hpp"

#include "api/plan.hpp"
#include "base/numbers.hpp"
#include "inputs/job_export.hpp"
#include "job/job_options.hpp"
#include "measure/replay/replay.hpp"
#include "predict/predict.hpp"
#include "support/errors.hpp"
#include "support/recordings.hpp"
#include "support/scratch.hpp"
#include "support/threads.hpp"
#include "traces/workload_formats.hpp"

namespace tutti {
namespace {

using testing::ElementsAre;

Job loaded(const std::string& flags) {
  Warnings warnings;
  return load_job(options_of_flags(flags), warnings);
}

Job dlrm_job(const std::string& flags) { return loaded("--framework dlrm " + flags); }

const std::string real_flags =
    "--real-model --gpus 2 --global-batch 8 --arch-embedding-size 50-60-70 --arch-sparse-feature-size 16 "
    "--arch-mlp-bot 13-512-1024-16 --arch-mlp-top 1024-512-256-1 --num-indices-per-lookup 2";

TEST(Dlrm, MakesTheCallsOfParamsBenchmark) { expect_recordings_match("dlrm"); }

TEST(Dlrm, PerfDebugAddsThreeBarriers) {
  const std::vector<std::string> calls = recorded_form(workload_of(dlrm_job("--gpus 2 --perf-debug")), 0, Phase::step);
  EXPECT_EQ(std::ranges::count(calls, "step,barrier,0 1,,uint8,0,0"), 13);
}

// As dlrm_s_pytorch.py at commit 090956e issued them in its third step, under PyTorch 2.13.
TEST(Dlrm, TheRealModelOverlapsItsBottomMlpAndFillsBuckets) {
  const Workload workload = workload_of(dlrm_job(real_flags));
  EXPECT_EQ(find_fault(workload), std::nullopt);
  std::string order;
  OpCursor cursor(workload, 0, Phase::step);
  while (const Op* op = cursor.next()) {
    const auto* kernel = std::get_if<Kernel>(&op->action);
    if (kernel != nullptr && std::holds_alternative<EmbeddingBag>(*kernel)) order += 'E';
    if (kernel != nullptr && std::holds_alternative<Matmul>(*kernel)) order += op->label.front();
    if (const auto* call = std::get_if<Comm>(&op->action)) order += fmt::format(" {} ", call->in_elems);
    if (const auto* wait = std::get_if<Wait>(&op->action); wait != nullptr && !wait->host) order += '|';
  }
  EXPECT_EQ(order, "EE 256 bbb|itttttttttt 656385 tt 23552 ii 192 bbbb 541712 b 7168 ||");
  EXPECT_THAT(recorded_form(workload, 0, Phase::init),
              ElementsAre("init,all_gather,0 1,,int64,1,2", "init,broadcast,0 1,0,int64,18,18",
                          "init,broadcast,0 1,0,fp32,548880,548880", "init,all_gather,0 1,,int64,1,2",
                          "init,broadcast,0 1,0,int64,24,24", "init,broadcast,0 1,0,fp32,679937,679937"));
}

// What PARAM's own generator drew for 20,000 bags of up to 10 indices.
TEST(Dlrm, BagsHaveTheMeanSizeOfParamsRandomOnes) {
  const std::array<Count, 5> rows{1, 2, 7, 30, 100'000};
  const std::array<std::array<double, 5>, 2> drawn{
      {{20000, 22538, 55026, 91713, 100873}, {20000, 39958, 107246, 171927, 199993}}};
  for (const bool fixed : {false, true}) {
    for (std::size_t table = 0; table < rows.size(); ++table) {
      const double mean = dlrm::mean_bag_size(rows[table], 10, fixed);
      EXPECT_NEAR(20000 * mean / drawn[fixed ? 1 : 0][table], 1, 0.01);
    }
  }
}

TEST(Dlrm, EachTableCanHaveItsOwnBagSize) {
  const Job job = dlrm_job(
      "--gpus 2 --micro-batch 10 --arch-embedding-size 1M-1M-1M --num-indices-per-lookup 3-1-20 "
      "--num-indices-per-lookup-fixed true");
  EXPECT_THAT(recorded_form(workload_of(job), 1, Phase::step), testing::Contains("step,all_to_all,0 1,,int64,240,400"));
  EXPECT_REFUSED(dlrm_job("--num-indices-per-lookup 3-1"), "one for each of the 3 tables");
}

TEST(Dlrm, MemorySaysWhichRanksTablesDoNotFit) {
  const auto predicted = [](const std::string& tables) {
    return predict(workload_of(dlrm_job("--gpus 3 --arch-sparse-feature-size 128 --arch-embedding-size " + tables)),
                   cluster_from("cluster=h100"));
  };
  EXPECT_TRUE(predicted("100M-10-100M-10").fits);
  const Prediction uneven = predicted("100M-100M-10-10");
  EXPECT_NEAR(uneven.peak_memory_gib, 200e6 * 128 * 4 / gib, 0.01);
  EXPECT_FALSE(uneven.stages[0].fits);
  EXPECT_TRUE(uneven.stages[1].fits);
}

TEST(Dlrm, ReplaysWithEveryElementChecked) {
  for (const Job& job : {recorded_job("dlrm-w3-7-tables-cat"), dlrm_job(real_flags)}) {
    const Workload workload = workload_of(job);
    run_on_threads({.ranks = static_cast<int>(workload.ranks)}, [&](Transport& transport) {
      ReplayOptions options;
      options.steps = 1;
      options.compute = ComputeMode::run;
      options.check = true;
      const ReplayResult result = replay(transport, workload, options, {});
      EXPECT_EQ(result.wrong, 0);
      EXPECT_EQ(result.calls, std::ssize(recorded_form(workload, 0, Phase::step)));
    });
  }
}

TEST(Dlrm, ItsRanksAreExportedAsReplicasAndNotAsStages) {
  const Scratch scratch;
  Warnings warnings;
  export_workload(workload_of(dlrm_job("--gpus 2")), "simai", scratch.path("out"), nullptr, warnings);
  EXPECT_THAT(read_text(scratch.path("out")),
              testing::AllOf(testing::HasSubstr(" pp: 1 "), testing::HasSubstr("ALLTOALL")));
}

TEST(DlrmInput, AJobFileGivesTheJobAgainAndFlagsWin) {
  const Scratch scratch;
  const Job job = dlrm_job(real_flags);
  Warnings warnings;
  const std::string from = "--from " + scratch.file("job.yaml", export_job(job, "job", warnings));
  EXPECT_EQ(recorded_form(workload_of(loaded(from)), 1, Phase::step), recorded_form(workload_of(job), 1, Phase::step));
  EXPECT_THAT(dlrm::model_of(loaded(from + " --arch-mlp-top 8-1")).top, ElementsAre(8, 1));
  EXPECT_EQ(loaded(from + " --global-batch 64").micro_batch, 32);
  const std::string listed = "--from " + scratch.file("listed.yaml", "framework: dlrm\narch_mlp_top: [64, 128, 1]\n");
  EXPECT_THAT(dlrm::model_of(loaded(listed)).top, ElementsAre(64, 128, 1));
  EXPECT_THAT(dlrm::model_of(loaded(listed + " --set arch_mlp_top=3")).top, ElementsAre(3));
}

TEST(DlrmInput, ReadsTheCommandsOfBothPrograms) {
  const Scratch scratch;
  const auto read = [&](std::string_view script, const std::string& more = {}) {
    return loaded("--from " + scratch.file("run.sh", script) + " " + more);
  };
  const Job param = read(
      "ROWS=100-200\nmpirun -np 2 ./dlrm.py --master-ip $(head -n 1 hosts) --mini-batch-size 32 \\\n"
      "  --arch-embedding-size=\"$ROWS\" --num-indices-per-lookup-fixed False --num-batches 100\n");
  EXPECT_EQ(param.global_batch, 64);
  EXPECT_THAT(dlrm::model_of(param).table_rows, ElementsAre(100, 200));
  EXPECT_TRUE(dlrm::model_of(param).fixed_indices);
  const Job real = read("torchrun --nproc_per_node=2 dlrm_s_pytorch.py --mini-batch-size 32 --use-gpu");
  EXPECT_EQ(real.micro_batch, 16);
  EXPECT_TRUE(dlrm::model_of(real).real_model);
  EXPECT_EQ(read("--arch-mlp-bot 8-4\n--mini-batch-size 5\n", "--gpus 3").global_batch, 15);
  EXPECT_REFUSED(read("python dlrm.py --arch-mlp-bot $BOT"), "--arch-mlp-bot: its value is not set");
  EXPECT_THAT(dlrm::model_of(read("python dlrm.py --arch-mlp-bot $BOT", "--arch-mlp-bot 2-2")).bottom,
              ElementsAre(2, 2));
  EXPECT_REFUSED(read("python dlrm.py --arch-mlp-bott 2-2"), "did you mean arch_mlp_bot?");
  EXPECT_REFUSED(read("python dlrm.py --data-generation synthetic"), "indices from a data set");
  EXPECT_REFUSED(read("python dlrm.py\n  --arch-mlp-bot 2-2"), "closing backslash");
}

TEST(DlrmInput, RefusesWhatMakesNoSenseByName) {
  for (const char* flags :
       {"--seq-len 8", "--model gpt2", "--tp 2", "--zero-stage 1", "--hidden 8", "--dtype bf16", "--arch-mlp-top 4--1",
        "--arch-mlp-top 4-0", "--arch-embedding-size 1,000", "--arch-mlp-bot 4"})
    EXPECT_REFUSED(dlrm_job(flags), flags);
  EXPECT_REFUSED(dlrm_job("--gpus 4"), "3 tables for 4 GPUs");
  EXPECT_REFUSED(dlrm_job("--gpus 2 --global-batch 7"), "nearest valid: 8");
  EXPECT_REFUSED(dlrm_job("--real-model"), "must end at the width of a table's row, 4");
  EXPECT_REFUSED(dlrm_job(real_flags + " --perf-debug"), "--perf-debug");
  EXPECT_REFUSED(dlrm_job("--arch-embedding-size 9e18"), "overflow");
  EXPECT_REFUSED(loaded("--model gpt2 --seq-len 8 --arch-mlp-top 4-1"),
                 "--arch-mlp-top 4-1: describes a recommendation");
  Warnings warnings;
  EXPECT_REFUSED(api::read_plan(options_of_flags("--framework dlrm --gpus 2"), warnings), "nothing to search");
}

}  // namespace
}  // namespace tutti
