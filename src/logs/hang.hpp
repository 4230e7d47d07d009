#pragma once

#include "logs/watchdog_log.hpp"

namespace tutti {

/// Who holds up a job, by what its watchdogs printed. docs/formats/training-logs.md gives the rules.
struct Hang {
  /// A call in which ranks wait.
  struct Wait {
    std::string group;
    std::optional<Count> call;  ///< Its number in the group.
    std::string what;           ///< "ALLREDUCE of 4,096 elements"; may be empty.
    std::vector<Count> waiting;
    std::vector<Count> missing;    ///< Members, as far as they are known, that did not reach it.
    std::vector<Count> differing;  ///< Members that called something else.
  };

  enum class Reason : std::uint8_t {
    behind,   ///< Its last call is before the one that the others wait in.
    silent,   ///< It reports no timeout.
    stuck,    ///< It is still in a call that the others have finished.
    differs,  ///< It made another call than the others.
  };

  struct Suspect {
    Count rank = 0;
    Reason reason = Reason::silent;
    std::string host;   ///< May be empty.
    std::string error;  ///< Its own last one; may be empty.
  };

  /// Why there is no suspect.
  enum class Doubt : std::uint8_t {
    none,
    no_timeout,     ///< The log has only other ranks' answers to one.
    ranks_unknown,  ///< It has positions in several groups, and no ranks.
    lines_dropped,
    many_silent,
    calls_differ,  ///< No call has a majority, or ranks wait for each other in different ones.
    all_arrived,
    size_unknown,  ///< All that the log shows arrived, but there may be more.
  };

  Count ranks = 0;
  bool may_have_more = false;  ///< `ranks` is only the least that the log allows.
  std::vector<Wait> waits;
  std::vector<Count> waiting;
  std::vector<Count> silent;  ///< All others.
  std::vector<Suspect> suspects;
  Doubt doubt = Doubt::none;

  /// The suspects, without those that came with another call.
  std::vector<Count> never_arrived() const;
};

inline constexpr std::string_view hang_reason_names[] = {"behind", "silent", "stuck", "differs"};

/// `ranks` are those of the job, if the user gives them. They must be at least the log's.
Hang find_hang(const WatchdogLog& log, std::optional<Count> ranks);

}  // namespace tutti
