#pragma once

#include <mutex>

#include "cli/command.hpp"
#include "transport/ranks.hpp"

// What the commands that measure on real ranks share.

namespace tutti {

/// Makes the report of the results so far, given why the run ends.
using PartialReport = std::function<Report(std::string_view error)>;

/// Holds what a rank would print if the run failed now.
class KeptResults {
 public:
  explicit KeptResults(Invocation& invocation) : invocation_(invocation) {}

  void keep(PartialReport report);
  /// Prints what was last kept, at most once. Any thread may call it.
  void print(std::string_view error);

 private:
  Invocation& invocation_;
  std::mutex mutex_;
  PartialReport report_;
};

/// Runs `measure` on every rank, and gives rank 0's report there and a silent one elsewhere. If the run fails, what
/// `measure` has kept is printed first. A result file that rank 0 could not write is refused before it starts.
Report report_from_ranks(const Options& options, Invocation& invocation, const RankNeeds& needs,
                         const std::function<Report(Transport&, KeptResults&)>& measure);

/// Says so if CPU ranks outnumber their cores. Every rank calls this.
void warn_if_crowded(Transport& transport, Warnings& warnings);

}  // namespace tutti
