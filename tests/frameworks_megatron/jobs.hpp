#pragma once

#include <array>

#include "support/errors.hpp"
#include "support/jobs.hpp"
#include "support/recordings.hpp"
#include "workload/check.hpp"

namespace tutti {

inline constexpr std::string_view small_llama =
    "--layers 8 --hidden 96 --ffn 176 --heads 8 --kv-heads 4 --vocab 1024 --seq-len 32 ";

/// The small Llama, with `flags` over its own.
inline Job small_job(std::string_view flags, Warnings& warnings) {
  return load_job(options_of_flags(std::string(small_llama) + std::string(flags)), warnings);
}

inline Job small_job(std::string_view flags) {
  Warnings warnings;
  return small_job(flags, warnings);
}

/// A rank's calls of one step that have this label.
inline std::vector<Comm> calls_for(const Workload& workload, Count rank, std::string_view label) {
  std::vector<Comm> calls;
  OpCursor cursor(workload, rank, Phase::step);
  while (const Op* op = cursor.next()) {
    const auto* call = std::get_if<Comm>(&op->action);
    if (call != nullptr && op->label == label) calls.push_back(*call);
  }
  return calls;
}

inline std::vector<Count> layers_of_stages(const Workload& workload) {
  std::vector<Count> layers;
  layers.reserve(workload.programs.size());
  for (const Program& program : workload.programs) layers.push_back(program.layers);
  return layers;
}

inline void expect_same_calls_and_memory(const Job& a, const Job& b) {
  const Workload first = workload_of(a);
  const Workload second = workload_of(b);
  ASSERT_EQ(first.ranks, second.ranks);
  for (const Count rank : {Count{0}, first.ranks - 1}) {
    EXPECT_EQ(recorded_form(first, rank, Phase::step), recorded_form(second, rank, Phase::step));
    for (std::size_t kind = 0; kind < memory_kinds; ++kind) {
      EXPECT_EQ(peak_bytes(first, rank, static_cast<MemoryKind>(kind)),
                peak_bytes(second, rank, static_cast<MemoryKind>(kind)));
    }
  }
}

inline testing::Matcher<const std::vector<std::string>&> mentions(const std::string& words) {
  return testing::Contains(testing::HasSubstr(words));
}

}  // namespace tutti
