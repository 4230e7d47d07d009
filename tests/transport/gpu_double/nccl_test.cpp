#include <gmock/gmock.h>

#include "api/bench.hpp"
#include "device/entry_points.hpp"
#include "inputs/job_source.hpp"
#include "measure/bench/bench.hpp"
#include "measure/diagnose/links.hpp"
#include "measure/replay/replay.hpp"
#include "support/threads.hpp"
#include "transport/conformance.hpp"
#include "transport/gpu_double/gpu_double.hpp"
#include "tutti/base/error.hpp"
#include "workload/builder.hpp"

namespace tutti {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

enum class Hosts : std::uint8_t { one, of_two_gpus, hiding_gpus };

// Gives the run's error, if any.
std::string run_on_the_double(int ranks, int gpus, const std::function<void(Transport&)>& body,
                              double timeout_seconds = 30, Hosts hosts = Hosts::one) {
  gpu_double::reset(gpus, hosts == Hosts::of_two_gpus ? 2 : gpus);
  const auto open = [hosts](int rank, Store& store) {
    if (hosts == Hosts::hiding_gpus) gpu_double::confine_to(rank);
    return std::unique_ptr<Backend>(tutti_open_nccl(store, std::unique_ptr<Device>(tutti_open_cuda(rank, nullptr))));
  };
  try {
    run_backend_on_threads({.ranks = ranks, .timeout_seconds = timeout_seconds}, "nccl", open, body);
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

TEST(NcclDouble, Conforms) {
  for (const int ranks : {1, 2, 3}) {
    EXPECT_EQ(run_on_the_double(ranks, 4, check_conformance), "") << ranks << " ranks";
    EXPECT_THAT(gpu_double::errors(), IsEmpty());
  }
}

TEST(NcclDouble, CarriesEveryKindOfBench) {
  const Options kinds[] = {
      {{"op",
        "all_reduce,all_gather,all_gather_v,reduce_scatter,reduce_scatter_v,all_to_all,all_to_all_v,broadcast,reduce,"
        "gather,scatter,barrier,sendrecv,incast,multicast"},
       {"in_place", "true"},
       {"root", "1"}},
      {{"op", "all_reduce,sendrecv"}, {"graph_launches", "2"}},
      {{"split", "MOD 2"}, {"blocking", "1"}, {"dtype", "bf16"}, {"reduction", "avg"}},
      {{"op", "pairwise"}, {"window", "3"}},
      {{"beside", "all_gather"}},
      {{"beside", "embedding"}, {"embedding_rows", "10"}, {"bags", "2"}},
      {{"op", "all_reduce,all_to_all"}, {"bits", "16,4"}},
  };
  for (Options options : kinds) {
    SCOPED_TRACE(options.entries().front().value);
    options.fill_from({{"sizes", "0,1001"}, {"iterations", "2"}, {"warmups", "1"}});
    Warnings of_options;
    const BenchPlan plan = api::read_bench(options, of_options).plan;
    const auto body = [&](Transport& transport) {
      Warnings warnings;
      EXPECT_EQ(total_wrong(bench(transport, plan, warnings)), 0);
    };
    EXPECT_EQ(run_on_the_double(3, 3, body, 10), "");
    EXPECT_THAT(gpu_double::errors(), IsEmpty());
  }
}

TEST(NcclDouble, BenchKeepsSharesAlignedBuffersColdAndTheCheckOnTheGpu) {
  const Options kinds[] = {
      {{"op",
        "all_reduce,all_gather,all_gather_v,reduce_scatter,reduce_scatter_v,all_to_all,all_to_all_v,gather,scatter"},
       {"in_place", "true"}},
      {{"op", "pt2pt"}, {"window", "1"}},
      {{"beside", "all_gather"}},
  };
  for (Options options : kinds) {
    SCOPED_TRACE(options.entries().front().value);
    // The largest size has nowhere to move, so only the first is judged.
    options.fill_from({{"sizes", "5000,50000"}, {"iterations", "4"}, {"warmups", "1"}});
    Warnings of_options;
    const BenchPlan plan = api::read_bench(options, of_options).plan;
    BenchPlan one_op = plan;
    for (const BenchOp* op : plan.ops) {
      one_op.ops = {op};
      std::set<std::string> at_first_size{"nothing ran"};
      const auto body = [&](Transport& transport) {
        Warnings warnings;
        bench(transport, one_op, warnings, [&](const BenchResult& so_far, std::string_view) {
          if (transport.rank() == 0 && !so_far.points.empty()) at_first_size = gpu_double::distortions();
          transport.control().barrier();
        });
      };
      EXPECT_EQ(run_on_the_double(3, 3, body), "");
      EXPECT_THAT(at_first_size, IsEmpty()) << op->name;
    }
  }
}

TEST(NcclDouble, DiagnoseGivesNvlinkAllItsChannels) {
  const HostMap hosts(std::vector<std::string>{"a", "a", "b", "b"});
  const auto body = [&](Transport& transport) {
    LinkProber prober(transport, hosts, 4096, 1, nullptr);
    for (const PairRound& round : pair_rounds(hosts, false)) {
      const std::vector<LinkHealth> links = prober.test(round);
      EXPECT_EQ(links.size(), transport.rank() == 0 ? 2U : 0U);
      for (const LinkHealth& link : links) EXPECT_EQ(link.wrong, 0);
    }
  };
  EXPECT_EQ(run_on_the_double(4, 4, body, 30, Hosts::of_two_gpus), "");
  EXPECT_THAT(gpu_double::errors(), IsEmpty());
  EXPECT_THAT(gpu_double::distortions(), Not(Contains(HasSubstr("channels"))));
}

TEST(NcclDouble, ReplayGivesLoneSendsACommunicatorOfTwoRanksAndBatchesTheGroups) {
  for (const bool batches : {false, true}) {
    Workload workload;
    workload.ranks = 4;
    const GroupId group = workload.add_role("pp", {{1, 4}});
    BlockBuilder block(workload);
    if (batches) block.begin_batch();
    block.comm("ring", {.op = Collective::send, .slot = 0, .group = group, .peer = 1, .in_elems = 16});
    block.comm("ring", {.op = Collective::recv, .slot = 0, .group = group, .peer = -1, .out_elems = 16});
    if (batches) block.end_batch();
    block.wait(0);
    workload.programs = {{.step = block.finish()}};
    const auto body = [&](Transport& transport) {
      EXPECT_EQ(replay(transport, workload, {.steps = 1, .check = true}).wrong, 0);
    };
    EXPECT_EQ(run_on_the_double(4, 4, body, 10, Hosts::of_two_gpus), "");
    EXPECT_THAT(gpu_double::errors(), IsEmpty());
    EXPECT_THAT(gpu_double::distortions(), Contains(HasSubstr("channels")).Times(batches ? 1 : 0));
  }
}

// A communicator runs its calls in turn, which a pipeline's order of calls has to survive.
TEST(NcclDouble, CarriesReplaysOfPipelines) {
  const Options jobs[] = {
      {{"framework", "megatron"}, {"gpus", "4"}, {"tp", "2"}, {"pp", "2"}},
      {{"framework", "megatron"}, {"gpus", "2"}, {"pp", "2"}, {"vpp", "3"}},
      {{"framework", "megatron"}, {"gpus", "3"}, {"pp", "3"}, {"vpp", "2"}},
      {{"framework", "megatron"}, {"gpus", "4"}, {"pp", "4"}, {"vpp", "3"}},
      {{"framework", "nanotron"}, {"gpus", "3"}, {"pp", "3"}},
      {{"framework", "nanotron"}, {"gpus", "4"}, {"tp", "2"}, {"pp", "2"}},
      {{"framework", "fsdp2"}, {"gpus", "2"}},
  };
  for (Options options : jobs) {
    SCOPED_TRACE(std::string(*options.text("framework")) + " on " + std::string(*options.text("gpus")));
    options.fill_from({{"layers", "12"},
                       {"hidden", "16"},
                       {"ffn", "32"},
                       {"heads", "2"},
                       {"vocab", "128"},
                       {"seq_len", "4"},
                       {"global_batch", "12"}});
    Warnings warnings;
    const Workload workload = load_workload(options, warnings);
    const auto body = [&](Transport& transport) {
      for (const bool check : {false, true})
        EXPECT_EQ(replay(transport, workload, {.steps = 1, .warmups = 0, .check = check}).wrong.value_or(0), 0);
    };
    EXPECT_EQ(run_on_the_double(static_cast<int>(workload.ranks), 4, body, 10), "");
    EXPECT_THAT(gpu_double::errors(), IsEmpty());
  }
}

TEST(NcclDouble, RefusesAGroupThatBuffersAndBatches) {
  Workload workload;
  workload.ranks = 2;
  const GroupId group = workload.add_role("pp", {{1, 2}});
  BlockBuilder block(workload);
  block.comm("eager", {.op = Collective::send, .buffered = true, .group = group, .peer = 1, .in_elems = 3});
  block.recv("eager", group, -1, DType::uint8, 3);
  block.begin_batch();
  block.send("ring", group, 1, DType::uint8, 1);
  block.recv("ring", group, -1, DType::uint8, 1);
  block.end_batch();
  workload.programs = {{.step = block.finish()}};
  const auto body = [&](Transport& transport) { replay(transport, workload, {.steps = 1}); };
  EXPECT_THAT(run_on_the_double(2, 2, body), HasSubstr("group pp has both buffered sends and batches"));
}

TEST(NcclDouble, AnAsynchronousErrorAbortsEveryRank) {
  const std::string error = run_on_the_double(3, 3, [](Transport& transport) {
    transport.control().barrier();
    if (transport.rank() == 2) gpu_double::break_network(2);
    transport.world().post({.op = Collective::barrier})->wait_on_host();
  });
  EXPECT_THAT(error, testing::AllOf(HasSubstr("rank 2"), HasSubstr("remote error")));
  EXPECT_THAT(gpu_double::errors(), IsEmpty());
}

TEST(NcclDouble, ACopyBehindAHungCallHasADeadline) {
  const auto body = [](Transport& transport) {
    const Buffer buffer = transport.device().allocate(1, "a test");
    if (transport.rank() == 0) transport.world().run({.op = Collective::barrier});
    char byte = 0;
    transport.device().download(&byte, buffer.data(), 1);
  };
  EXPECT_THAT(run_on_the_double(2, 2, body, 0.5), HasSubstr("rank 1 (on localhost) hung"));
  EXPECT_THAT(gpu_double::errors(), IsEmpty());
}

TEST(NcclDouble, AFullQueueBehindAHungCallHasADeadline) {
  for (const bool marks : {false, true}) {
    const auto body = [marks](Transport& transport) {
      if (transport.rank() != 0) return;
      const Buffer buffer = transport.device().allocate(1, "a test");
      const auto mark = transport.device().make_event();
      transport.world().run({.op = Collective::barrier});
      for (int i = 0; i < 2000; ++i) marks ? mark->record() : transport.device().elementwise(buffer.data(), 1);
    };
    EXPECT_THAT(run_on_the_double(2, 2, body, 0.3), HasSubstr("rank 1 (on localhost) hung"));
  }
}

TEST(NcclDouble, AbortsNoCommunicatorUnderAThreadThatIsInIt) {
  const auto body = [](Transport& transport) {
    if (transport.rank() != 0) return;
    const auto alone = transport.make_group({0}, "alone");
    transport.world().run({.op = Collective::barrier});
    for (int i = 0; i < 2000; ++i) alone->run({.op = Collective::barrier});
  };
  EXPECT_THAT(run_on_the_double(2, 2, body, 0.3), HasSubstr("rank 1 (on localhost) hung"));
  EXPECT_THAT(gpu_double::errors(), Not(Contains(HasSubstr("a communicator may not"))));
}

TEST(NcclDouble, APostedBufferedSendEndsBeforeItsReceive) {
  const auto body = [](Transport& transport) {
    Device& device = transport.device();
    const Buffer buffer = device.allocate(1, "a test");
    if (transport.rank() == 0) {
      device.fill(buffer.data(), 7, 1);
      const Call send{.op = Collective::send, .buffered = true, .peer = 1, .in = buffer.data(), .elems = 1};
      transport.world().post(send)->wait();
      device.fill(buffer.data(), 0, 1);
      device.synchronize();
    }
    transport.control().barrier();
    if (transport.rank() == 0) return transport.synchronize();
    transport.world().run({.op = Collective::recv, .out = buffer.data(), .elems = 1});
    char byte = 0;
    device.download(&byte, buffer.data(), 1);
    EXPECT_EQ(byte, 7);
  };
  EXPECT_EQ(run_on_the_double(2, 2, body, 10), "");
  EXPECT_THAT(gpu_double::errors(), IsEmpty());
}

TEST(NcclDouble, EachRankNeedsAGpu) {
  const auto nothing = [](Transport&) {};
  EXPECT_THAT(run_on_the_double(1, 0, nothing), HasSubstr("no GPU can be used here"));
  EXPECT_THAT(run_on_the_double(2, 1, nothing), HasSubstr("each rank needs a GPU of its own"));
  EXPECT_THAT(run_on_the_double(2, 2, nothing, 30, Hosts::hiding_gpus), HasSubstr("give srun --gpus-per-node"));
  gpu_double::reset(2);
  EXPECT_THROW(tutti_open_cuda(2, nullptr), UnavailableError);
}

TEST(NcclDouble, RefusesWhatItCannotReduceOrHold) {
  const auto reduce_int16 = [](Transport& transport) {
    const Buffer buffer = transport.device().allocate(2, "a test");
    transport.world().run(
        {.op = Collective::all_reduce, .dtype = DType::int16, .in = buffer.data(), .out = buffer.data(), .elems = 1});
  };
  EXPECT_EQ(run_on_the_double(1, 1, reduce_int16), "NCCL cannot reduce int16");
  EXPECT_THAT(
      run_on_the_double(1, 1, [](Transport& transport) { transport.device().allocate(Count{2} << 30, "a test"); }),
      HasSubstr("would take 2.00 GiB"));
}

TEST(NcclDouble, NoticesBrokenRules) {
  run_on_the_double(1, 1, [](Transport& transport) {
    float on_host = 0;
    transport.world().run(
        {.op = Collective::all_reduce, .dtype = DType::fp32, .in = &on_host, .out = &on_host, .elems = 1});
  });
  EXPECT_THAT(gpu_double::errors(), Contains(HasSubstr("live memory of its GPU")));
  run_on_the_double(1, 1, [](Transport& transport) { transport.capture([&] { transport.device().synchronize(); }); });
  EXPECT_THAT(gpu_double::errors(), Contains(HasSubstr("a stream that is capturing")));
}

}  // namespace
}  // namespace tutti
