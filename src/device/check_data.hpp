#pragma once

// The values of measure/call_data.hpp, for the CPU's loops and the CUDA kernels alike. They are made and compared in
// words of 8 bytes, each of which depends on nothing but its place.

#include "numeric/arithmetic.hpp"
#include "numeric/element.hpp"

namespace tutti {

/// The finaliser of SplitMix64, over a key and an item.
TUTTI_ELEMENT std::uint64_t hash_with(std::uint64_t key, Count item) {
  std::uint64_t bits = key + 0x9e37'79b9'7f4a'7c15 * static_cast<std::uint64_t>(item + 2);
  bits = (bits ^ (bits >> 30)) * 0xbf58'476d'1ce4'e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d0'49bb'1331'11eb;
  return bits ^ (bits >> 31);
}

/// The whole numbers of a reduction. For each element, `givers` members in a row, from one that the element picks, give
/// one of `range` numbers. The others give one that leaves the result as it is.
struct ReducedNumbers {
  ReduceOp op = ReduceOp::sum;
  std::uint32_t members = 1;
  std::uint32_t givers = 1;  ///< At most 8.
  std::uint32_t least = 1;
  std::uint32_t range = 2;  ///< A power of two.

  TUTTI_ELEMENT std::uint32_t given_by(std::uint32_t position, std::uint64_t hash) const {
    const auto first = static_cast<std::uint32_t>((hash >> 32) * members >> 32);
    const std::uint32_t giver = position >= first ? position - first : position + members - first;
    if (giver < givers) return of_giver(giver, hash);
    return op == ReduceOp::prod ? 1 : op == ReduceOp::min ? least + range - 1 : 0;
  }

  /// Of an average, the sum.
  TUTTI_ELEMENT std::uint32_t result(std::uint64_t hash) const {
    std::uint32_t value = of_giver(0, hash);
    for (std::uint32_t giver = 1; giver < givers; ++giver) {
      const std::uint32_t next = of_giver(giver, hash);
      value = op == ReduceOp::prod  ? value * next
              : op == ReduceOp::min ? (next < value ? next : value)
              : op == ReduceOp::max ? (next > value ? next : value)
                                    : value + next;
    }
    return value;
  }

  TUTTI_ELEMENT std::uint32_t of_giver(std::uint32_t giver, std::uint64_t hash) const {
    return least + (static_cast<std::uint32_t>(hash >> (6 * giver)) & (range - 1));
  }
};

/// A stretch of a device's memory, and what it is to hold.
struct CheckData {
  enum class Holds : std::uint8_t { moved, given, reduced };
  static constexpr Count word_bytes = 8;

  std::byte* memory = nullptr;  ///< At any alignment.
  Count bytes = 0;
  DType dtype = DType::uint8;
  int element_bytes = 1;
  Holds holds = Holds::moved;
  std::uint64_t key = 0;
  bool inverted = false;  ///< Every bit is the opposite, so every element is wrong.

  // For what is given to a reduction, or results from it.
  ReducedNumbers numbers;
  std::uint32_t position = 0;  ///< Of the member that gives.
  Count first_index = 0;       ///< Of the stretch, in the whole reduction.
  std::uint32_t divisor = 1;   ///< Of an average.
  double relative_tolerance = 0;
  double absolute_tolerance = 0;

  TUTTI_ELEMENT Count words() const { return (bytes + word_bytes - 1) / word_bytes; }

  TUTTI_ELEMENT void write(Count word) const {
    const std::uint64_t bits = expected(word);
    copy_word(memory + word * word_bytes, &bits, word);
  }

  /// The word's wrong elements.
  TUTTI_ELEMENT int wrong_in(Count word) const {
    const std::uint64_t wanted = expected(word);
    std::uint64_t got = wanted;  // Beyond the end of the stretch.
    copy_word(&got, memory + word * word_bytes, word);
    if (got == wanted) return 0;
    const int width = 8 * element_bytes;
    const std::uint64_t mask = ~std::uint64_t{0} >> (64 - width);
    int wrong = 0;
    Count index = word * (word_bytes / element_bytes);
    for (int shift = 0; shift < 64; shift += width, ++index) {
      if ((((got ^ wanted) >> shift) & mask) != 0 && !is_near((got >> shift) & mask, index)) ++wrong;
    }
    return wrong;
  }

  TUTTI_ELEMENT void copy_word(void* to, const void* from, Count word) const {
    const Count left = bytes - word * word_bytes;
    left >= word_bytes ? memcpy(to, from, word_bytes) : memcpy(to, from, left);
  }

  TUTTI_ELEMENT std::uint64_t expected(Count word) const {
    const std::uint64_t bits = holds == Holds::moved ? hash_with(key, word) : numbers_in(word);
    return inverted ? ~bits : bits;
  }

  TUTTI_ELEMENT std::uint64_t numbers_in(Count word) const {
    switch (dtype) {
      case DType::fp64: {
        const double quotient = static_cast<double>(number_at(word)) / divisor;
        std::uint64_t bits = 0;
        memcpy(&bits, &quotient, sizeof bits);
        return bits;
      }
      case DType::fp32:
        return packed(word, 4, [this](std::uint32_t number) { return bits_of(quotient_of(number)); });
      case DType::bf16:
        return packed(word, 2, [this](std::uint32_t number) { return Bf16::narrow(quotient_of(number)); });
      case DType::fp16:
        return packed(word, 2, [this](std::uint32_t number) { return Fp16::narrow(quotient_of(number)); });
      case DType::fp8:
        return packed(word, 1, [this](std::uint32_t number) { return Fp8::narrow(quotient_of(number)); });
      default:
        return packed(word, element_bytes, [this](std::uint32_t number) { return number / divisor; });
    }
  }

  template <typename Encode>
  TUTTI_ELEMENT std::uint64_t packed(Count word, int width, Encode encode) const {
    const int elems = 8 / width;
    std::uint64_t bits = 0;
    for (int i = 0; i < elems; ++i) bits |= std::uint64_t{encode(number_at(word * elems + i))} << (8 * width * i);
    return bits;
  }

  TUTTI_ELEMENT std::uint32_t number_at(Count index) const {
    const std::uint64_t hash = hash_with(key, first_index + index);
    return holds == Holds::given ? numbers.given_by(position, hash) : numbers.result(hash);
  }

  TUTTI_ELEMENT float quotient_of(std::uint32_t number) const {
    return divisor == 1 ? static_cast<float>(number) : static_cast<float>(number) / static_cast<float>(divisor);
  }

  /// Only floating-point types have a tolerance.
  TUTTI_ELEMENT bool is_near(std::uint64_t bits, Count index) const {
    if (relative_tolerance == 0) return false;
    double got = 0;
    if (dtype == DType::fp64) memcpy(&got, &bits, sizeof got);
    if (dtype == DType::fp32) got = float_of(static_cast<std::uint32_t>(bits));
    if (dtype == DType::bf16) got = Bf16::widen(static_cast<std::uint16_t>(bits));
    if (dtype == DType::fp16) got = Fp16::widen(static_cast<std::uint16_t>(bits));
    if (dtype == DType::fp8) got = Fp8::widen(static_cast<std::uint8_t>(bits));
    const double exact = static_cast<double>(number_at(index)) / divisor;
    const double allowed = exact * relative_tolerance + absolute_tolerance;
    return got >= exact - allowed && got <= exact + allowed;
  }
};

}  // namespace tutti
