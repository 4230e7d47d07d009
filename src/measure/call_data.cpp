#include "measure/call_data.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

namespace tutti {
namespace {

constexpr Count chunk_elems = Count{1} << 15;  // A multiple of 8, so that every chunk starts at a whole word.
constexpr int any_member = -1;

// The finaliser of SplitMix64.
std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58'476d'1ce4'e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d0'49bb'1331'11eb;
  return bits ^ (bits >> 31);
}

std::uint64_t hash_with(std::uint64_t key, Count item) {
  return scramble(key + 0x9e37'79b9'7f4a'7c15 * static_cast<std::uint64_t>(item + 2));
}

// Whole numbers up to this are exact in the type, and in fp32.
std::uint64_t exact_limit(DType type) {
  switch (type) {
    case DType::fp8:
      return 16;
    case DType::int8:
    case DType::uint8:
      return 127;
    case DType::bf16:
      return 256;
    case DType::fp16:
    case DType::int16:
      return 2048;
    default:
      return 1 << 24;
  }
}

struct FloatPrecision {
  double rounding = 0;  ///< Relative. Zero for integers.
  double smallest = 0;
};

FloatPrecision precision_of(DType type) {
  switch (type) {
    case DType::fp8:
      return {0x1p-4, 0x1p-9};
    case DType::bf16:
      return {0x1p-8, 0};
    case DType::fp16:
      return {0x1p-11, 0x1p-24};
    case DType::fp32:
      return {0x1p-24, 0};
    case DType::fp64:
      return {0x1p-53, 0};
    default:
      return {};
  }
}

// For each element, a few members in a row, from one that the element picks, give a number. The others give one that
// leaves the result as it is.
class ReducedValues {
 public:
  ReducedValues(const Call& call, std::uint64_t key, std::uint64_t members)
      : key_(key), members_(members), op_(call.reduction), boolean_(call.dtype == DType::boolean) {
    const std::uint64_t limit = exact_limit(call.dtype);
    const bool multiplies = op_ == ReduceOp::prod;
    givers_ = std::min<std::uint64_t>(members, boolean_ ? 1 : multiplies || call.dtype == DType::fp8 ? 4 : 8);
    range_ = boolean_ || multiplies ? 2 : std::bit_floor(limit / givers_);
    if (multiplies || op_ == ReduceOp::min) neutral_ = multiplies || boolean_ ? 1 : static_cast<float>(range_);
  }

  float given_by(std::uint64_t position, Count index) const {
    const std::uint64_t bits = hash_with(key_, index);
    const std::uint64_t first = (bits >> 32) * members_ >> 32;
    const std::uint64_t giver = position >= first ? position - first : position + members_ - first;
    return giver < givers_ ? number(bits, giver) : neutral_;
  }

  /// Of an average, the sum.
  float result(Count index) const {
    const std::uint64_t bits = hash_with(key_, index);
    float value = number(bits, 0);
    for (std::uint64_t giver = 1; giver < givers_; ++giver) {
      const float next = number(bits, giver);
      value = op_ == ReduceOp::prod  ? value * next
              : op_ == ReduceOp::min ? std::min(value, next)
              : op_ == ReduceOp::max ? std::max(value, next)
                                     : value + next;
    }
    return value;
  }

  double givers() const { return static_cast<double>(givers_); }

 private:
  float number(std::uint64_t bits, std::uint64_t giver) const {
    return static_cast<float>((std::rotr(bits, static_cast<int>(7 * giver)) & (range_ - 1)) + (boolean_ ? 0 : 1));
  }

  std::uint64_t key_;
  std::uint64_t members_;
  ReduceOp op_;
  bool boolean_;
  std::uint64_t givers_ = 1;
  std::uint64_t range_ = 2;
  float neutral_ = 0;
};

// A stretch of a buffer with one origin.
struct Stretch {
  enum class Holds : std::uint8_t { moved, given, reduced };

  Holds holds = Holds::moved;
  Count offset = 0;
  Count elems = 0;
  int from = any_member;
  int to = any_member;
  Count first_index = 0;  ///< Of a reduced stretch, in the whole result.
};

class CallData {
 public:
  CallData(const Call& call, const CallIdentity& identity)
      : call_(call),
        own_(identity.position),
        size_(static_cast<int>(identity.members.size())),
        width_(bytes_of(call.dtype)),
        key_(key_of(identity)),
        values_(call, key_, identity.members.size()) {}

  void prepare(Device& device) {
    const auto write = [&](const std::vector<Stretch>& stretches, void* buffer, bool spoil) {
      each_chunk(stretches, [&](const Stretch& stretch, Count start, Count elems) {
        generate(stretch, start, elems);
        for (std::size_t i = 0; spoil && i < words_.size(); ++i) words_[i] = ~words_[i];
        device.upload(static_cast<std::byte*>(buffer) + (stretch.offset + start) * width_, words_.data(),
                      elems * width_);
      });
    };
    write(outputs(), call_.out, true);
    write(inputs(), const_cast<void*>(call_.in), false);  // Second, since the two may be one buffer.
  }

  Count wrong(Device& device) {
    Count wrong = 0;
    std::vector<std::uint64_t> arrived;
    each_chunk(outputs(), [&](const Stretch& stretch, Count start, Count elems) {
      generate(stretch, start, elems);
      arrived.resize(words_.size());
      device.download(arrived.data(), static_cast<std::byte*>(call_.out) + (stretch.offset + start) * width_,
                      elems * width_);
      if (std::memcmp(arrived.data(), words_.data(), elems * width_) == 0) return;
      const bool rounds = averages(stretch) && precision_of(call_.dtype).rounding > 0;
      wrong +=
          rounds ? count_far(arrived.data(), stretch.first_index + start, elems) : count_unequal(arrived.data(), elems);
    });
    return wrong;
  }

 private:
  using Holds = Stretch::Holds;

  static std::uint64_t key_of(const CallIdentity& identity) {
    std::uint64_t key = scramble(identity.serial);
    for (const int member : identity.members) key = hash_with(key, member);
    return key;
  }

  static void each_chunk(const std::vector<Stretch>& stretches, const auto& visit) {
    for (const Stretch& stretch : stretches) {
      for (Count start = 0; start < stretch.elems; start += chunk_elems) {
        visit(stretch, start, std::min(chunk_elems, stretch.elems - start));
      }
    }
  }

  // One for each member, which takes the place `varying`.
  std::vector<Stretch> shares(std::span<const Count> counts, Stretch stretch, int Stretch::* varying) const {
    std::vector<Stretch> all;
    for (int member = 0; member < size_; ++member) {
      stretch.offset += stretch.elems;
      stretch.elems = counts.empty() ? call_.elems : counts[member];
      stretch.*varying = member;
      all.push_back(stretch);
    }
    return all;
  }

  std::vector<Stretch> inputs() const {
    const Count elems = input_elems(call_, own_, size_);
    if (elems == 0) return {};
    if (reduces(call_.op)) return {{.holds = Holds::given, .elems = elems}};
    if (call_.op == Collective::all_to_all || call_.op == Collective::scatter) {
      return shares(call_.in_counts, {.from = own_}, &Stretch::to);
    }
    return {{.elems = elems, .from = own_, .to = call_.op == Collective::send ? call_.peer : any_member}};
  }

  std::vector<Stretch> outputs() const {
    const Count elems = output_elems(call_, own_, size_);
    if (elems == 0) return {};
    switch (call_.op) {
      case Collective::all_reduce:
      case Collective::reduce:
        return {{.holds = Holds::reduced, .elems = elems}};
      case Collective::reduce_scatter:
        return {{.holds = Holds::reduced,
                 .elems = elems,
                 .first_index = shares(call_.in_counts, {}, &Stretch::to)[own_].offset}};
      case Collective::all_gather:
      case Collective::gather:
        return shares(call_.out_counts, {}, &Stretch::from);
      case Collective::all_to_all:
        return shares(call_.out_counts, {.to = own_}, &Stretch::from);
      default:
        return {{.elems = elems, .from = call_.peer, .to = call_.op == Collective::broadcast ? any_member : own_}};
    }
  }

  bool averages(const Stretch& stretch) const {
    return stretch.holds == Holds::reduced && call_.reduction == ReduceOp::avg && call_.dtype != DType::boolean;
  }

  void generate(const Stretch& stretch, Count start, Count elems) {
    constexpr Count word_bytes = sizeof(std::uint64_t);
    words_.resize((elems * width_ + word_bytes - 1) / word_bytes);
    if (stretch.holds == Holds::moved) {
      const std::uint64_t key = hash_with(hash_with(key_, stretch.from), stretch.to);
      Count index = start * width_ / word_bytes;
      for (std::uint64_t& word : words_) word = hash_with(key, index++);
      return;
    }
    numbers_.resize(elems);
    Count index = stretch.first_index + start;
    for (float& number : numbers_) {
      number = stretch.holds == Holds::given ? values_.given_by(own_, index++) : values_.result(index++);
    }
    convert(numbers_.data(), DType::fp32, words_.data(), call_.dtype, elems);
    if (averages(stretch)) divide(words_.data(), call_.dtype, elems, size_);
  }

  Count count_unequal(const void* arrived, Count elems) const {
    const auto* got = static_cast<const std::byte*>(arrived);
    const auto* wanted = reinterpret_cast<const std::byte*>(words_.data());
    Count unequal = 0;
    for (Count i = 0; i < elems; ++i) unequal += std::memcmp(got + i * width_, wanted + i * width_, width_) != 0;
    return unequal;
  }

  Count count_far(const void* arrived, Count first_index, Count elems) const {
    std::vector<double> got(elems);
    convert(arrived, call_.dtype, got.data(), DType::fp64, elems);
    const FloatPrecision precision = precision_of(call_.dtype);
    const double roundings = values_.givers() + 1;
    Count far = 0;
    for (Count i = 0; i < elems; ++i) {
      const double exact = static_cast<double>(values_.result(first_index + i)) / size_;
      far += !(std::abs(got[i] - exact) <= roundings * (exact * precision.rounding + precision.smallest));
    }
    return far;
  }

  const Call& call_;
  int own_;
  int size_;
  Count width_;
  std::uint64_t key_;
  ReducedValues values_;
  std::vector<std::uint64_t> words_;  ///< The chunk in hand.
  std::vector<float> numbers_;
};

}  // namespace

void prepare_data(Device& device, const Call& call, const CallIdentity& identity) {
  CallData(call, identity).prepare(device);
}

Count count_wrong(Device& device, const Call& call, const CallIdentity& identity) {
  return CallData(call, identity).wrong(device);
}

}  // namespace tutti
