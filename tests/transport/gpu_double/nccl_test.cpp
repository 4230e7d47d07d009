#include <gmock/gmock.h>

#include "device/entry_points.hpp"
#include "transport/conformance.hpp"
#include "transport/gpu_double/gpu_double.hpp"
#include "transport/thread_backends.hpp"
#include "tutti/base/error.hpp"

namespace tutti {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

// Gives the run's error, if any.
std::string run_on_the_double(int ranks, int gpus, const std::function<void(Transport&)>& body,
                              double timeout_seconds = 30) {
  gpu_double::reset(gpus);
  const auto open = [](int rank, Store& store) {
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
    EXPECT_THAT(gpu_double::complaints(), IsEmpty());
  }
}

TEST(NcclDouble, AnAsynchronousErrorAbortsEveryRank) {
  const std::string error = run_on_the_double(3, 3, [](Transport& transport) {
    transport.control().barrier();
    if (transport.rank() == 2) gpu_double::break_network(2);
    transport.world().post({.op = Collective::barrier})->wait_on_host();
  });
  EXPECT_THAT(error, testing::AllOf(HasSubstr("rank 2"), HasSubstr("remote error")));
  EXPECT_THAT(gpu_double::complaints(), IsEmpty());
}

TEST(NcclDouble, ACopyBehindAHungCallHasADeadline) {
  const auto body = [](Transport& transport) {
    const Buffer buffer = transport.device().allocate(1, "a test");
    if (transport.rank() == 0) transport.world().run({.op = Collective::barrier});
    char byte = 0;
    transport.device().download(&byte, buffer.data(), 1);
  };
  EXPECT_THAT(run_on_the_double(2, 2, body, 0.5), HasSubstr("rank 1 (on localhost) hung"));
  EXPECT_THAT(gpu_double::complaints(), IsEmpty());
}

TEST(NcclDouble, EachRankNeedsAGpu) {
  const auto nothing = [](Transport&) {};
  EXPECT_THAT(run_on_the_double(1, 0, nothing), HasSubstr("no GPU can be used here"));
  EXPECT_THAT(run_on_the_double(2, 1, nothing), HasSubstr("each rank needs a GPU of its own"));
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
  EXPECT_THAT(gpu_double::complaints(), Contains(HasSubstr("live memory of its GPU")));
  run_on_the_double(1, 1, [](Transport& transport) { transport.capture([&] { transport.device().synchronize(); }); });
  EXPECT_THAT(gpu_double::complaints(), Contains(HasSubstr("a stream that is capturing")));
}

}  // namespace
}  // namespace tutti
