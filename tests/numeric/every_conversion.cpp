// Narrows all 2^32 fp32 values: one at a time against the formats' definitions, and on each instruction set against
// that.

#include <fmt/core.h>

#include <vector>

#include "nearest.hpp"
#include "numeric/element.hpp"
#include "numeric/float_kernels.hpp"

namespace tutti {
namespace {

// A block shares its sign and exponent, and so the spacing of its neighbours.
constexpr std::uint32_t block = 1U << 23;

template <typename Format>
Count wrong_in_block(const std::vector<float>& values, DType type, const FormatDefinition& definition) {
  static std::vector<typename Format::Stored> expected(block);
  static std::vector<typename Format::Stored> found(block);
  const double step = std::isfinite(values[1]) ? definition.spacing(values[1]) : 1;
  Count wrong = 0;
  bool any_overflow = false;
  for (std::uint32_t i = 0; i < block; ++i) {
    expected[i] = Format::narrow(values[i]);
    const double nearest = definition.nearest(values[i], step);
    const bool overflow = std::isfinite(values[i]) && !std::isfinite(nearest);
    wrong += same_number(Format::widen(expected[i]), nearest) && overflows<Format>(values[i]) == overflow ? 0 : 1;
    any_overflow |= overflow;
  }
  if (!is_gradient_type(type)) return wrong;
  for (const std::string_view set : vector_instruction_sets()) {
    use_vector_instruction_set(set);
    wrong += cast_floats(values.data(), DType::fp32, found.data(), type, block) == any_overflow ? 0 : 1;
    wrong += found == expected ? 0 : 1;
  }
  return wrong;
}

}  // namespace
}  // namespace tutti

int main() {
  using namespace tutti;
  std::vector<float> values(block);
  Count wrong = 0;
  for (std::uint64_t first = 0; first < std::uint64_t{1} << 32; first += block) {
    for (std::uint32_t i = 0; i < block; ++i) values[i] = float_of(first + i);
    wrong += wrong_in_block<Bf16>(values, DType::bf16, bf16_definition);
    wrong += wrong_in_block<Fp16>(values, DType::fp16, fp16_definition);
    wrong += wrong_in_block<Fp8>(values, DType::fp8, fp8_definition);
  }
  for (const std::string_view set : vector_instruction_sets()) fmt::print("{} ", set);
  fmt::print("on all 2^32 inputs: {} wrong\n", wrong);
  return wrong == 0 ? 0 : 1;
}
