#pragma once

#include <iosfwd>
#include <map>
#include <optional>
#include <tuple>

#include "cluster/cost.hpp"
#include "workload/workload.hpp"

// A writer for each of the other tools' formats, and what they share. Each warns of what its format cannot hold.

namespace tutti {

void write_aicb(const Workload& workload, const std::string& path, const Cluster* cluster, Warnings& warnings);
void write_simai(const Workload& workload, const std::string& path, const Cluster* cluster, Warnings& warnings);
void write_aiob(const Workload& workload, const std::string& path, const Cluster* cluster, Warnings& warnings);
/// What `write_simai` does with a step of inference.
void write_simai_inference(const Workload& workload, const std::string& path, const Cluster* cluster,
                           Warnings& warnings);
/// Throws InputError unless the workload is such a step.
void write_vidur(const Workload& workload, const std::string& path, const Cluster* cluster, Warnings& warnings);
void write_chakra(const Workload& workload, const std::string& folder, const Cluster* cluster, Warnings& warnings);
void write_param_traces(const Workload& workload, const std::string& folder, const Cluster* cluster,
                        Warnings& warnings);

/// Kernel times on a cluster. Without one, only measured kernels have a time.
class KernelTimes {
 public:
  KernelTimes(const Workload& workload, const Cluster* cluster, Warnings& warnings);

  /// 0, with a warning, if it has none.
  double seconds(const Kernel& kernel);

 private:
  std::optional<CostModel> costs_;
  Warnings& warnings_;
  bool warned_ = false;
};

/// Counts the calls that a format has no way to write.
class Omissions {
 public:
  void add(const Workload& workload, const Comm& comm);
  void report(std::string_view format, Warnings& warnings) const;

 private:
  std::map<std::pair<Collective, std::string_view>, std::pair<Count, double>> calls_and_bytes_;
};

/// The call with every member's share as large as the largest.
Comm evened(const Workload& workload, Comm comm, Warnings& warnings);

/// Numbers each instance of each group from 1, in the order of the ranks.
class GroupNumbers {
 public:
  /// With `pairs`, sends and receives are in groups of their two ranks.
  explicit GroupNumbers(const Workload& workload, bool pairs = false);

  /// Of the group in which the rank makes the call.
  Count of(const Comm& comm, Count rank) const { return numbers_.at(key_of(comm, rank)); }
  /// By number less one.
  const std::vector<std::vector<Count>>& members() const { return members_; }
  /// The file `group_file`.
  void write(std::ostream& out) const;

 private:
  using Key = std::tuple<GroupId, Count, Count>;  ///< With the first member, and a pair's second or else -1.
  Key key_of(const Comm& comm, Count rank) const;

  const Workload& workload_;
  bool pairs_;
  std::map<Key, Count> numbers_;
  std::vector<std::vector<Count>> members_;
};

// These two throw InputError for an export that the readers would refuse.
/// For `copies` of each program.
void require_writable_size(const Workload& workload, Count copies);
/// For a file that is read whole.
void require_readable_size(std::string_view format, Count bytes, Count values = 0);

/// A label as one word of letters, digits and ._- that no spreadsheet takes for a formula.
std::string plain_word(std::string_view label);

}  // namespace tutti
