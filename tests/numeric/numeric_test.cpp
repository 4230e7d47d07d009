#include <array>
#include <random>
#include <vector>

#include "nearest.hpp"
#include "numeric/arithmetic.hpp"
#include "numeric/element.hpp"
#include "numeric/float_kernels.hpp"
#include "numeric/quantise.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

using ::testing::ElementsAre;

constexpr float infinity = std::numeric_limits<float>::infinity();

// Every sign and exponent, on and beside each place where rounding can tip.
std::vector<float> edge_values() {
  std::vector<float> values;
  for (std::uint32_t top = 0; top < 512; ++top) {
    for (std::uint32_t bit = 12; bit <= 23; ++bit) {
      for (const std::uint32_t mantissa : {1U << bit, 3U << bit, ~0U << bit}) {
        for (const std::uint32_t beside : {mantissa - 1, mantissa, mantissa + 1})
          values.push_back(float_of(top << 23 | (beside & 0x7f'ffff)));
      }
    }
  }
  values.push_back(1);  // Leaves a tail after the last whole vector.
  return values;
}

template <typename Format>
void expect_nearest_even(const FormatDefinition& definition) {
  for (const float value : edge_values()) {
    const double nearest = definition.nearest(value);
    ASSERT_TRUE(same_number(Format::widen(Format::narrow(value)), nearest)) << std::hexfloat << value;
    ASSERT_EQ(overflows<Format>(value), std::isfinite(value) && !std::isfinite(nearest)) << std::hexfloat << value;
  }
}

TEST(Element, RoundsToNearestEven) {
  expect_nearest_even<Bf16>(bf16_definition);
  expect_nearest_even<Fp16>(fp16_definition);
  expect_nearest_even<Fp8>(fp8_definition);
}

TEST(Element, HasTheStandardEncodings) {
  EXPECT_EQ(Bf16::narrow(-1.5F), 0xbfc0);
  EXPECT_EQ(Fp16::narrow(-1.5F), 0xbe00);
  EXPECT_EQ(Fp16::narrow(0x1p-24F), 1);
  EXPECT_EQ(Fp8::narrow(448), 0x7e);
  EXPECT_EQ(Fp8::narrow(0x1p-9F), 1);
}

template <typename Format>
void expect_element_bits(DType type) {
  const std::vector<float> values = edge_values();
  std::vector<std::uint16_t> narrow(values.size());
  EXPECT_TRUE(cast_floats(values.data(), DType::fp32, narrow.data(), type, std::ssize(values)));
  for (std::size_t i = 0; i < values.size(); ++i) ASSERT_EQ(narrow[i], Format::narrow(values[i])) << values[i];

  narrow.resize(65536);
  for (std::size_t i = 0; i < narrow.size(); ++i) narrow[i] = i;
  std::vector<float> wide(narrow.size());
  EXPECT_FALSE(cast_floats(narrow.data(), type, wide.data(), DType::fp32, std::ssize(wide)));
  for (std::size_t i = 0; i < wide.size(); ++i) ASSERT_EQ(bits_of(wide[i]), bits_of(Format::widen(narrow[i]))) << i;
}

void expect_overflow_only_of_finite_values() {
  std::vector<float> values(35, 65519);
  std::vector<std::uint16_t> narrow(values.size());
  values[2] = infinity;
  values[3] = std::nanf("");
  EXPECT_FALSE(cast_floats(values.data(), DType::fp32, narrow.data(), DType::fp16, 35));
  for (const int place : {0, 17, 34}) {
    std::vector<float> large = values;
    large[place] = -65520;
    EXPECT_TRUE(cast_floats(large.data(), DType::fp32, narrow.data(), DType::fp16, 35)) << place;
  }
}

// In bf16, 256 + 1 is 256.
void expect_sums_in_fp32() {
  const std::vector<std::uint16_t> large(37, Bf16::narrow(256));
  const std::vector<std::uint16_t> one(37, Bf16::narrow(1));
  const std::array<const void*, 3> rows{large.data(), one.data(), one.data()};
  std::vector<std::uint16_t> sum(37);
  for (const float divisor : {1.0F, 2.0F, 3.0F}) {
    EXPECT_FALSE(sum_floats(rows, sum.data(), DType::bf16, 37, divisor));
    EXPECT_EQ(sum, std::vector(37, Bf16::narrow(258 / divisor)));
  }
}

TEST(FloatKernels, EveryInstructionSetGivesTheSameBits) {
  for (const std::string_view set : vector_instruction_sets()) {
    SCOPED_TRACE(set);
    use_vector_instruction_set(set);
    expect_element_bits<Bf16>(DType::bf16);
    expect_element_bits<Fp16>(DType::fp16);
    expect_overflow_only_of_finite_values();
    expect_sums_in_fp32();
  }
  use_vector_instruction_set(vector_instruction_sets().front());
}

std::array<double, 3> combined(DType type, ReduceOp op) {
  const std::array<double, 3> left{0, 3, 6};
  const std::array<double, 3> right{2, 5, 2};
  std::array<double, 3> first{};
  std::array<double, 3> second{};
  convert(left.data(), DType::fp64, first.data(), type, 3);
  convert(right.data(), DType::fp64, second.data(), type, 3);
  combine(first.data(), second.data(), first.data(), type, 3, op);
  if (op == ReduceOp::avg) divide(first.data(), type, 3, 2);
  convert(first.data(), type, second.data(), DType::fp64, 3);
  return second;
}

TEST(Arithmetic, CombinesEveryType) {
  using Three = std::array<double, 3>;
  for (int number = 0; number < static_cast<int>(DType::boolean); ++number) {
    const auto type = static_cast<DType>(number);
    SCOPED_TRACE(name_of(type));
    EXPECT_EQ(combined(type, ReduceOp::sum), (Three{2, 8, 8}));
    EXPECT_EQ(combined(type, ReduceOp::prod), (Three{0, 15, 12}));
    EXPECT_EQ(combined(type, ReduceOp::min), (Three{0, 3, 2}));
    EXPECT_EQ(combined(type, ReduceOp::max), (Three{2, 5, 6}));
    EXPECT_EQ(combined(type, ReduceOp::avg), (Three{1, 4, 4}));
  }
  EXPECT_EQ(combined(DType::boolean, ReduceOp::sum), (Three{1, 1, 1}));
  EXPECT_EQ(combined(DType::boolean, ReduceOp::prod), (Three{0, 1, 1}));
}

TEST(Arithmetic, WrapsIntegersAndKeepsNan) {
  std::int32_t most = std::numeric_limits<std::int32_t>::max();
  combine(&most, &most, &most, DType::int32, 1, ReduceOp::sum);
  EXPECT_EQ(most, -2);
  const std::array<float, 2> left{std::nanf(""), 1};
  const std::array<float, 2> right{1, std::nanf("")};
  std::array<float, 2> least{};
  combine(left.data(), right.data(), least.data(), DType::fp32, 2, ReduceOp::min);
  EXPECT_TRUE(std::isnan(least[0]) && std::isnan(least[1]));
}

TEST(Arithmetic, ConvertsWithOneRoundingAndSaturates) {
  const double above_tie = 1 + 0x1p-8 + 0x1p-40;
  std::uint16_t narrow = 0;
  convert(&above_tie, DType::fp64, &narrow, DType::bf16, 1);
  EXPECT_EQ(Bf16::widen(narrow), 1 + 0x1p-7F);

  const std::array<float, 4> values{1e9F, -infinity, std::nanf(""), -2.9F};
  std::array<std::int16_t, 4> whole{};
  convert(values.data(), DType::fp32, whole.data(), DType::int16, 4);
  EXPECT_THAT(whole, ElementsAre(32767, -32768, 0, -2));

  const std::int64_t odd = (std::int64_t{1} << 60) + 1;
  std::uint64_t copy = 0;
  convert(&odd, DType::int64, &copy, DType::uint64, 1);
  EXPECT_EQ(copy, odd);
}

std::vector<float> restored(const std::vector<float>& values, Quantisation how) {
  std::vector<std::byte> packed(quantised_bytes(std::ssize(values), how));
  std::vector<float> back(values.size());
  quantise(values.data(), std::ssize(values), how, packed.data());
  restore(packed.data(), std::ssize(values), how, back.data());
  return back;
}

TEST(Quantise, IsOffByAtMostHalfAStep) {
  std::mt19937 random(1);
  for (const Count bits : {16, 8, 4, 2}) {
    for (const Count elements : {0, 1, 5, 63, 64, 1001}) {
      std::vector<float> values(elements);
      for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
      const std::vector<float> back = restored(values, {bits, 64});
      const double bound = bits == 16 ? 0x1p-12 : 1.0001 / ((1 << bits) - 1);
      for (Count i = 0; i < elements; ++i) ASSERT_NEAR(back[i], values[i], bound) << bits << " bits, element " << i;
    }
  }
}

TEST(Quantise, KeepsEqualValuesAndMarksABadBlock) {
  const std::vector<float> back = restored({3, 3, 1, infinity}, {4, 2});
  EXPECT_EQ(back[1], 3);
  EXPECT_TRUE(std::isnan(back[2]));
  EXPECT_EQ(quantised_bytes(300, {2, 256}), 8 + 64 + 8 + 11);
  EXPECT_REFUSED(quantised_bytes(1, {3}), "3 bits");
}

}  // namespace
}  // namespace tutti
