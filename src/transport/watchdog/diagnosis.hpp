#pragma once

#include <optional>

#include "transport/watchdog/flight_recorder.hpp"

namespace tutti {

/// Why a rank wants the run to end.
struct RankError {
  enum class Kind : std::uint8_t { none, stalled, interrupted, failed_call, failed, bad_input };
  Kind kind = Kind::none;
  std::string text;
  static void fields(auto& self, auto& visit) { visit(self.kind, self.text); }
};

/// What is known of a rank when a run ends.
struct RankStatus {
  std::string host;
  bool lost = false;  ///< Its process has ended.
  RankError error;
  std::optional<RankRecord> record;  ///< Missing if it did not answer.
};

struct Diagnosis {
  int status = 1;
  std::string message;
  static void fields(auto& self, auto& visit) { visit(self.status, self.message); }
};

/// Names the cause of a fault rather than those that suffer from it. Statuses are by rank.
Diagnosis diagnose_fault(std::span<const RankStatus> ranks, double timeout_seconds);

/// Describes a call on which members differ, or gives nothing. If all have `finished`, they must also have made equally
/// many.
std::string find_disagreement(std::span<const RankStatus> ranks, bool finished);

}  // namespace tutti
