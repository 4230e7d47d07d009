#include "measure/call_data.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

namespace tutti {
namespace {

// Reduces every member's input in the type itself, rounding at each step, and gives the wrong elements.
Count wrong_after_reducing(DType dtype, ReduceOp op, int members, int left_out = -1) {
  constexpr Count elems = 300;
  const auto device = open_cpu();
  std::vector<int> ranks(members);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::vector<std::uint64_t> in(elems);
  std::vector<std::uint64_t> out(elems);
  std::vector<std::uint64_t> total;
  const Call call{Collective::all_reduce, dtype, op, false, 0, in.data(), out.data(), elems};
  for (int member = members; member-- > 0;) {
    prepare_data(*device, call, {ranks, member, 7});
    if (member == left_out) continue;
    if (total.empty()) {
      total = in;
    } else {
      combine(total.data(), in.data(), total.data(), dtype, elems, op);
    }
  }
  if (op == ReduceOp::avg) divide(total.data(), dtype, elems, members);
  std::ranges::copy(total, out.begin());
  return count_wrong(*device, call, {ranks, 0, 7});
}

TEST(CallData, ReductionsAreExactInEveryTypeAndGroupSize) {
  for (int type = 0; type <= static_cast<int>(DType::boolean); ++type) {
    for (const ReduceOp op : {ReduceOp::sum, ReduceOp::prod, ReduceOp::min, ReduceOp::max, ReduceOp::avg}) {
      const auto dtype = static_cast<DType>(type);
      SCOPED_TRACE(std::string(name_of(dtype)) + " " + std::string(name_of(op)));
      for (const int members : {1, 2, 7, 300}) EXPECT_EQ(wrong_after_reducing(dtype, op, members), 0) << members;
      EXPECT_GT(wrong_after_reducing(dtype, op, 3, 1), 0) << "a member was left out";
    }
  }
}

class SentData : public testing::Test {
 protected:
  static constexpr Count elems = 100'001;

  SentData() {
    prepare_data(*device, {.op = Collective::send, .dtype = DType::bf16, .peer = 1, .in = sent.data(), .elems = elems},
                 {ranks, 0, 5});
    prepare_data(*device, recv, {ranks, 1, 5});
  }

  std::unique_ptr<Device> device = open_cpu();
  std::vector<int> ranks{4, 5, 6};
  std::vector<std::uint16_t> sent = std::vector<std::uint16_t>(elems);
  std::vector<std::uint16_t> got = std::vector<std::uint16_t>(elems);
  Call recv{.op = Collective::recv, .dtype = DType::bf16, .out = got.data(), .elems = elems};
};

TEST_F(SentData, IsAllWrongUntilItArrives) {
  EXPECT_EQ(count_wrong(*device, recv, {ranks, 1, 5}), elems);
  std::ranges::copy(sent, got.begin());
  EXPECT_EQ(count_wrong(*device, recv, {ranks, 1, 5}), 0);
  got.back() ^= 1;
  EXPECT_EQ(count_wrong(*device, recv, {ranks, 1, 5}), 1);
}

TEST_F(SentData, IsWrongForAnotherCallReceiverGroupOrPlace) {
  constexpr Count nearly_all = elems - 20;
  std::ranges::copy(sent, got.begin());
  EXPECT_GT(count_wrong(*device, recv, {ranks, 1, 6}), nearly_all);
  EXPECT_GT(count_wrong(*device, recv, {ranks, 2, 5}), nearly_all);
  EXPECT_GT(count_wrong(*device, recv, {std::vector{1, 2, 3}, 1, 5}), nearly_all);
  std::ranges::rotate(got, got.begin() + 4);
  EXPECT_GT(count_wrong(*device, recv, {ranks, 1, 5}), nearly_all);
}

}  // namespace
}  // namespace tutti
