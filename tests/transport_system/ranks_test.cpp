#include <gmock/gmock.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "device/device.hpp"
#include "device/module.hpp"
#include "transport/watchdog/wire.hpp"
#include "transport_system/shell_job.hpp"

namespace tutti {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

#define NEEDS_MODULE(name) \
  if (find_module(name).empty()) GTEST_SKIP() << "built without " << (name)

void expect_ending(ShellJob& job, int status, const std::string& words) {
  EXPECT_EQ(job.wait(), status);
  const std::string output = job.output();
  EXPECT_THAT(output, HasSubstr(words));
  EXPECT_EQ(output.find(words), output.rfind(words)) << "said twice:\n" << output;
  EXPECT_TRUE(eventually([&] { return job.processes().empty(); }, 5)) << "processes are left";
}

std::string expect_run(const std::string& command, int status, const std::string& words) {
  SCOPED_TRACE(command);
  ShellJob job(command);
  expect_ending(job, status, words);
  return job.output();
}

class LocalRanks : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { NEEDS_MODULE(GetParam()); }
  static std::string command(const std::string& words) { return "\"$P\" " + words + " --transport " + GetParam(); }

  // The culprit is named once, and the results so far are kept once.
  static void expect_fault(const std::string& words, const std::string& pattern) {
    const std::string output = expect_run(command(words + " --ranks 3 --timeout 2"), 1, "results so far");
    EXPECT_THAT(output, testing::ContainsRegex(pattern));
    EXPECT_THAT(output, testing::Not(HasSubstr("on 3 ranks")));
  }
};

INSTANTIATE_TEST_SUITE_P(, LocalRanks, testing::Values("mpi", "gloo"), [](const auto& each) { return each.param; });

TEST_P(LocalRanks, Conform) {
  EXPECT_EQ(expect_run(command("conform --ranks 1"), 0, "ranks"), GetParam() + " on 1 ranks\n");
  EXPECT_EQ(expect_run(command("conform --ranks 3"), 0, "ranks"), GetParam() + " on 3 ranks\n");
}

TEST_P(LocalRanks, CarryMoreElementsThanAnIntCounts) {
  if (process_environment("TUTTI_TEST_HUGE").empty()) GTEST_SKIP() << "takes 5 GiB and a minute: set TUTTI_TEST_HUGE=1";
  expect_run(command("huge --ranks 2"), 0, "on 2 ranks");
}

TEST_P(LocalRanks, StatusesAndMessagesComeThroughOnce) {
  EXPECT_EQ(expect_run(command("failed_check --ranks 2"), 1, "ranks"), GetParam() + " on 2 ranks\n");
  expect_run(command("too_large --ranks 3"), 2, "the test's buffer would take");
  expect_run("TUTTI_MODULE_PATH=/nowhere " + command("fine --ranks 2"), 2, "has no " + GetParam() + " module");
}

TEST_P(LocalRanks, ARankThatDiesIsNamed) {
  expect_fault("die --culprit 2", "rank 2 .* died; rank 0 .* all_reduce");
  expect_fault("die --culprit 0", "rank 0 .* died; rank 1 .* all_reduce");
}

TEST_P(LocalRanks, ARankThatIsStoppedIsNamed) {
  expect_fault("freeze --culprit 2", "rank 2 .* stopped answering; rank 0 was in all_reduce");
  expect_fault("freeze --culprit 0", "rank 0 .* stopped answering; rank 1 was in all_reduce");
}

TEST_P(LocalRanks, ARankThatHangsIsNamed) { expect_fault("hang", "tutti: rank 1 .* hung.* waited in all_reduce"); }
TEST_P(LocalRanks, ARankThatThrowsIsNamed) { expect_fault("throw", "tutti: rank 1 .*: the test's error"); }

TEST_P(LocalRanks, ARankThatDisagreesIsNamed) {
  for (const std::string scenario : {"other_count", "other_reduction"}) {
    const std::string output = expect_run(command(scenario + " --ranks 3 --timeout 2"), 1, "tutti: ");
    EXPECT_THAT(output, HasSubstr("disagree on call 11 of group world: rank 1 "));
  }
}

TEST_P(LocalRanks, ListenOnlyOnLoopbackAndEndOnCtrlC) {
  ShellJob job(command("forever --ranks 3"));
  ASSERT_TRUE(job.says("running"));
  EXPECT_THAT(job.listeners(),
              testing::Each(testing::AnyOf(testing::EndsWith("0100007F"), std::string(24, '0') + "01000000")));
  job.signal(SIGINT);
  expect_ending(job, 1, "interrupted");
  EXPECT_THAT(job.output(), HasSubstr("results so far"));
}

TEST_P(LocalRanks, EndWhenTheSupervisorIsKilled) {
  ShellJob job(command("forever --ranks 2"));
  ASSERT_TRUE(job.says("running"));
  job.signal(SIGKILL);
  job.wait();
  EXPECT_TRUE(eventually([&] { return job.processes().empty(); }, 20));
}

TEST_P(LocalRanks, CallsThatDifferWithoutHangingAreFoundAtTheEnd) {
  expect_run(command("other_reduction --ranks 11 --culprit 9"), 1, "disagree on call 11 of group world: rank 9 ");
}

// Ranks 9 and 10 are below rank 8 in the tree.
TEST_P(LocalRanks, OnlyTheStoppedRankIsNamedAndNotThoseBelowIt) {
  expect_run(command("freeze --ranks 11 --culprit 8 --timeout 5"), 1, "tutti: rank 8 (on ");
}

