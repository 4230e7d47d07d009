#pragma once

#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "traces/recognise.hpp"
#include "workload/workload.hpp"

// Other tools' files list what ranks did, and leave much unsaid. Readers copy them into a trace, gaps and all, which
// is enough to summarise them; `assemble` turns one without gaps into a workload.

namespace tutti {

inline constexpr Count unlisted = -1;

/// A group's members. Copies share one list, so that N ranks of one group do not take N x N numbers.
class RankList {
 public:
  RankList() = default;
  RankList(std::vector<Count> ranks);  // NOLINT(*-explicit-*): it stands for the vector.

  const std::vector<Count>& ranks() const;
  auto begin() const { return ranks().begin(); }
  auto end() const { return ranks().end(); }
  std::size_t size() const { return ranks().size(); }
  bool empty() const { return ranks().empty(); }
  Count operator[](std::size_t position) const { return ranks()[position]; }
  /// -1 if it is empty.
  Count highest() const { return highest_; }
  bool operator<(const RankList& other) const { return ranks_ != other.ranks_ && ranks() < other.ranks(); }

 private:
  std::shared_ptr<const std::vector<Count>> ranks_;
  Count highest_ = -1;
};

struct TraceGroup {
  std::string id;           ///< The file's name for it, which --group takes.
  std::string description;  ///< Its purpose, if the file says.
  Count size = 0;           ///< 0 if unknown.
  RankList members;         ///< Empty if unknown, or given by `axes`.
  std::vector<Axis> axes;   ///< If the format names groups by role.
  bool everyone = false;    ///< All ranks, however many those turn out to be.
  std::string lack;         ///< Why the members are unknown, and what supplies them.

  std::string name() const;
};

struct TraceEntry {
  enum class Kind : std::uint8_t { call, wait, compute };
  enum class Peer : std::uint8_t { unknown, position, rank, offset };
  enum class Progress : std::uint8_t { queued, started, finished };
  static constexpr std::uint32_t no_detail = ~std::uint32_t{0};
  static constexpr Count never_awaited = -2;

  Kind kind = Kind::call;
  Collective op = Collective::barrier;
  DType dtype = DType::uint8;
  Peer peer_is = Peer::unknown;
  Progress progress = Progress::finished;
  bool batch_continues = false;
  std::uint32_t group = 0;
  std::uint32_t detail = no_detail;  ///< A call's splits, or a kernel's shape.
  Count peer = 0;                    ///< Or the root.
  Count in_elems = unlisted;
  Count out_elems = unlisted;
  Count request = unlisted;   ///< Joins a posted call to its wait. A call without one blocks.
  Count sequence = unlisted;  ///< The call's number in its group, the same on every member.
  double start_s = -1;        ///< By the host's clock; negative if unknown.
  double seconds = -1;        ///< Negative if unknown.
  std::string_view label;

  bool is_call() const { return kind == Kind::call; }
};

struct ListedSplits {
  std::vector<Count> send;
  std::vector<Count> recv;
};

/// What one file, or one section of it, lists.
struct RankTrace {
  std::string source;
  std::string host;
  Count rank = unlisted;
  Count span = 1;         ///< Ranks from `rank` on that do the same.
  Count world = 0;        ///< All ranks of the job; 0 if the file does not say.
  Count least_world = 0;  ///< What the file implies, which serves if nothing else does.
  std::deque<TraceEntry> entries;
  std::vector<std::size_t> step_starts;  ///< What precedes the first is set-up. Without any, all is one step.
  std::vector<TraceGroup> groups;
  std::vector<ListedSplits> splits;
  std::vector<Kernel> kernels;
  std::map<std::string, std::uint32_t, std::less<>> group_index;
  std::unique_ptr<std::set<std::string, std::less<>>> labels;

  /// The index of the group, which is added if it is new.
  std::uint32_t group(std::string_view id);
  /// The same for the group of all ranks.
  std::uint32_t world_group();
  /// A view that lasts as long as this trace.
  std::string_view keep(std::string_view label);

  void add_time(std::string_view label, double seconds);
  void add_kernel(std::string_view label, const Kernel& kernel);
  void add_wait(Count request);
  /// Does nothing if both are empty.
  void set_splits(TraceEntry& call, std::vector<Count> send, std::vector<Count> recv);
  /// Makes the calls that no later wait names blocking.
  void block_unawaited_calls();

  /// The larger of the call's input and output, as far as the file tells.
  Count bytes_of_call(const TraceEntry& call) const;
};

struct Trace {
  std::string source;
  FileKind kind = FileKind::unknown;
  Count ranks = 0;               ///< 0 if unknown.
  bool ranks_implied = false;    ///< `ranks` is only the least that the file allows.
  std::vector<RankTrace> parts;  ///< By rising rank; never empty.

  /// Whether every rank is listed.
  bool complete() const { return std::ssize(parts) * parts.front().span == ranks; }
};

/// A call of a format that gives bytes and no type. They become bf16, or single bytes if their number is odd.
/// `bytes` is the larger of input and output.
TraceEntry call_of_bytes(Collective op, Count bytes, std::optional<DType> dtype = {});

/// The same where `bytes` is the input, or a receive's output.
TraceEntry call_of_input_bytes(Collective op, Count bytes, std::optional<DType> dtype = {});

/// The axes of the role that gives these ranks their group, if there is one.
std::optional<std::vector<Axis>> role_of_members(const std::vector<Count>& members, Count ranks);

}  // namespace tutti
