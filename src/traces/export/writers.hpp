#pragma once

#include <map>
#include <optional>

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
  explicit GroupNumbers(const Workload& workload);

  Count of(GroupId group, Count rank) const;
  /// By number less one.
  const std::vector<std::vector<Count>>& members() const { return members_; }

 private:
  const Workload& workload_;
  std::map<std::pair<GroupId, Count>, Count> numbers_;
  std::vector<std::vector<Count>> members_;
};

/// Throws InputError if `copies` of each program, with `extra` operations each, are too many to write.
void require_writable_size(const Workload& workload, Count copies, Count extra = 0);

/// A label as one word of letters, digits and ._- that no spreadsheet takes for a formula.
std::string plain_word(std::string_view label);

}  // namespace tutti
