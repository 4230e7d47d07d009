#pragma once

#include <algorithm>

#include "cluster/lone_kernel.hpp"

// The device time of GEMMs and attention, for kernel_cost.cpp and lone_kernel.cpp. docs/cost-model.md gives the
// equations.

namespace tutti {

enum class Pace : std::uint8_t {
  alone,      ///< From idle: the clock is high for about a millisecond, and small operands stay in the cache.
  sustained,  ///< Within a training step.
  served      ///< Within a serving engine's step, whose GEMMs have narrow tiles for few rows.
};

/// A launch and the work in it.
double matmul_seconds(const Cluster& cluster, const Matmul& matmul, OperandType type, Pace pace);
/// The same. A kernel that names no library runs in the best one for the device.
double attention_seconds(const Cluster& cluster, const LoneAttention& attention, OperandType type, Pace pace);

/// Throws InputError if the kernel names a library that does not run on the device.
void require_library(const DeviceSpec& device, const Attention& attention);

/// Dense, as the maker states it. Throws InputError for a type that the device cannot compute in.
double peak_flops_of(const DeviceSpec& device, OperandType type);
OperandType operand_type_of(DType dtype);
/// With its share of the scales, where that counts.
double operand_bytes(OperandType type);
/// Null for types of 16 bits or more.
const NarrowTypeConstants* narrow_type_constants(const Constants& constants, OperandType type);

/// Two units work side by side, and the slower hides all but `blend` of the faster's time.
inline double overlapped(double one, double other, double blend) {
  return std::max(one, other) + blend * std::min(one, other);
}

}  // namespace tutti
