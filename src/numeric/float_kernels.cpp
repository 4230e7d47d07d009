#include "numeric/float_kernels.hpp"

#include <array>
#include <cmath>
#include <type_traits>

#include "base/fail.hpp"
#include "numeric/element.hpp"
#include "numeric/vector_kernels.hpp"

// Highway compiles this file once for each of these, and for its portable target.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_AVX3 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "numeric/float_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tutti::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using SignedWords = hn::RebindToSigned<Floats>;
using Shorts = hn::Rebind<std::uint16_t, Floats>;
using Halves = hn::Rebind<hwy::float16_t, Floats>;

// The processor's own prefetcher stops at the end of each page, and is slow to fetch lines from another core.
HWY_INLINE void prefetch_beyond(const void* address) {
  constexpr std::uintptr_t distance_bytes = 4096;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not be moved past its array.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(address) + distance_bytes), 0, 2);
}

HWY_INLINE auto load(Fp32, const float* from) { return hn::LoadU(Floats(), from); }

HWY_INLINE auto load(Bf16, const std::uint16_t* from) {
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), hn::LoadU(Shorts(), from))));
}

HWY_INLINE auto load(Fp16, const std::uint16_t* from) {
  return hn::PromoteTo(Floats(), hn::BitCast(Halves(), hn::LoadU(Shorts(), from)));
}

HWY_INLINE auto magnitudes(hn::Vec<Floats> values) {
  return hn::And(hn::BitCast(Words(), values), hn::Set(Words(), fp32_magnitude_mask));
}

HWY_INLINE void store(Fp32, hn::Vec<Floats> values, float* to) { hn::StoreU(values, Floats(), to); }

// In the upper half of each word, for all but NaNs. Highway 1.0's own conversion truncates.
HWY_INLINE auto rounded_to_bf16(hn::Vec<Floats> values) {
  const Words words;
  const auto bits = hn::BitCast(words, values);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  return hn::Add(hn::Add(bits, hn::Set(words, 0x7fff)), odd);
}

