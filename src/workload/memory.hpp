#pragma once

#include <array>
#include <vector>

#include "workload/workload.hpp"

namespace tutti {

using MemoryByKind = std::array<Count, memory_kinds>;

struct MemoryPeak {
  Count bytes = 0;
  MemoryByKind by_kind{};  ///< At the moment of the peak.
  Count host_bytes = 0;    ///< What set-up keeps in the host's memory.
};

/// The kinds that a report lists: the KV cache only where there is one.
inline std::size_t listed_kinds(const MemoryByKind& bytes) { return memory_kinds - (bytes.back() == 0 ? 1 : 0); }

/// What one run of a block does to a rank's memory, counted from its start.
struct MemoryEffect {
  MemoryByKind kept{};
  MemoryPeak peak;
  double host_bytes = 0;  ///< Kept.
};

/// By BlockId. Throws InputError if a sum overflows.
std::vector<MemoryEffect> memory_effects(const Workload& workload);

/// By program: what set-up keeps, and the step's peak above it.
std::vector<MemoryPeak> memory_peaks(const Workload& workload);

}  // namespace tutti
