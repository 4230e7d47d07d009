#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "ranks.hpp"
#include "reduce/shared_memory.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

pid_t fork_rank(const std::function<void()>& body) {
  const pid_t child = ::fork();
  if (child != 0) return child;
  try {
    body();
  } catch (...) {
    ::_exit(2);
  }
  ::_exit(::testing::Test::HasFailure() ? 1 : 0);
}

int status_of(pid_t child) {
  int status = -1;
  ::waitpid(child, &status, 0);
  return status;
}

bool has_reducer_memory() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:tutti-") != std::string::npos) return line.ends_with("(deleted)");
  }
  return false;
}

TEST(ReducerProcesses, ShareMemoryAndSendNextToNothing) {
  SocketMesh mesh(3);
  const auto body = [&](int rank) {
    Reducer reducer(mesh.network(rank), {.timeout_seconds = 30});
    Gradients own(rank, {7, 500'003});
    reducer.run(ReducePlan(own.specs, {.wire = DType::bf16, .average = true}), own.data);
    own.expect_reduced(3, DType::bf16, true);
    EXPECT_LT(mesh.sent_bytes(), 1000);
  };
  const std::array children{fork_rank([&] { body(0); }), fork_rank([&] { body(1); })};
  body(2);
  for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);
}

TEST(ReducerProcesses, APeersDeathIsAnErrorLongBeforeTheTimeoutAndLeavesNoMemory) {
  SocketMesh mesh(2);
  const pid_t child = fork_rank([&] {
    Reducer reducer(mesh.network(0));
    Gradients own(0, {10, 10});
    reducer.run(ReducePlan(own.specs, {}), own.data);
    ::raise(SIGKILL);
  });
  {
    Reducer reducer(mesh.network(1), {.timeout_seconds = 200});
    Gradients own(1, {10, 10});
    const ReducePlan plan(own.specs, {});
    reducer.run(plan, own.data);
    EXPECT_TRUE(has_reducer_memory());
    EXPECT_EQ(message_of<TransportError>([&] { reducer.run(plan, own.data); }), "rank 0 has died");
  }
  EXPECT_FALSE(has_reducer_memory());
  EXPECT_TRUE(WIFSIGNALED(status_of(child)));
}

TEST(ReducerProcesses, MemoryIsPrivateAndHasNoName) {
  const MemoryOffer offer;
  struct stat file{};
  ASSERT_EQ(::fstat(static_cast<int>(offer.address().descriptor), &file), 0);
  EXPECT_EQ(file.st_mode & 0777U, 0600U);
  EXPECT_EQ(file.st_nlink, 0U);
  MemoryOffer::Address other = offer.address();
  ++other.token;
  EXPECT_THROW(map_offer(other, 4096), UnavailableError);
}

}  // namespace
}  // namespace tutti
