#include <gmock/gmock.h>

#include <sstream>

#include "inputs/job_file.hpp"
#include "io/json.hpp"
#include "io/yaml.hpp"
#include "support/errors.hpp"
#include "support/random_jobs.hpp"
#include "traces/workload_file.hpp"
#include "workload/check.hpp"
#include "workload/flat.hpp"
#include "workload/memory.hpp"

namespace tutti {
namespace {

std::string stored(const Workload& workload) {
  std::ostringstream out;
  write_workload_file(workload, out);
  return out.str();
}

Workload restored(std::string_view text) {
  EXPECT_TRUE(opens_as_workload_file(text));
  Input input(text, "w.json");
  Workload streamed = read_workload_file(input);
  EXPECT_EQ(stored(read_workload_file(parse_json(text, "w.json"), "w.json")), stored(streamed));
  return streamed;
}

TEST(WorkloadFile, RoundTripsEveryFramework) {
  for (const Framework* framework : all_frameworks()) {
    for_random_jobs(*framework, {.cases = 6, .seed = 2}, [](const Job& job) {
      const Workload workload = workload_of(job);
      const Workload again = restored(stored(workload));
      RC_ASSERT(stored(again) == stored(workload));
      RC_ASSERT(find_fault(again).value_or("none") == "none");
      RC_ASSERT(memory_peaks(again).front().by_kind == memory_peaks(workload).front().by_kind);
    });
  }
}

TEST(WorkloadFile, KeepsAGroupThatEndsBeforeTheLastStage) {
  Workload workload =
      restored(stored(workload_of(job_from("framework=nanotron layers=2 hidden=96 ffn=176 heads=8 vocab=2048 "
                                           "tied_embeddings=1 seq_len=8 pp=3 micro_batches=2"))));
  EXPECT_EQ(find_fault(workload), std::nullopt);
  EXPECT_THAT(members_of(workload.groups.back(), 0), ::testing::ElementsAre(0, 1));
  workload.groups.back().axes.front().end_inset = 2;
  EXPECT_THAT(find_validation_error(workload).value_or(""), ::testing::HasSubstr("end_inset"));
}

constexpr std::string_view workload_of_version_1 = R"({"format": "tutti-workload", "version": 1, "ranks": 2,
  "programs": [{"step": 1}], "groups": [{"name": "dp", "axes": [{"stride": 1, "size": 2}]}],
  "blocks": [{"ops": [{"op": "matmul", "m": 8, "n": 8, "k": 8},
                      {"op": "all_reduce", "group": 0, "dtype": "bf16", "in_elems": 64, "out_elems": 64, "slot": 9}]},
             {"ops": [{"op": "repeat", "block": 0, "times": 3}, {"op": "wait", "slot": 9}]}]})";

TEST(WorkloadFile, ReadsVersion1) {
  const Workload workload = restored(workload_of_version_1);
  OpCursor cursor(workload, 1, Phase::step);
  Count bytes = 0;
  while (const Op* op = cursor.next()) {
    if (const auto* comm = std::get_if<Comm>(&op->action)) bytes += comm->bytes();
  }
  EXPECT_EQ(bytes, 3 * 128);
}

TEST(WorkloadFile, RefusesWhatItCannotKeepWhole) {
  const auto changed = [](std::string_view from, std::string_view to) {
    return restored(replace_all(workload_of_version_1, from, to));
  };
  EXPECT_REFUSED(changed(R"("version": 1)", R"("version": 2)"), "use a newer tutti");
  EXPECT_REFUSED(changed(R"("times")", R"("time")"), R"(blocks[1].ops[0]: unknown key "time")");
  EXPECT_REFUSED(changed(R"("ops")", R"("ops": [], "ops")"), R"("ops" comes twice)");
  EXPECT_REFUSED(changed(R"("ranks": 2)", R"("ranks": 2, "ranks": 4)"), "two different values");
  EXPECT_REFUSED(changed(R"("block": 0)", R"("block": 1)"), "must run an earlier block");
  EXPECT_REFUSED(changed(R"("group": 0)", R"("group": 7)"), "its group does not exist");
  EXPECT_REFUSED(changed(R"("slot": 9)", R"("slot": 265)"), "slot is 265");
  EXPECT_REFUSED(changed(R"("m": 8)", R"("m": -8)"), "m is -8");
  EXPECT_REFUSED(changed(R"("ranks": 2)", R"("ranks": 3)"), "do not tile");
}

TEST(JobFile, RoundTripsEveryFramework) {
  for (const Framework* framework : all_frameworks()) {
    for_random_jobs(*framework, {.cases = 20, .seed = 3}, [](const Job& job) {
      const Value file = to_job_file(job);
      const Options options = read_job_file(parse_yaml(to_yaml(file), "job.yaml"), "job.yaml");
      Warnings warnings;
      RC_ASSERT(to_json(to_job_file(make_job(options, make_model(options), warnings))) == to_json(file));
    });
  }
}

TEST(JobFile, RefusesAMistypedKey) {
  EXPECT_REFUSED(read_job_file(parse_yaml("seq_lne: 8", "job.yaml"), "job.yaml"),
                 "job.yaml: seq_lne: not an option of a job; did you mean seq_len?");
}

}  // namespace
}  // namespace tutti
