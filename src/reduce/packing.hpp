#pragma once

// What each thread of the CUDA packing kernels does. The host runs the same functions in a loop, which tests them
// where there is no GPU.

#include "numeric/element.hpp"

namespace tutti {

/// Positions count the elements of all of a plan's buckets in order. The least at which fp16 overflowed is kept.
using OverflowMark = unsigned long long;  // The type of CUDA's 64-bit atomicMin.
inline constexpr OverflowMark no_overflow_mark = ~OverflowMark{0} >> 1;

/// Parts of tensors that lie end to end in wire memory. It is a kernel's argument, so no table is uploaded.
struct PackJob {
  static constexpr int most_parts = 192;

  void* wire_memory = nullptr;
  OverflowMark* overflow = nullptr;
  Count position = 0;
  DType dtype = DType::fp32;
  DType wire = DType::fp32;
  bool unpacks = false;
  int parts = 0;
  void* memory[most_parts] = {};  ///< Null stands for zeros.
  Count ends[most_parts] = {};

  TUTTI_ELEMENT Count elements() const { return parts == 0 ? 0 : ends[parts - 1]; }
};
static_assert(sizeof(PackJob) <= 4096, "a kernel's arguments are limited to 4 KiB");

struct SumJob {
  const void* rows = nullptr;
  void* target = nullptr;
  OverflowMark* overflow = nullptr;
  Count position = 0;
  Count row_stride = 0;
  Count elements = 0;
  int ranks = 1;
  float divisor = 1;
  DType wire = DType::fp32;
};

/// Each queues its work on a stream, and gives null or the text of an error.
struct PackingKernels {
  const char* (*pack)(const PackJob& job, void* stream);
  const char* (*sum)(const SumJob& job, void* stream);
};

/// A block of `packing_threads` covers a tile. A thread takes every `packing_threads`-th element of it, so that
/// neighbouring threads touch neighbouring memory.
inline constexpr int packing_threads = 256;
inline constexpr Count packing_tile = Count{8} * packing_threads;

TUTTI_ELEMENT float load_element(const void* memory, DType type, Count index) {
  if (type == DType::fp32) return static_cast<const float*>(memory)[index];
  const std::uint16_t stored = static_cast<const std::uint16_t*>(memory)[index];
  return type == DType::bf16 ? Bf16::widen(stored) : Fp16::widen(stored);
}

TUTTI_ELEMENT void store_element(float value, void* memory, DType type, Count index, OverflowMark* overflow,
                                 Count position) {
  if (type == DType::fp32) {
    static_cast<float*>(memory)[index] = value;
    return;
  }
  static_cast<std::uint16_t*>(memory)[index] = type == DType::bf16 ? Bf16::narrow(value) : Fp16::narrow(value);
  if (type != DType::fp16 || !overflows<Fp16>(value)) return;
#ifdef __CUDA_ARCH__
  atomicMin(overflow, static_cast<OverflowMark>(position));
#else
  if (static_cast<OverflowMark>(position) < *overflow) *overflow = position;
#endif
}

TUTTI_ELEMENT void pack_thread(const PackJob& job, Count tile, int thread) {
  const Count first = tile * packing_tile + thread;
  int part = 0;
  for (int beyond = job.parts; part < beyond;) {
    const int middle = (part + beyond) / 2;
    if (job.ends[middle] <= first) {
      part = middle + 1;
    } else {
      beyond = middle;
    }
  }
  for (Count i = first; i < first + packing_tile && i < job.elements(); i += packing_threads) {
    while (job.ends[part] <= i) ++part;
    void* const memory = job.memory[part];
    const Count index = i - (part == 0 ? 0 : job.ends[part - 1]);
    if (!job.unpacks) {
      const float value = memory == nullptr ? 0 : load_element(memory, job.dtype, index);
      store_element(value, job.wire_memory, job.wire, i, job.overflow, job.position + i);
    } else if (memory != nullptr) {
      store_element(load_element(job.wire_memory, job.wire, i), memory, job.dtype, index, job.overflow,
                    job.position + i);
    }
  }
}

TUTTI_ELEMENT void sum_thread(const SumJob& job, Count tile, int thread) {
  const Count first = tile * packing_tile + thread;
  for (Count i = first; i < first + packing_tile && i < job.elements; i += packing_threads) {
    float sum = load_element(job.rows, job.wire, i);
    for (int rank = 1; rank < job.ranks; ++rank) sum += load_element(job.rows, job.wire, rank * job.row_stride + i);
    store_element(sum / job.divisor, job.target, job.wire, i, job.overflow, job.position + i);
  }
}

}  // namespace tutti
