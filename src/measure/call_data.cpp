#include "measure/call_data.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "device/check_data.hpp"
#include "transport/shares.hpp"

namespace tutti {
namespace {

constexpr int any_member = -1;

// Whole numbers up to this are exact in the type, and in fp32.
std::uint32_t exact_limit(DType type) {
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

ReducedNumbers numbers_for(const Call& call, std::uint32_t members) {
  if (call.dtype == DType::boolean) return {.op = call.reduction, .members = members, .least = 0};
  const bool multiplies = call.reduction == ReduceOp::prod;
  const std::uint32_t givers = std::min(members, multiplies || call.dtype == DType::fp8 ? 4U : 8U);
  return {.op = call.reduction,
          .members = members,
          .givers = givers,
          .range = multiplies ? 2 : std::bit_floor(exact_limit(call.dtype) / givers)};
}

// Divides a call's buffers into stretches of one origin.
class CallData {
 public:
  CallData(const Call& call, const CallIdentity& identity)
      : call_(call),
        own_(identity.position),
        size_(static_cast<int>(identity.members.size())),
        key_(hash_with(identity.serial, 0)) {
    for (const int member : identity.members) key_ = hash_with(key_, member);
  }

  std::vector<CheckData> inputs() const {
    const Count elems = input_elems(call_, own_, size_);
    void* const in = const_cast<void*>(call_.in);
    if (elems == 0) return {};
    if (reduces(call_.op)) return {of_reduction(in, elems, Holds::given)};
    if (call_.op != Collective::all_to_all && call_.op != Collective::scatter) {
      return {moved(in, elems, own_, call_.op == Collective::send ? call_.peer : any_member)};
    }
    const Shares shares(call_, call_.in_counts, size_);
    std::vector<CheckData> all(size_);
    for (int to = 0; to < size_; ++to) all[to] = moved(shares.in(in, to), shares.elems(to), own_, to);
    return all;
  }

  std::vector<CheckData> outputs() const {
    const Count elems = output_elems(call_, own_, size_);
    if (elems == 0) return {};
    if (reduces(call_.op)) return {reduced(elems)};
    const bool gathers = call_.op == Collective::all_gather || call_.op == Collective::gather;
    const int to = gathers || call_.op == Collective::broadcast ? any_member : own_;
    if (!gathers && call_.op != Collective::all_to_all) return {moved(call_.out, elems, call_.peer, to)};
    const Shares shares(call_, call_.out_counts, size_);
    std::vector<CheckData> all(size_);
    for (int from = 0; from < size_; ++from)
      all[from] = moved(shares.in(call_.out, from), shares.elems(from), from, to);
    return all;
  }

 private:
  using Holds = CheckData::Holds;

  CheckData stretch(void* memory, Count elems, Holds holds, std::uint64_t key) const {
    const Count width = bytes_of(call_.dtype);
    return {static_cast<std::byte*>(memory), elems * width, call_.dtype, static_cast<int>(width), holds, key};
  }

  CheckData moved(void* memory, Count elems, int from, int to) const {
    return stretch(memory, elems, Holds::moved, hash_with(hash_with(key_, from), to));
  }

  CheckData of_reduction(void* memory, Count elems, Holds holds) const {
    CheckData data = stretch(memory, elems, holds, key_);
    data.numbers = numbers_for(call_, size_);
    data.position = own_;
    return data;
  }

  CheckData reduced(Count elems) const {
    CheckData data = of_reduction(call_.out, elems, Holds::reduced);
    if (call_.op == Collective::reduce_scatter) data.first_index = Shares(call_, call_.in_counts, size_).start(own_);
    if (call_.reduction != ReduceOp::avg || call_.dtype == DType::boolean) return data;
    const FloatPrecision precision = precision_of(call_.dtype);
    const double roundings = data.numbers.givers + 1;
    data.divisor = size_;
    data.relative_tolerance = roundings * precision.rounding;
    data.absolute_tolerance = roundings * precision.smallest;
    return data;
  }

  const Call& call_;
  int own_;
  int size_;
  std::uint64_t key_;
};

}  // namespace

void prepare_data(Device& device, const Call& call, const CallIdentity& identity) {
  const CallData data(call, identity);
  for (CheckData& output : data.outputs()) {
    output.inverted = true;
    device.write_check_data(output);
  }
  // Second, since the two may be one buffer.
  for (const CheckData& input : data.inputs()) device.write_check_data(input);
}

Count count_wrong(Device& device, const Call& call, const CallIdentity& identity) {
  const std::vector<CheckData> outputs = CallData(call, identity).outputs();
  return outputs.empty() ? 0 : device.count_wrong(outputs);
}

}  // namespace tutti
