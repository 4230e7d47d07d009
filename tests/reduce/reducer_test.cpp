#include <future>
#include <latch>

#include "measure/reduce_over_transport.hpp"
#include "ranks.hpp"
#include "support/errors.hpp"
#include "support/threads.hpp"

namespace tutti {
namespace {

using ::testing::HasSubstr;

TEST(Reducer, GivesTheSameBitsWhereverRanksArePlaced) {
  for (const std::string_view nodes : {"a", "aa", "aaa", "aaaaaaaaaaa", "ab", "abc", "aabb", "ababa", "abbcb"}) {
    on_reducers(nodes, [&](Reducer& reducer, int rank) {
      for (const DType wire : {DType::fp32, DType::bf16, DType::fp16}) {
        const bool average = wire != DType::fp32;
        Gradients own(rank, {1, 0, 17, 600'011, 5, 3001});
        const ReducePlan plan(own.specs, {.wire = wire, .bucket_bytes = average ? 0 : 100, .average = average});
        EXPECT_FALSE(reducer.run(plan, own.data).overflowed);
        own.expect_reduced(static_cast<int>(nodes.size()), wire, average);
      }
      reducer.run(ReducePlan({}, {}), {});
    });
  }
}

TEST(Reducer, SendsEachShardOnceEachWayOverManyChunks) {
  constexpr Count elements = 5'000'011;
  const Count sent = on_reducers("aabb", [&](Reducer& reducer, int rank) {
    Gradients own(rank, {elements});
    reducer.run(ReducePlan(own.specs, {.wire = DType::bf16}), own.data);
    own.expect_reduced(4, DType::bf16);
  });
  // Four ranks each send half of their values, and each of two nodes gets half of the result.
  EXPECT_NEAR(sent, 3 * elements * 2, 10'000);
}

TEST(Reducer, PresumSendsOneSumForEachNode) {
  constexpr Count elements = 100'000;
  const Count sent = on_reducers("aaabb", [&](Reducer& reducer, int rank) {
    std::vector<float> values(elements);
    for (Count i = 0; i < elements; ++i) values[i] = static_cast<float>(i + rank);
    reducer.run(ReducePlan({{"w", DType::fp32, {elements}}}, {.average = true, .presum = true}), {{{values.data()}}});
    for (Count i = 0; i < elements; ++i) ASSERT_EQ(values[i], i + 2);
  });
  EXPECT_NEAR(sent, 2 * elements * 4, 10'000);
}

TEST(Reducer, WarnsOnceWhereANodeSendsOverTwiceARingsBytes) {
  const auto expect_warnings = [](std::string_view nodes, const auto& matcher) {
    on_reducers(nodes, [&](Reducer& reducer, int rank) {
      const Gradients own(rank, {10});
      const ReducePlan plan(own.specs, {});
      for (const ReducePlan& quiet :
           {ReducePlan(own.specs, {.presum = true}), ReducePlan::broadcast(own.specs), ReducePlan({}, {})})
        EXPECT_THAT(reducer.warnings(quiet), testing::IsEmpty());
      EXPECT_THAT(reducer.warnings(plan), matcher) << nodes;
      EXPECT_THAT(reducer.warnings(plan), testing::IsEmpty());
    });
  };
  // The last sends exactly twice a ring's bytes.
  for (const std::string_view nodes : {"aaaaaaaa", "abcdefgh", "aabb", "aaaabbbbccccdddd"})
    expect_warnings(nodes, testing::IsEmpty());
  expect_warnings("baaaaac", testing::ElementsAre(HasSubstr("2.3 times")));

  constexpr Count elements = 100'000;
  const std::string_view two_of_eight = "aaaaaaaabbbbbbbb";
  expect_warnings(two_of_eight, testing::ElementsAre(HasSubstr("2.4 times")));
  const Count sent = on_reducers(two_of_eight, [&](Reducer& reducer, int rank) {
    const Gradients own(rank, {elements});
    reducer.run(ReducePlan(own.specs, {}), own.data);
  });
  EXPECT_NEAR(static_cast<double>(sent) / 2 / (elements * 4 * 2.0 * 15 / 16), 2.4, 0.05);
}

TEST(Reducer, TakesMissingStridedAndSixteenBitTensors) {
  on_reducers("aab", [](Reducer& reducer, int rank) {
    constexpr Count rows = 70;
    constexpr Count columns = 90;
    // Rank 1 stores the matrix transposed, with a gap after each element.
    const auto place = [&](Count i) { return rank == 1 ? 2 * (i % columns * rows + i / columns) : i; };
    std::vector<float> matrix(2 * rows * columns, -1);
    for (Count i = 0; i < rows * columns; ++i) matrix[place(i)] = static_cast<float>(i + rank);
    std::uint16_t half = Bf16::narrow(1.5);
    const ReducePlan plan({{"matrix", DType::fp32, {rows, columns}}, {"half", DType::bf16, {}}}, {.wire = DType::fp32});
    const TensorData layout{matrix.data(), rank == 1 ? std::vector<Count>{2, 2 * rows} : std::vector<Count>{}};
    reducer.run(plan, std::array{layout, TensorData{rank == 0 ? nullptr : &half}});
    for (Count i = 0; i < rows * columns; ++i) ASSERT_EQ(matrix[place(i)], 3 * i + 3);
    EXPECT_EQ(std::ranges::count(matrix, -1), rows * columns);
    EXPECT_EQ(Bf16::widen(half), rank == 0 ? 1.5 : 3);
  });
}

TEST(Reducer, ReportsFp16OverflowOnEveryRank) {
  on_reducers("aab", [](Reducer& reducer, int rank) {
    const auto overflowed = [&](float value, bool average) {
      Gradients own(rank, {300, 300, 300});
      own.values[1][299] = value;
      return reducer.run(ReducePlan(own.specs, {.wire = DType::fp16, .average = average}), own.data).overflowed;
    };
    EXPECT_EQ(overflowed(rank == 2 ? 1e5F : 0, true), 1);
    EXPECT_EQ(overflowed(30'000, false), 1);
    EXPECT_EQ(overflowed(30'000, true), std::nullopt);
    EXPECT_EQ(overflowed(INFINITY, false), std::nullopt);
  });
}

TEST(Reducer, BroadcastsAnyTypeFromAnyRoot) {
  on_reducers("ababa", [](Reducer& reducer, int rank) {
    for (const int root : {0, 3, 4}) {
      Gradients own(rank, {3, 100'001});
      std::int64_t steps = rank;
      own.specs.push_back({"steps", DType::int64, {}});
      own.data.push_back({&steps});
      reducer.run(ReducePlan::broadcast(own.specs, root), own.data);
      EXPECT_TRUE(own.values == Gradients(root, {3, 100'001}).values);
      EXPECT_EQ(steps, root);
    }
    EXPECT_REFUSED(reducer.run(ReducePlan::broadcast({}, 5), {}), "only 5 ranks");
  });
}

TEST(Reducer, TellsTheOthersOfABadRootWithoutWaitingForEarlierRuns) {
  on_reducers("aab", [](Reducer& reducer, int rank) {
    Gradients first(rank, {4});
    Gradients last(rank, {4});
    const ReducePlan plan(first.specs, {});
    Reduction earlier = reducer.start(plan);
    if (rank == 1) {
      EXPECT_REFUSED(reducer.start(ReducePlan::broadcast({}, 3)), "only 3 ranks");
    }
    earlier.ready(0, first.data[0]);
    if (rank != 1) {
      EXPECT_THAT(message_of<TransportError>([&] { reducer.start(ReducePlan::broadcast({}, 0)).wait(); }),
                  HasSubstr("only 3 ranks"));
    }
    earlier.wait();
    reducer.run(plan, last.data);
    first.expect_reduced(3);
    last.expect_reduced(3);
  });
}

TEST(Reducer, NamesTheTensorOnWhichRanksDifferAndGoesOn) {
  on_reducers("aab", [](Reducer& reducer, int rank) {
    const auto error_of = [&](const std::vector<Count>& sizes, const ReduceOptions& options) {
      Gradients own(rank, sizes);
      return message_of<TransportError>([&] { reducer.run(ReducePlan(own.specs, options), own.data); });
    };
    EXPECT_THAT(error_of({4, rank == 2 ? 6 : 5}, {}),
                HasSubstr("rank 2 has t1 as fp32[6] where rank 0 has t1 as fp32[5]"));
    EXPECT_THAT(error_of(std::vector<Count>(rank == 0 ? 1 : 2, 4), {}),
                HasSubstr("rank 1 has t1 as fp32[4] where rank 0 has no more"));
    EXPECT_THAT(error_of({4}, {.wire = rank == 1 ? DType::bf16 : DType::fp32}),
                HasSubstr("t0 in bucket 0, sent as bf16"));
    EXPECT_THAT(error_of({4}, {.average = rank == 1}), HasSubstr("an average where rank 0 has a sum"));

    Gradients own(rank, {4, 4});
    const ReducePlan plan(own.specs, {});
    const std::array twice{own.data[0], own.data[rank == 1 ? 0 : 1]};
    EXPECT_THAT(message_of<Error>([&] { reducer.run(plan, twice); }), HasSubstr("t0 and t1 share memory"));
    const std::array expanded{own.data[0], TensorData{own.data[1].data, {rank == 2 ? 0 : 1}}};
    EXPECT_THAT(message_of<Error>([&] { reducer.run(plan, expanded); }), HasSubstr("t1 may have elements that share"));
    Gradients whole(rank, {6});
    const ReducePlan views({{"turned", DType::fp32, {2, 3}}, {"tail", DType::fp32, {2}}}, {});
    const std::array overlapping{TensorData{whole.data[0].data, {1, 2}},
                                 TensorData{static_cast<float*>(whole.data[0].data) + 4}};
    EXPECT_THAT(message_of<Error>([&] { reducer.run(views, overlapping); }), HasSubstr("turned and tail share memory"));

    Reduction reduction = reducer.start(plan);
    reduction.ready(0, own.data[0]);
    EXPECT_THAT(message_of<Error>([&] { reduction.ready(1, own.data[0]); }), HasSubstr("t0 and t1 share memory"));
    reduction.ready(1, own.data[1]);
    reduction.wait();
    own.expect_reduced(3);
  });
}

TEST(Reducer, RunsBucketsInOrderHoweverTensorsBecomeReady) {
  on_reducers("aab", [](Reducer& reducer, int rank) {
    const std::vector<Count> sizes{100, 50'000, 0, 7, 900, 64};
    const ReducePlan plan(Gradients(rank, sizes).specs, {.bucket_bytes = 4000});
    std::minstd_rand random(rank + 1);
    for (int step = 0; step < 10; ++step) {
      Gradients first(rank, sizes);
      Gradients second(rank, sizes);
      Gradients third(rank, sizes);
      std::promise<void> ended;
      Reduction earlier = reducer.start(plan);
      Reduction later = reducer.start(plan, [&] { ended.set_value(); });
      std::array<std::size_t, 6> order{0, 1, 2, 3, 4, 5};
      std::ranges::shuffle(order, random);
      const std::jthread backward([&] {
        for (const std::size_t index : order) later.ready(index, second.data[index]);
        for (const std::size_t index : order) earlier.ready(index, first.data[index]);
      });
      reducer.run(plan, third.data);
      ended.get_future().wait();
      earlier.wait();
      later.wait();
      for (const Gradients* each : {&first, &second, &third}) each->expect_reduced(3);
    }
  });
}

// Rank 1 hands over nothing more, so rank 0 can only fail; by then it must have run the first bucket.
TEST(Reducer, StartsABucketBeforeTheOthersAreReadyAndNamesOneThatNeverIs) {
  on_reducers("aa", [](Reducer& reducer, int rank) {
    Gradients own(rank, {10, 10});
    const ReducePlan plan(own.specs, {.bucket_bytes = 1});
    Reduction reduction = reducer.start(plan);
    reduction.ready(0, own.data[0]);
    EXPECT_REFUSED(reduction.ready(0, own.data[0]), "twice");
    if (rank == 0) reduction.ready(1, own.data[1]);
    EXPECT_THAT(message_of<Error>([&] { reduction.wait(); }), HasSubstr("t1 was never handed"));
    EXPECT_EQ(own.values[0], reduced(2, 0, 10, DType::fp32, false));
    EXPECT_THAT(message_of<TransportError>([&] { reducer.run(plan, own.data); }), HasSubstr("failed earlier"));
  });
}

TEST(Reducer, GivesUpOnARankThatIsLate) {
  SocketMesh mesh(2);
  std::latch given_up(1);
  const std::jthread late([&] {
    const Reducer reducer(mesh.network(1));
    given_up.wait();
  });
  Reducer reducer(mesh.network(0), {.timeout_seconds = 0.3});
  EXPECT_THAT(message_of<TimeoutError>([&] { reducer.run(ReducePlan({}, {}), {}); }), HasSubstr("rank 1 did not"));
  given_up.count_down();
}

TEST(Reducer, WorksOverATransport) {
  run_on_threads({.ranks = 3}, [](Transport& transport) {
    Reducer reducer(network_over(transport.world()), {.node = std::to_string(transport.rank())});
    Gradients own(transport.rank(), {5, 70'001});
    reducer.run(ReducePlan(own.specs, {.wire = DType::bf16}), own.data);
    own.expect_reduced(3, DType::bf16);
  });
}

}  // namespace
}  // namespace tutti
