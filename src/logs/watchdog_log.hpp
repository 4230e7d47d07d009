#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/warnings.hpp"
#include "tutti/base/dtype.hpp"

// What PyTorch's NCCL watchdog prints when a call times out, and what else a job's output tells of its ranks.

namespace tutti {

/// A call that a rank's watchdog gave up on.
struct Timeout {
  Count rank = 0;             ///< In the job.
  Count position = 0;         ///< In the group, which is what the watchdog calls its rank.
  std::string group;          ///< Its id; empty if the log does not tell.
  std::string purpose;        ///< The group's description; may be empty.
  std::optional<Count> call;  ///< Its number in the group. PyTorch before 1.11 prints none.
  std::string op;             ///< As in ALLREDUCE; may be empty.
  std::optional<Count> in_elems;
  std::optional<Count> out_elems;
};

/// The id of the group of all ranks.
inline constexpr std::string_view default_group = "0";

/// How far a rank is in the group of all ranks. Each prints this once any rank has timed out, from PyTorch 2.3 on.
struct GroupProgress {
  Count enqueued = 0;
  Count completed = 0;
};

struct WatchdogLog {
  std::vector<Timeout> timeouts;  ///< Of the first hang; each rank's earliest call in each group.
  std::map<Count, GroupProgress> progress;
  std::map<Count, std::string> hosts;
  std::map<Count, std::string> errors;  ///< The last that each rank raised, other than for the timeout.
  Count least_ranks = 0;
  bool states_ranks = false;    ///< The job has no more than `least_ranks`.
  bool ranks_are_known = true;  ///< False if several processes print one position, and nothing tells them apart.
  bool drops_lines = false;     ///< Ray has folded similar lines of several ranks into one.
};

bool is_watchdog_log(std::string_view text);

/// The part of a whole job's output that holds it. Only Megatron's starts are told apart, since one rank announces
/// them.
std::string_view last_start_that_hangs(std::string_view text, Warnings& warnings);

/// Takes the output of all ranks, in any number of files.
class WatchdogReader {
 public:
  void read(std::string_view text, std::string_view source);
  WatchdogLog finish(Warnings& warnings);

 private:
  /// One line of a watchdog. Its parts come together by the process that printed them.
  struct Message {
    Timeout timeout;
    std::optional<Count> rank;  ///< By PyTorch's own prefix, from 2.2 on.
    std::optional<Count> task;  ///< By the launcher's label or the file's name. It may be that of a node.
    std::string host;
    std::optional<double> time_s;
    std::optional<Count> limit_ms;
    std::optional<Count> waited_ms;
    std::optional<GroupProgress> progress;
  };

  void take_context(std::string_view line, std::string_view host);
  void take_message(std::string_view text, Message message);
  void keep_first_hang(Warnings& warnings);
  void find_ranks();

  WatchdogLog log_;
  std::vector<Message> messages_;
  std::map<Count, std::string> communicator_hosts_;  ///< In the largest of NCCL's communicators.
  Count largest_communicator_ = 0;
  std::string failed_host_;  ///< Of the entry of torchrun's summary that is being read.
  std::optional<Count> failed_rank_;
  bool is_root_cause_ = false;
};

}  // namespace tutti
