#include "reduce/tensor_access.hpp"

#include <array>
#include <cstring>

#include "base/fail.hpp"
#include "numeric/float_kernels.hpp"

namespace tutti {
namespace {

// A strided tensor goes through a block that stays in the first-level cache.
constexpr Count strided_block_elements = 2048;
using StridedBlock = std::array<std::uint64_t, strided_block_elements>;

bool cast_or_copy(const void* source, DType from, void* target, DType to, Count elements) {
  if (from != to) return cast_floats(source, from, target, to, elements);
  copy_bytes(source, target, elements * bytes_of(to));
  return false;
}

template <Count Bytes>
void copy_row_of(const std::byte* source, Count source_step, std::byte* target, Count target_step, Count elements) {
  for (Count i = 0; i < elements; ++i)
    std::memcpy(target + i * target_step * Bytes, source + i * source_step * Bytes, Bytes);
}

auto row_copier(DType type) {
  if (bytes_of(type) == 1) return copy_row_of<1>;
  if (bytes_of(type) == 2) return copy_row_of<2>;
  return bytes_of(type) == 4 ? copy_row_of<4> : copy_row_of<8>;
}

// Calls `visit(address, elements, distance from first)` for each run along the last dimension.
template <typename Visit>
void for_each_row(const TensorSpec& spec, const TensorData& data, Count first, Count elements, const Visit& visit) {
  for (Count done = 0; done < elements;) {
    Count offset = 0;
    Count rest = first + done;
    const Count run = std::min(elements - done, spec.shape.back() - rest % spec.shape.back());
    for (std::size_t axis = spec.shape.size(); axis-- > 0; rest /= spec.shape[axis])
      offset += rest % spec.shape[axis] * data.strides[axis];
    visit(static_cast<std::byte*>(data.data) + offset * bytes_of(spec.dtype), run, done);
    done += run;
  }
}

// How many elements lie end to end from a strided tensor's first. Beyond those it may interleave with another tensor,
// as the columns of a matrix do. Taken by rising stride, each dimension must step past all that the earlier ones reach.
Count unbroken_elements(const TensorSpec& spec, std::span<const Count> strides) {
  std::vector<std::pair<Count, Count>> axes;
  for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) {
    if (spec.shape[axis] > 1) axes.emplace_back(strides[axis], spec.shape[axis]);
  }
  std::ranges::sort(axes, {}, [](const auto& axis) { return std::abs(axis.first); });
  Count reach = 0;
  Count unbroken = 1;
  for (const auto& [stride, extent] : axes) {
    if (std::abs(stride) <= reach)
      fail("{} may have elements that share memory, so it cannot be reduced in place", spec.name);
    reach += std::abs(stride) * (extent - 1);
    if (stride == unbroken) unbroken *= extent;
  }
  return unbroken;
}

}  // namespace

bool read_tensor(const TensorSpec& spec, const TensorData& data, Count first, Count elements, DType wire,
                 std::byte* target) {
  const Count width = bytes_of(spec.dtype);
  if (data.data == nullptr) {
    std::memset(target, 0, elements * bytes_of(wire));
    return false;
  }
  if (data.strides.empty())
    return cast_or_copy(static_cast<const std::byte*>(data.data) + first * width, spec.dtype, target, wire, elements);
  StridedBlock block;
  bool overflow = false;
  for (Count done = 0; done < elements; done += strided_block_elements) {
    const Count size = std::min(strided_block_elements, elements - done);
    for_each_row(spec, data, first + done, size, [&](const std::byte* row, Count run, Count at) {
      row_copier(spec.dtype)(row, data.strides.back(), reinterpret_cast<std::byte*>(block.data()) + at * width, 1, run);
    });
    overflow |= cast_or_copy(block.data(), spec.dtype, target + done * bytes_of(wire), wire, size);
  }
  return overflow;
}

bool write_tensor(const TensorSpec& spec, const TensorData& data, Count first, Count elements, DType wire,
                  const std::byte* source) {
  const Count width = bytes_of(spec.dtype);
  if (data.data == nullptr) return false;
  if (data.strides.empty())
    return cast_or_copy(source, wire, static_cast<std::byte*>(data.data) + first * width, spec.dtype, elements);
  StridedBlock block;
  bool overflow = false;
  for (Count done = 0; done < elements; done += strided_block_elements) {
    const Count size = std::min(strided_block_elements, elements - done);
    overflow |= cast_or_copy(source + done * bytes_of(wire), wire, block.data(), spec.dtype, size);
    for_each_row(spec, data, first + done, size, [&](std::byte* row, Count run, Count at) {
      row_copier(spec.dtype)(reinterpret_cast<std::byte*>(block.data()) + at * width, 1, row, data.strides.back(), run);
    });
  }
  return overflow;
}

void ClaimedMemory::claim(const PlanLayout& layout, std::size_t tensor, const TensorData& data) {
  const TensorSpec& spec = layout.tensors[tensor];
  if (layout.elements[tensor] == 0) return;
  if (layout.root && data.data == nullptr) fail("{} has no memory, which a broadcast needs on every rank", spec.name);
  if (!data.strides.empty() && data.strides.size() != spec.shape.size())
    fail("{} has {} strides for {} dimensions", spec.name, data.strides.size(), spec.shape.size());
  if (layout.root) return;
  const Count elements = data.strides.empty() ? layout.elements[tensor] : unbroken_elements(spec, data.strides);
  if (data.data == nullptr) return;
  const auto start = reinterpret_cast<std::uintptr_t>(data.data);
  const Claim own{start + elements * bytes_of(spec.dtype), tensor};
  const auto refuse = [&](const Claim& other) {
    fail("{} and {} share memory, which would be reduced twice", layout.tensors[other.tensor].name, spec.name);
  };
  const auto next = by_start_.lower_bound(start);
  if (next != by_start_.end() && next->first < own.end) refuse(next->second);
  if (next != by_start_.begin() && std::prev(next)->second.end > start) refuse(std::prev(next)->second);
  by_start_.emplace_hint(next, start, own);
}

void check_all_tensor_data(const PlanLayout& layout, std::span<const TensorData> tensors) {
  if (tensors.size() != layout.tensors.size())
    fail("{} tensors were given to a plan of {}", tensors.size(), layout.tensors.size());
  ClaimedMemory memory;
  for (std::size_t index = 0; index < tensors.size(); ++index) memory.claim(layout, index, tensors[index]);
}

}  // namespace tutti
