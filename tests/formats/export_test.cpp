#include <map>
#include <sstream>

#include "base/units.hpp"
#include "inputs/cluster_file.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "support/errors.hpp"
#include "support/random_jobs.hpp"
#include "support/recordings.hpp"
#include "support/scratch.hpp"
#include "traces/export/writers.hpp"
#include "traces/perfetto.hpp"
#include "traces/trace.hpp"
#include "traces/workload_formats.hpp"
#include "workload/flat.hpp"
#include "workload/totals.hpp"

namespace tutti {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

Workload through(std::string_view format, const Workload& workload) {
  const Scratch scratch;
  Warnings warnings;
  export_workload(workload, format, scratch.path("export"), {}, warnings);
  return import_workload(scratch.path("export"), {}, warnings);
}

/// Seeded jobs of every framework, of 2 to 8 ranks.
template <typename Check>
void for_random_workloads(Check check) {
  const auto is_small = [](const Job& job) {
    return job.layout.gpus() >= 2 && job.layout.gpus() <= 8 && job.model.layers() <= 7;
  };
  for (const Framework* framework : all_frameworks()) {
    for_random_jobs(*framework, {.cases = framework->abilities.vpp ? 12 : 4, .seed = 7, .wanted = is_small},
                    [&](const Job& job) { check(job, workload_of(job)); });
  }
}

std::map<Collective, Count> bytes_by_operation(const Workload& workload, Count rank) {
  std::map<Collective, Count> bytes;
  for (const CountedCall& call : counted_calls(workload, rank, Phase::step))
    bytes[call.comm->op] += call.runs * call.bytes;
  return bytes;
}

TEST(RoundTrip, ChakraKeepsEveryCallOfEveryRank) {
  for_random_workloads([](const Job&, Workload workload) {
    for (Block& block : workload.blocks) {
      for (Op& op : block.ops) {
        if (auto* comm = std::get_if<Comm>(&op.action)) comm->issued_late = false;  // A graph has calls as they start.
      }
    }
    const Workload copy = through("chakra", workload);
    RC_ASSERT(copy.ranks == workload.ranks);
    for (Count rank = 0; rank < workload.ranks; ++rank)
      RC_ASSERT(recorded_form(copy, rank, Phase::step) == recorded_form(workload, rank, Phase::step));
  });
}

/// A rank's collectives in order, and apart from them what it sends to and receives from each peer.
std::map<std::pair<Collective, Count>, std::vector<std::string>> calls_by_peer(const Workload& workload, Count rank) {
  std::map<std::pair<Collective, Count>, std::vector<std::string>> calls;
  OpCursor cursor(workload, rank, Phase::step);
  while (const Op* op = cursor.next()) {
    const auto* comm = std::get_if<Comm>(&op->action);
    if (comm == nullptr) continue;
    const RankCall call = call_of_rank(workload, *comm, rank);
    const std::string text = fmt::format("{} {}", name_of(comm->op), call.bytes(comm->dtype));
    if (is_point_to_point(comm->op)) {
      calls[{comm->op, call.peer_rank}].push_back(text);
    } else {
      calls[{}].push_back(text + " " + join_counts(members_of(workload.groups[comm->group], rank), ","));
    }
  }
  return calls;
}

const std::string small = "layers=8 hidden=64 ffn=64 heads=4 vocab=128 seq_len=16 ";

TEST(RoundTrip, ParamKeepsEveryCallInAnOrderForBlockingCalls) {
  const auto check = [](const Job&, const Workload& workload) {
    const Scratch scratch;
    Warnings warnings;
    export_workload(workload, "param", scratch.path("export"), {}, warnings);
    const Workload copy = import_workload(scratch.path("export"), {}, warnings);
    EXPECT_THAT(join(warnings.messages(), "\n"), Not(HasSubstr("deadlock")));
    for (Count rank = 0; rank < workload.ranks; ++rank)
      EXPECT_EQ(calls_by_peer(copy, rank), calls_by_peer(workload, rank));
    for (const Block& block : copy.blocks) {
      for (const Op& op : block.ops) {
        const auto* comm = std::get_if<Comm>(&op.action);
        if (comm == nullptr || !is_point_to_point(comm->op)) continue;
        EXPECT_TRUE(comm->slot == no_slot && !comm->batch_continues && copy.groups[comm->group].size == 2);
      }
    }
  };
  for_random_workloads(check);
  for (const std::string layout :
       {"pp=4 vpp=2 micro_batches=8", "cp=4 pp=2 micro_batches=2", "cp=3 seq_len=24",
        "pp=4 framework=nanotron micro_batches=4", "pp=2 framework=torchtitan schedule=dualpipev micro_batches=4"}) {
    check({}, workload_of(job_from(small + layout)));
  }
}

TEST(RoundTrip, ParamListsTheGroupsOfManyRanksOnce) {
  const Workload workload = workload_of(job_from("layers=2 hidden=8 ffn=8 heads=2 vocab=8 seq_len=4 tp=2 dp=130"));
  const Scratch scratch;
  Warnings warnings;
  export_workload(workload, "param", scratch.path("export"), {}, warnings);
  EXPECT_THAT(join(warnings.messages(), "\n"), HasSubstr("comm_groups.json"));
  EXPECT_THAT(read_text(scratch.path("export/259.json")), Not(HasSubstr("global_ranks")));
  EXPECT_EQ(calls_by_peer(import_workload(scratch.path("export"), {}, warnings), 259), calls_by_peer(workload, 259));
}

TEST(RoundTrip, AicbKeepsEachStagesTraffic) {
  for_random_workloads([](const Job& job, const Workload& workload) {
    const Workload copy = through("aicb", workload);
    const Workload second_copy = through("aicb", copy);
    for (Count rank = 0; rank < workload.ranks; ++rank) {
      RC_ASSERT(recorded_form(second_copy, rank, Phase::step) == recorded_form(copy, rank, Phase::step));
      // AICB's stages are runs of ranks. For another order, the export warns of groups that it cannot hold.
      if (job.layout.pp > 1 && job.layout.pp * workload.program_stride != workload.ranks) continue;
      std::map<Collective, Count> copied = bytes_by_operation(copy, rank);
      for (const auto& [op, bytes] : bytes_by_operation(workload, rank)) {
        // AICB has messages only between neighbouring stages.
        if (is_point_to_point(op) && (job.layout.cp > 1 || job.framework == "nanotron")) continue;
        // Nor has it a group for a tied head on an inner stage.
        const auto ends_early = [](const Group& group) { return std::ranges::any_of(group.axes, &Axis::end_inset); };
        if (op == Collective::all_reduce && job.model.tied_embeddings &&
            std::ranges::any_of(workload.groups, ends_early))
          continue;
        RC_ASSERT(std::abs(copied[op] - bytes) <= 64 + (bytes / 100));
      }
    }
  });
}

TEST(RoundTrip, SimaiKeepsTheTrafficOfAJobWithoutStages) {
  for_random_workloads([](const Job& job, const Workload& workload) {
    if (job.layout.pp > 1 || job.layout.cp > 1 || job.model.has_experts()) return;
    std::map<Collective, Count> copied = bytes_by_operation(through("simai", workload), 0);
    std::map<Collective, Count> original = bytes_by_operation(workload, 0);
    for (const Collective op : {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter}) {
      // Only the calls of a few bytes in the group of all ranks have no column.
      RC_ASSERT(std::abs(copied[op] - original[op]) <= 1024);
    }
  });
}

TEST(RoundTrip, RolesComeBackFromTheirMembers) {
  for (const std::vector<Axis>& axes : {std::vector<Axis>{{1, 4}}, {{6, 4}}, {{1, 2}, {6, 2}}, {{2, 3}, {12, 2}}}) {
    Workload workload;
    const Group group = workload.groups.at(workload.add_role("", axes));
    for (Count rank = 0; rank < 24; ++rank) EXPECT_TRUE(role_of_members(members_of(group, rank), 24) == axes);
  }
  EXPECT_FALSE(role_of_members({0, 1, 3}, 24));
}

const std::string pipelined = "layers=4 hidden=64 ffn=64 heads=4 vocab=128 seq_len=16 tp=2 pp=2 dp=2 micro_batches=4";

std::string exported_text(const std::string& job, std::string_view format, const Options& options = {}) {
  const Scratch scratch;
  Warnings warnings;
  const std::optional<Cluster> cluster = optional_cluster(options, warnings);
  export_workload(workload_of(job_from(job)), format, scratch.path("export"), cluster ? &*cluster : nullptr, warnings);
  return read_text(scratch.path("export")) + join(warnings.messages(), "\n");
}

TEST(Export, SimaiHasEveryHeaderKeyAndTheSameTrafficWithTimes) {
  const std::string text = exported_text(pipelined, "simai");
  EXPECT_THAT(text, HasSubstr("model_parallel_NPU_group: 2 ep: 1 pp: 2 vpp: 1 ga: 4 all_gpus: 8 checkpoints: 0 "
                              "checkpoint_initiates: 0 pp_comm: 2048\n"));
  EXPECT_THAT(text, HasSubstr("--cluster"));
  const auto calls_in = [](const std::string& file) { return file.size() - replace_all(file, "ALLREDUCE", "").size(); };
  EXPECT_EQ(calls_in(exported_text(pipelined, "simai", {{"cluster", "h100"}})), calls_in(text));
  EXPECT_REFUSED(exported_text("layers=2 hidden=16384 ffn=64 heads=4 vocab=128 seq_len=65536 pp=2 dp=2", "simai"),
                 "SimAI reads at most");
}

TEST(Export, AicbOrdersPipelinesForBlockingCallsUnderOneHeader) {
  for (const std::string layout : {"pp=2 tp=2 dp=2", "pp=4 vpp=2", "pp=4 framework=nanotron", "tp=2", "dp=4"}) {
    const Workload workload = workload_of(job_from(fmt::format("{}micro_batches=8 {}", small, layout)));
    const Scratch scratch;
    Warnings warnings;
    export_workload(workload, "aicb", scratch.path("export"), {}, warnings);
    const std::string text = read_text(scratch.path("export"));
    EXPECT_TRUE(text.starts_with("comm_type,") && !contains(text, "[")) << layout;
    EXPECT_EQ(import_workload(scratch.path("export"), {}, warnings).ranks, workload.ranks) << layout;
    EXPECT_THAT(join(warnings.messages(), "\n"), Not(HasSubstr("deadlock"))) << layout;
  }
  const Scratch scratch;
  Warnings warnings;
  const std::string gap = "comm_type,comm_group,msg_size,ranks\nbarrier,all,0,0~1\nbarrier,all,0,4~5\n";
  EXPECT_REFUSED(import_workload(scratch.file("gap", gap), {}, warnings), "must cover the ranks in order");
}

TEST(Export, SimaiTakesTheDegreesOfTheJob) {
  const std::string experts = small + "experts=8 top_k=2 gpus=16 ";
  for (const auto& [job, header] : {std::pair{experts + "ep=8", "group: 1 ep: 8"},
                                    {experts + "ep=8 tp=2 etp=1 sequence_parallel=true", "group: 2 ep: 4"},
                                    {experts + "ep=4 tp=2 sequence_parallel=true", "group: 2 ep: 4"}}) {
    const std::string text = exported_text(job, "simai");
    EXPECT_THAT(text, ::testing::AllOf(HasSubstr(header), HasSubstr("ALLTOALL_EP"), Not(HasSubstr("hold all_to_all"))));
  }
  EXPECT_THAT(exported_text(small + "cp=2 dp=2", "simai"), HasSubstr("group: 1 ep: 1"));
}

TEST(Export, RefusesWhatCouldNotBeReadBack) {
  EXPECT_REFUSED(exported_text(small + "dp=2097152", "simai"), "ranks, past the limit");
  EXPECT_REFUSED(exported_text(small + "dp=2 micro_batches=1000000", "aicb"), "operations on one rank");
  EXPECT_REFUSED(require_readable_size("AICB", (Count{256} << 20) + 1), "256 MiB");
}

TEST(Export, ChakraWritesTheTypesThatSimulatorsRead) {
  const Scratch scratch;
  Warnings warnings;
  const std::string source = scratch.file("w", "comm_type,comm_group,comm_group_size,msg_size\nall_gather,all,2,100\n");
  export_workload(import_workload(source, {}, warnings), "chakra", scratch.path("out"), {}, warnings);
  const std::string bytes = Input(scratch.path("out/workload.1.et")).bytes();
  EXPECT_THAT(bytes, HasSubstr(std::string("is_cpu_op\xd8\x01\0", 12)));
  EXPECT_THAT(bytes, HasSubstr("comm_type\x48\x02"));
  EXPECT_THAT(bytes, HasSubstr("comm_size\x48\x32"));  // The shard, as an int64.
  EXPECT_EQ(read_text(scratch.path("out/comm_groups.json")), "{\"1\":[0,1]}\n");
  EXPECT_REFUSED(import_workload(scratch.file("cut.0.et", bytes.substr(0, 40)), {}, warnings),
                 "node 1: the file is cut short");
}

TEST(Export, RefusesAFolderWithOtherRanksFiles) {
  const Scratch scratch;
  Warnings warnings;
  scratch.file("8.json", "[]");
  EXPECT_REFUSED(export_workload(workload_of(job_from(pipelined)), "param", scratch.path(), {}, warnings),
                 "already holds 8.json");
}

TEST(Export, PerfettoGivesOverlappingEventsTracksOfTheirOwn) {
  const TimelineEvent events[] = {
      {3, "dp", "\"b\"", 1e-6, 3e-6, 8}, {3, "dp", "a", 0, 2e-6}, {3, "dp", "c", 2e-6, 4e-6}};
  std::ostringstream out;
  write_perfetto(events, out);
  std::string spans;
  const Value document = parse_json(out.str(), "");
  for (const Value& event : document.at("traceEvents").as_array()) {
    if (event.at("ph") != "X") continue;
    for (const char* key : {"name", "pid", "tid", "ts", "dur"}) spans += event.at(key).to_text() + " ";
  }
  EXPECT_EQ(spans, "a 3 1 0 2 \"b\" 3 2 1 2 c 3 1 2 2 ");
}

}  // namespace
}  // namespace tutti
