#include "numeric/arithmetic.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <type_traits>

#include "numeric/element.hpp"
#include "numeric/float_kernels.hpp"

namespace tutti {
namespace {

constexpr std::array<std::string_view, 5> reduce_op_names{"sum", "prod", "min", "max", "avg"};

// The formats of element.hpp, extended to the types that the language has.
template <typename Type>
struct Native {
  using Stored = Type;
  static Type narrow(Type value) { return value; }
  static Type widen(Type value) { return value; }
};

template <typename Format>
using Wide = decltype(Format::widen({}));

// Booleans are handled as bytes.
template <typename Action>
void with_format(DType type, const Action& action) {
  switch (type) {
    case DType::fp64:
      return action(Native<double>());
    case DType::fp32:
      return action(Fp32());
    case DType::bf16:
      return action(Bf16());
    case DType::fp16:
      return action(Fp16());
    case DType::fp8:
      return action(Fp8());
    case DType::int64:
      return action(Native<std::int64_t>());
    case DType::int32:
      return action(Native<std::int32_t>());
    case DType::int16:
      return action(Native<std::int16_t>());
    case DType::int8:
      return action(Native<std::int8_t>());
    case DType::uint64:
      return action(Native<std::uint64_t>());
    case DType::uint32:
      return action(Native<std::uint32_t>());
    case DType::uint8:
    case DType::boolean:
      return action(Native<std::uint8_t>());
  }
}

bool holds_integers(DType type) { return type != DType::fp64 && type != DType::fp8 && !is_gradient_type(type); }

// Rounding to odd leaves a trace of what was dropped, so that narrowing further rounds as if only once.
float rounded_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  return float_of((bits_of(nearest) - (std::abs(nearest) > std::abs(value) ? 1 : 0)) | 1);
}

template <typename Format, typename Middle>
typename Format::Stored stored_as(Middle value) {
  using Stored = typename Format::Stored;
  if constexpr (std::is_integral_v<Middle> || std::is_floating_point_v<Stored>) {
    return static_cast<Stored>(value);
  } else if constexpr (std::is_integral_v<Wide<Format>>) {
    using Limits = std::numeric_limits<Stored>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<double>(Limits::max())) return Limits::max();
    return value <= static_cast<double>(Limits::min()) ? Limits::min() : static_cast<Stored>(value);
  } else {
    return Format::narrow(rounded_to_odd(value));
  }
}

// Going through one wide type takes a loop per type, not one per pair of types.
template <typename Middle>
void convert_through(const void* source, DType from, void* target, DType to, Count elements) {
  constexpr Count block = 512;
  std::array<Middle, block> middle;
  for (Count start = 0; start < elements; start += block) {
    const Count size = std::min(block, elements - start);
    with_format(from, [&]<typename Format>(Format) {
      const auto* in = static_cast<const typename Format::Stored*>(source) + start;
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number.
      for (Count i = 0; i < size; ++i) middle[i] = static_cast<Middle>(Format::widen(in[i]));
    });
    if (to == DType::boolean) {
      for (Count i = 0; i < size; ++i) middle[i] = middle[i] != 0 ? 1 : 0;
    }
    with_format(to, [&]<typename Format>(Format) {
      auto* out = static_cast<typename Format::Stored*>(target) + start;
      for (Count i = 0; i < size; ++i) out[i] = stored_as<Format>(middle[i]);
    });
  }
}

template <typename Format>
void combine_as(const void* left, const void* right, void* target, Count elements, ReduceOp op) {
  using Stored = typename Format::Stored;
  using Number = Wide<Format>;
  using Wrapping = std::conditional_t<std::is_integral_v<Number>, std::uint64_t, Number>;
  const auto apply = [=](const auto& operation) {
    const auto* first = static_cast<const Stored*>(left);
    const auto* second = static_cast<const Stored*>(right);
    auto* out = static_cast<Stored*>(target);
    for (Count i = 0, end = elements; i < end; ++i)
      out[i] = Format::narrow(static_cast<Number>(operation(Format::widen(first[i]), Format::widen(second[i]))));
  };
  if (op == ReduceOp::min) return apply([](Number a, Number b) { return a < b || std::isnan(a) ? a : b; });
  if (op == ReduceOp::max) return apply([](Number a, Number b) { return a > b || std::isnan(a) ? a : b; });
  if (op == ReduceOp::prod) return apply([](Wrapping a, Wrapping b) { return a * b; });
  apply([](Wrapping a, Wrapping b) { return a + b; });
}

}  // namespace

std::string_view name_of(ReduceOp op) { return reduce_op_names[static_cast<std::size_t>(op)]; }

std::optional<ReduceOp> find_reduce_op(std::string_view name) {
  for (std::size_t index = 0; index < reduce_op_names.size(); ++index) {
    if (reduce_op_names[index] == name) return static_cast<ReduceOp>(index);
  }
  return std::nullopt;
}

void convert(const void* source, DType from, void* target, DType to, Count elements) {
  if (elements == 0) return;
  if (from == to) {
    std::memcpy(target, source, elements * bytes_of(to));
  } else if (is_gradient_type(from) && is_gradient_type(to)) {
    cast_floats(source, from, target, to, elements);
  } else if (holds_integers(from) && holds_integers(to)) {
    convert_through<std::int64_t>(source, from, target, to, elements);
  } else {
    convert_through<double>(source, from, target, to, elements);
  }
}

void combine(const void* left, const void* right, void* target, DType type, Count elements, ReduceOp op) {
  const bool adds = op == ReduceOp::sum || op == ReduceOp::avg;
  if (adds && is_gradient_type(type)) {
    sum_floats(std::array{left, right}, target, type, elements);
    return;
  }
  if (adds && type == DType::boolean) op = ReduceOp::max;
  with_format(type, [&]<typename Format>(Format) { combine_as<Format>(left, right, target, elements, op); });
}

void divide(void* data, DType type, Count elements, Count divisor) {
  if (type == DType::boolean) return;
  if (is_gradient_type(type)) {
    sum_floats(std::array<const void*, 1>{data}, data, type, elements, static_cast<float>(divisor));
    return;
  }
  with_format(type, [&]<typename Format>(Format) {
    using Number = Wide<Format>;
    using Divisor = std::common_type_t<Number, Count>;
    auto* values = static_cast<typename Format::Stored*>(data);
    for (Count i = 0; i < elements; ++i)
      values[i] = Format::narrow(static_cast<Number>(Format::widen(values[i]) / static_cast<Divisor>(divisor)));
  });
}

}  // namespace tutti
