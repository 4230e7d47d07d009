#pragma once

#include <optional>

#include "transport/watchdog/fabric_probe.hpp"
#include "transport/watchdog/flight_recorder.hpp"

namespace tutti {

/// Why a rank wants the run to end.
struct RankError {
  enum class Kind : std::uint8_t {
    none,
    disconnected,
    stalled,
    failed_call,
    disagreed,
    interrupted,
    failed,
    bad_input
  };
  Kind kind = Kind::none;
  std::string text;
  static void fields(auto& self, auto& visit) { visit(self.kind, self.text); }
};

/// What is known of a rank when a run ends.
struct RankStatus {
  std::string host;          ///< Empty if it never joined.
  bool lost = false;         ///< Its process has ended.
  bool unreachable = false;  ///< Not even its host answered.
  RankError error;
  std::optional<RankRecord> record;  ///< Missing if it did not answer.
  std::optional<FabricState> fabric;
};

struct Diagnosis {
  int status = 1;
  std::string message;
  bool from_minority = false;  ///< Made on hosts that are cut off from more than they are.
  static void fields(auto& self, auto& visit) { visit(self.status, self.message); }
};

/// Names the cause of a fault rather than those that suffer from it. Statuses are by rank.
Diagnosis diagnose_fault(std::span<const RankStatus> ranks, double timeout_seconds);

/// Describes a call on which members differ, or gives nothing. If all have `finished`, they must also have made equally
/// many.
std::string find_disagreement(std::span<const RankStatus> ranks, bool finished);

/// Summed over the ranks of a finished run, this is zero if they agree, and almost surely not otherwise.
std::uint64_t checksum_of(const RankRecord& record, int rank, int size);

}  // namespace tutti
