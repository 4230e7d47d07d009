#include "workload/memory.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"

namespace tutti {
namespace {

Count bytes_in(const MemoryByKind& memory) { return std::accumulate(memory.begin(), memory.end(), Count{0}); }

void add_bytes(MemoryByKind& to, std::size_t kind, Count bytes, Count times) {
  constexpr Count most_bytes = Count{1} << 60;
  Count added = 0;
  if (__builtin_mul_overflow(bytes, times, &added) || __builtin_add_overflow(to[kind], added, &to[kind]) ||
      to[kind] > most_bytes || to[kind] < -most_bytes) {
    fail("the memory for {} overflows: it is above 2^60 bytes", name_of(static_cast<MemoryKind>(kind)));
  }
}

void add_memory(MemoryByKind& to, const MemoryByKind& more, Count times) {
  for (std::size_t kind = 0; kind < memory_kinds; ++kind) {
    if (more[kind] != 0) add_bytes(to, kind, more[kind], times);
  }
}

// A block that keeps memory peaks in its last run, and any other in its first.
void append_runs(MemoryEffect& effect, const MemoryEffect& run, Count times) {
  if (run.peak.bytes > 0) {
    MemoryByKind top = effect.kept;
    if (times > 1 && bytes_in(run.kept) > 0) add_memory(top, run.kept, times - 1);
    if (bytes_in(top) > effect.peak.bytes - run.peak.bytes) {
      add_memory(top, run.peak.by_kind, 1);
      effect.peak = {bytes_in(top), top};
    }
  }
  add_memory(effect.kept, run.kept, times);
  effect.host_bytes += static_cast<double>(times) * run.host_bytes;
}

}  // namespace

std::vector<MemoryEffect> memory_effects(const Workload& workload) {
  std::vector<MemoryEffect> effects(workload.blocks.size());
  for (std::size_t id = 0; id < effects.size(); ++id) {
    for (const Op& op : workload.blocks[id].ops) {
      if (const auto* repeat = std::get_if<Repeat>(&op.action)) {
        append_runs(effects[id], effects[repeat->block], repeat->times);
      } else if (const auto* memory = std::get_if<Memory>(&op.action); memory != nullptr && memory->on_host) {
        effects[id].host_bytes += static_cast<double>(memory->bytes);
      } else if (memory != nullptr) {
        MemoryEffect& effect = effects[id];
        add_bytes(effect.kept, static_cast<std::size_t>(memory->kind), memory->bytes, 1);
        if (memory->bytes > 0 && bytes_in(effect.kept) > effect.peak.bytes)
          effect.peak = {bytes_in(effect.kept), effect.kept};
      }
    }
  }
  return effects;
}

std::vector<MemoryPeak> memory_peaks(const Workload& workload) {
  const std::vector<MemoryEffect> effects = memory_effects(workload);
  std::vector<MemoryPeak> peaks;
  peaks.reserve(workload.programs.size());
  for (const Program& program : workload.programs) {
    MemoryEffect whole;
    for (const BlockId block : {program.init, program.step}) {
      if (block != no_block) append_runs(whole, effects[block], 1);
    }
    whole.peak.host_bytes = static_cast<Count>(std::clamp(whole.host_bytes, 0.0, 0x1p60));
    peaks.push_back(whole.peak);
  }
  return peaks;
}

}  // namespace tutti
