#pragma once

#include <gmock/gmock.h>

#include "support/errors.hpp"
#include "support/jobs.hpp"
#include "support/recordings.hpp"

namespace tutti {

/// A Llama whose embedding and head hold 8,192 elements each, and whose layers 41,088.
inline constexpr std::string_view small_llama = "--layers 3 --hidden 64 --ffn 128 --heads 4 --vocab 128 --seq-len 16 ";

inline Job small_job(std::string_view flags, Warnings& warnings) {
  return load_job(options_of_flags(fmt::format("{}{}", small_llama, flags)), warnings);
}

inline Job small_job(std::string_view flags) {
  Warnings warnings;
  return small_job(flags, warnings);
}

/// The operations of rank 0 that are of one kind.
template <typename Action>
std::vector<Action> actions_of(const Workload& workload, Phase phase, std::string_view label = {}) {
  std::vector<Action> actions;
  OpCursor cursor(workload, 0, phase);
  while (const Op* op = cursor.next()) {
    const auto* action = std::get_if<Action>(&op->action);
    if (action != nullptr && op->label.starts_with(label)) actions.push_back(*action);
  }
  return actions;
}

}  // namespace tutti