HWY_INLINE void store(Bf16, hn::Vec<Floats> values, std::uint16_t* to) {
  const Words words;
  const auto bits = hn::BitCast(words, values);
  const auto is_number = hn::RebindMask(words, hn::Eq(values, values));
  const auto chosen = hn::IfThenElse(is_number, rounded_to_bf16(values), hn::Or(bits, hn::Set(words, 0x40'0000)));
  hn::StoreU(hn::DemoteTo(Shorts(), hn::BitCast(SignedWords(), hn::ShiftRight<16>(chosen))), Shorts(), to);
}

// One instruction on each of the enabled sets, which rounds correctly; Highway's emulation on others does not.
HWY_INLINE void store(Fp16, hn::Vec<Floats> values, std::uint16_t* to) {
  hn::StoreU(hn::BitCast(Shorts(), hn::DemoteTo(Halves(), values)), Shorts(), to);
}

// Stores two vectors at a time while they hold only numbers that stay finite, which need neither of the checks in
// `store_vectors`. Returns where it stopped.
template <typename Source>
HWY_INLINE Count store_ordinary_bf16(const Source& source, std::uint16_t* target, Count elements) {
  const Words words;
  const SignedWords signed_words;
  const hn::Repartition<std::uint16_t, Floats> shorts;
  const auto lanes = static_cast<Count>(hn::Lanes(words));
  Count index = 0;
  for (; index + 2 * lanes <= elements; index += 2 * lanes) {
    source.prefetch(index, 2 * lanes);
    const auto low = source.vector(index);
    const auto high = source.vector(index + lanes);
    const auto largest = hn::BitCast(signed_words, hn::Max(magnitudes(low), magnitudes(high)));
    if (!hn::AllFalse(signed_words, hn::Gt(largest, hn::Set(signed_words, Bf16::overflow_bits - 1)))) break;
    const auto both =
        hn::ConcatOdd(shorts, hn::BitCast(shorts, rounded_to_bf16(high)), hn::BitCast(shorts, rounded_to_bf16(low)));
    hn::StoreU(both, shorts, target + index);
  }
  return index;
}

// Stores whole vectors of `values_at(index)` and returns how many elements that was. A magnitude overflows if its
// unsigned distance above the format's limit is less than infinity's, so the least distance is all that is kept.
template <typename Format, typename Source>
HWY_INLINE Count store_vectors(const Source& source, typename Format::Stored* target, Count elements, bool& overflow) {
  const Words words;
  const auto lanes = static_cast<Count>(hn::Lanes(words));
  auto least = hn::Set(words, ~0U);
  Count index = 0;
  if constexpr (std::is_same_v<Format, Bf16>) index = store_ordinary_bf16(source, target, elements);
  for (; std::is_same_v<Format, Fp32> && index + 4 * lanes <= elements; index += 4 * lanes) {
    source.prefetch(index, 4 * lanes);
#pragma GCC unroll 4
    for (Count at = 0; at < 4 * lanes; at += lanes) store(Format(), source.vector(index + at), target + index + at);
  }
  for (; index + lanes <= elements; index += lanes) {
    source.prefetch(index, lanes);
    const auto values = source.vector(index);
    if constexpr (!std::is_same_v<Format, Fp32>)
      least = hn::Min(least, hn::Sub(magnitudes(values), hn::Set(words, Format::overflow_bits)));
    store(Format(), values, target + index);
  }
  overflow = hn::GetLane(hn::MinOfLanes(words, least)) < fp32_infinity_bits - Format::overflow_bits;
  return index;
}

#define TUTTI_HAS_VECTORS 1
#else
#define TUTTI_HAS_VECTORS 0
#endif

template <typename Format>
struct OneRow {
  const typename Format::Stored* row;

  HWY_INLINE float element(Count index) const { return Format::widen(row[index]); }
#if TUTTI_HAS_VECTORS
  HWY_INLINE auto vector(Count index) const { return load(Format(), row + index); }
  HWY_INLINE void prefetch(Count index, Count elements) const {
    constexpr Count line_elements = 64 / sizeof(*row);
    for (Count at = 0; at < elements; at += line_elements) prefetch_beyond(row + index + at);
  }
#endif
};

// `Rows` is a span, or an array where the loop over the rows is worth unrolling.
template <typename Format, typename Rows>
struct MeanOfRows {
  Rows rows;
  float divisor;
  float exact_reciprocal;  // Zero unless the divisor is a power of two, when multiplying gives the same bits sooner.

  HWY_INLINE OneRow<Format> row(std::size_t which) const {
    return {static_cast<const typename Format::Stored*>(rows[which])};
  }
  HWY_INLINE float element(Count index) const {
    float sum = row(0).element(index);
    for (std::size_t next = 1; next < rows.size(); ++next) sum += row(next).element(index);
    return sum / divisor;
  }
#if TUTTI_HAS_VECTORS
  HWY_INLINE void prefetch(Count index, Count elements) const {
    for (std::size_t each = 0; each < rows.size(); ++each) row(each).prefetch(index, elements);
  }
  HWY_INLINE auto vector(Count index) const {
    auto sum = row(0).vector(index);
    for (std::size_t next = 1; next < rows.size(); ++next) sum = hn::Add(sum, row(next).vector(index));
    return exact_reciprocal != 0 ? hn::Mul(sum, hn::Set(Floats(), exact_reciprocal))
                                 : hn::Div(sum, hn::Set(Floats(), divisor));
  }
#endif
};

template <typename Format, typename Source>
bool store_all(const Source source, void* target, Count elements) {
  auto* const out = static_cast<typename Format::Stored*>(target);
  bool overflow = false;
  Count index = 0;
#if TUTTI_HAS_VECTORS
  index = store_vectors<Format>(source, out, elements, overflow);
#endif
  for (; index < elements; ++index) {
    const float value = source.element(index);
    overflow |= overflows<Format>(value);
    out[index] = Format::narrow(value);
  }
  return overflow;
}

void copy_kernel(const std::uint8_t* source, std::uint8_t* target, Count bytes) {
  Count index = 0;
#if TUTTI_HAS_VECTORS
  const hn::ScalableTag<std::uint8_t> tag;
  for (const auto lanes = static_cast<Count>(hn::Lanes(tag)); index + lanes <= bytes; index += lanes) {
    prefetch_beyond(source + index);
    hn::StoreU(hn::LoadU(tag, source + index), tag, target + index);
  }
#endif
  if (index < bytes) std::memcpy(target + index, source + index, bytes - index);
}

#undef TUTTI_HAS_VECTORS

template <typename From>
bool cast_from(const void* source, void* target, DType to, Count elements) {
  const OneRow<From> row{static_cast<const typename From::Stored*>(source)};
  if (to == DType::fp32) return store_all<Fp32>(row, target, elements);
  return to == DType::bf16 ? store_all<Bf16>(row, target, elements) : store_all<Fp16>(row, target, elements);
}

bool cast_kernel(const void* source, DType from, void* target, DType to, Count elements) {
  if (from == DType::fp32) return cast_from<Fp32>(source, target, to, elements);
  return from == DType::bf16 ? cast_from<Bf16>(source, target, to, elements)
                             : cast_from<Fp16>(source, target, to, elements);
}

template <typename Format>
bool sum_as(std::span<const void* const> rows, void* target, Count elements, float divisor) {
  using Pair = std::array<const void*, 2>;
  const float reciprocal = (bits_of(divisor) & 0x7f'ffff) == 0 ? 1 / divisor : 0;
  if (rows.size() == 2)
    return store_all<Format>(MeanOfRows<Format, Pair>{{rows[0], rows[1]}, divisor, reciprocal}, target, elements);
  return store_all<Format>(MeanOfRows<Format, decltype(rows)>{rows, divisor, reciprocal}, target, elements);
}

bool sum_kernel(std::span<const void* const> rows, void* target, DType type, Count elements, float divisor) {
  if (type == DType::fp32) return sum_as<Fp32>(rows, target, elements, divisor);
  return type == DType::bf16 ? sum_as<Bf16>(rows, target, elements, divisor)
                             : sum_as<Fp16>(rows, target, elements, divisor);
}

constexpr VectorKernels vector_kernels{HWY_TARGET, copy_kernel, cast_kernel, sum_kernel};

}  // namespace
}  // namespace tutti::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti {
namespace {

void require_gradient_type(DType type) {
  if (!is_gradient_type(type)) fail("type {}: the vector kernels take fp32, bf16 or fp16", name_of(type));
}

// Highway's own dispatch needs its shared library, which spends 3 ms on timing the clock whenever a program starts.
std::vector<const VectorKernels*> runnable_kernels() {
  std::vector<const VectorKernels*> sets;
#if HWY_TARGETS & HWY_AVX3
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw"))
    sets.push_back(&N_AVX3::vector_kernels);
#endif
#if HWY_TARGETS & HWY_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
    sets.push_back(&N_AVX2::vector_kernels);
#endif
#if HWY_TARGETS & HWY_NEON
  sets.push_back(&N_NEON::vector_kernels);
#endif
  if (sets.empty() || sets.back()->target != HWY_STATIC_TARGET) sets.push_back(&HWY_STATIC_DISPATCH(vector_kernels));
  return sets;
}

const VectorKernels*& chosen_kernels() {
  static const VectorKernels* chosen = runnable_kernels().front();
  return chosen;
}

}  // namespace

void copy_bytes(const void* source, void* target, Count bytes) {
  chosen_kernels()->copy(static_cast<const std::uint8_t*>(source), static_cast<std::uint8_t*>(target), bytes);
}

bool cast_floats(const void* source, DType from, void* target, DType to, Count elements) {
  require_gradient_type(from);
  require_gradient_type(to);
  if (from != to) return chosen_kernels()->cast(source, from, target, to, elements);
  copy_bytes(source, target, elements * bytes_of(to));
  return false;
}

bool sum_floats(std::span<const void* const> rows, void* target, DType type, Count elements, float divisor) {
  require_gradient_type(type);
  return chosen_kernels()->sum(rows, target, type, elements, divisor);
}

std::vector<std::string_view> vector_instruction_sets() {
  std::vector<std::string_view> names;
  for (const VectorKernels* set : runnable_kernels()) names.emplace_back(hwy::TargetName(set->target));
  return names;
}

void use_vector_instruction_set(std::string_view name) {
  for (const VectorKernels* set : runnable_kernels()) {
    if (name != hwy::TargetName(set->target)) continue;
    chosen_kernels() = set;
    return;
  }
  fail<UnavailableError>("instruction set {}: not built, or not on this processor", name);
}

}  // namespace tutti
#endif
