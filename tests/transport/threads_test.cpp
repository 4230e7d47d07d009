#include "support/threads.hpp"

#include <gmock/gmock.h>

#include "transport/conformance.hpp"
#include "tutti/base/error.hpp"

namespace tutti {
namespace {

using testing::HasSubstr;

std::string error_on_threads(const ThreadWorld& world, const std::function<void(Transport&)>& body) {
  try {
    run_on_threads(world, body);
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

TEST(Threads, Conform) {
  for (const int ranks : {1, 2, 3, 5})
    EXPECT_EQ(error_on_threads({.ranks = ranks}, check_conformance), "") << ranks << " ranks";
}

TEST(Threads, TheConformanceSuiteNoticesCorruptAndMisroutedData) {
  const auto corrupt = [](int rank, const Call& call) {
    if (rank == 1 && call.op == Collective::all_gather && call.elems > 0) static_cast<char*>(call.out)[2] ^= 1;
  };
  EXPECT_THAT(error_on_threads({.after = corrupt}, check_conformance), HasSubstr("all_gather"));
  const auto misroute = [](int, Call& call) {
    if (call.op == Collective::broadcast) call.peer = 0;
  };
  EXPECT_THAT(error_on_threads({.before = misroute}, check_conformance), HasSubstr("broadcast"));
}

TEST(Threads, AStallIsLaidAtTheEndOfTheChainOfWaits) {
  const auto body = [](Transport& transport) {
    if (transport.rank() < 2) transport.world().run({.op = Collective::recv, .peer = transport.rank() + 1});
  };
  EXPECT_THAT(
      error_on_threads({.ranks = 3, .timeout_seconds = 0.5, .hosts = {"a", "b", "c"}}, body),
      HasSubstr(
          "rank 2 (on c) hung, or worked for longer than the timeout of 0.5 s: rank 1 waited in recv from rank 2"));
}

TEST(Threads, ADeadlockNamesItsCircle) {
  const auto body = [](Transport& transport) {
    transport.world().run({.op = Collective::send, .peer = 1 - transport.rank()});
  };
  EXPECT_THAT(error_on_threads({.timeout_seconds = 0.5}, body),
              testing::AllOf(HasSubstr("waited for each other"), HasSubstr("rank 1 waits in send to rank 0")));
}

TEST(Threads, TheRankThatDisagreesIsNamedEvenIfNothingHangs) {
  const auto body = [](Transport& transport) {
    float value = 1;
    transport.world().run({.op = Collective::all_reduce,
                           .dtype = DType::fp32,
                           .reduction = transport.rank() == 0 ? ReduceOp::max : ReduceOp::sum,
                           .in = &value,
                           .out = &value,
                           .elems = 1});
  };
  EXPECT_THAT(error_on_threads({.ranks = 3}, body),
              HasSubstr("rank 0 (on localhost) made all_reduce (max) of 1 fp32, but ranks 1 and 2"));
  const auto agree = [](Transport& transport) {
    transport.control().agree("the sizes", transport.rank() == 1 ? "8" : "4");
  };
  EXPECT_THAT(error_on_threads({.ranks = 3}, agree), HasSubstr("disagree on the sizes: rank 1 against the rest"));
}

TEST(Threads, AnErrorWithCallsInFlightComesThroughAsItself) {
  const auto body = [](Transport& transport) {
    std::vector<char> data(100);
    const Request request = transport.world().post(
        {.op = Collective::recv, .peer = 1 - transport.rank(), .out = data.data(), .elems = 100});
    if (transport.rank() == 1) throw InputError("bad");
    request->wait();
  };
  EXPECT_THROW(run_on_threads({}, body), InputError);
}

TEST(Threads, CallsThatBreakTheRulesAreRefused) {
  const auto error_of = [](const Call& call) {
    return error_on_threads({.ranks = 1}, [&](Transport& transport) { transport.world().run(call); });
  };
  const Count counts[] = {1, 2};
  EXPECT_THAT(error_of({.op = Collective::broadcast, .peer = 1}), HasSubstr("position 1 is not in a group of 1"));
  EXPECT_THAT(error_of({.op = Collective::all_reduce, .elems = 1}), HasSubstr("no input"));
  EXPECT_THAT(error_of({.op = Collective::all_gather, .out_counts = counts}), HasSubstr("a count for each member"));
  EXPECT_THAT(error_of({.op = Collective::send}), HasSubstr("its own peer only in a batch"));
  EXPECT_THAT(error_on_threads({}, [](Transport& transport) { transport.make_group({0, 1, 1}, "tp"); }),
              HasSubstr("distinct ranks"));
}

}  // namespace
}  // namespace tutti