TEST(Gloo, TakesAListOfInterfacesAndNeedsNoHighLimitOnDescriptors) {
  NEEDS_MODULE("gloo");
  expect_run("GLOO_SOCKET_IFNAME=lo,eth7 \"$P\" fine --ranks 2 --transport gloo", 0, "lo,eth7: only lo is used");
  expect_run("prlimit --nofile=24: \"$P\" fine --ranks 10 --transport gloo", 0, "gloo on 10 ranks");
}

TEST(Mpi, ConformsWhenItMustSplitItsCalls) {
  NEEDS_MODULE("mpi");
  expect_run("TUTTI_MPI_MAX_ELEMS=997 \"$P\" conform --ranks 3", 0, "mpi on 3 ranks");
}

TEST(Mpi, EveryHostTransportJoinsMpiexecsWorld) {
  NEEDS_MODULE("mpi");
  NEEDS_MODULE("gloo");
  const std::string mpiexec = "LD_PRELOAD='" + find_module("loopback") +
                              "' OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "
                              "OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_pml=ob1 "
                              "OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo " MPIEXEC " -n 2 \"$P\" fine";
  expect_run(mpiexec, 0, "mpi on 2 ranks");
  expect_run(mpiexec + " --transport gloo --ranks 2", 0, "gloo on 2 ranks");
  ShellJob mismatched(mpiexec + " --ranks 3");
  EXPECT_EQ(mismatched.wait(), 2);
  EXPECT_THAT(mismatched.output(), HasSubstr("--ranks 3: mpirun has started 2"));
}

// Loading needs no GPU, and a symbol that a module lacks shows only then.
TEST(Modules, AllThatWereBuiltCanBeLoaded) {
  for (const std::string name : {"mpi", "gloo", "nccl", "cuda", "cublas", "openblas", "packing"}) {
    const std::string entry = name == "packing" ? "tutti_packing_kernels" : "tutti_open_" + name;
    if (find_module(name).empty()) continue;
    EXPECT_NE(module_symbol(name, entry.c_str(), "its library"), nullptr);
  }
}

TEST(Nccl, ConformsOnRealGpus) {
  NEEDS_MODULE("nccl");
  try {
    open_cuda();
  } catch (const UnavailableError& error) {
    expect_run("\"$P\" conform --ranks 2 --transport nccl", 2, error.what());
    GTEST_SKIP() << error.what();
  }
  expect_run("\"$P\" conform --ranks 1 --transport nccl", 0, "nccl on 1 ranks");
  ShellJob pair("\"$P\" conform --ranks 2 --transport nccl");
  const int status = pair.wait();
  if (pair.output().find("needs a GPU of its own") != std::string::npos)
    GTEST_SKIP() << "one rank conforms; two need two GPUs";
  EXPECT_EQ(status, 0) << pair.output();
}

// Ranks as torchrun would start them on several hosts, here all on loopback.
class Rendezvous : public testing::Test {
 protected:
  void SetUp() override {
    NEEDS_MODULE("gloo");
    const Descriptor probe(::socket(AF_INET, SOCK_STREAM, 0));
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    ASSERT_EQ(::bind(probe.get(), reinterpret_cast<sockaddr*>(&address), length), 0);
    ::getsockname(probe.get(), reinterpret_cast<sockaddr*>(&address), &length);
    coordinator = {"127.0.0.1", ntohs(address.sin_port)};
  }

  std::string rank(int number, int size, const std::string& words = "") const {
    return "TORCHELASTIC_RUN_ID=test LOCAL_WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=" +
           std::to_string(coordinator.port - 1) + " RANK=" + std::to_string(number) +
           " WORLD_SIZE=" + std::to_string(size) + " \"$P\" fine " + words;
  }

  Endpoint coordinator;
};

TEST_F(Rendezvous, StraysNeitherJoinNorStallIt) {
  ShellJob first(rank(0, 2));
  ASSERT_TRUE(eventually([&] { return !first.listeners().empty(); }));
  EXPECT_THAT(first.listeners(), testing::Each("0100007F"));
  const Descriptor silent = try_to_connect(coordinator);
  const Descriptor browser = try_to_connect(coordinator);
  ASSERT_GT(::write(browser.get(), "GET / HTTP/1.1\r\n\r\n", 18), 0);
  Connection other_job(try_to_connect(coordinator));
  other_job.send(Message::hello, to_wire(link_protocol, std::string("another token"), 1));
  EXPECT_TRUE(eventually([&] {
    other_job.pump();
    return !other_job.is_open();
  }));
  ShellJob second(rank(1, 2));
  expect_ending(first, 0, "gloo on 2 ranks");
  EXPECT_EQ(second.wait(), 0);
  EXPECT_THAT(second.output(), IsEmpty());
}

TEST_F(Rendezvous, AWorldOfAnotherSizeIsAnError) {
  ShellJob first(rank(0, 2));
  ShellJob second(rank(1, 3));
  expect_ending(first, 2, "was promised a world of 3 ranks, but rank 0 one of 2");
  EXPECT_NE(second.wait(), 0);
}

TEST_F(Rendezvous, BothSidesNameAnotherToken) {
  ShellJob first(rank(0, 2, "--timeout 5"));
  expect_run("TUTTI_TOKEN=another " + rank(1, 2), 2, "turned this rank away: it has another token");
  expect_ending(first, 1, "1 caller(s) had another token");
}

TEST_F(Rendezvous, RanksThatNeverComeAreNamed) {
  expect_run(rank(0, 3, "--timeout 1"), 1, "ranks 1 and 2 of the 3 that the launcher promised never joined");
  expect_run(rank(0, 2, "--timeout 1 --rendezvous localhost:" + std::to_string(coordinator.port)), 1,
             "which other hosts cannot reach");
}

}  // namespace
}  // namespace tutti
