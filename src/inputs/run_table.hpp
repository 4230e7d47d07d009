#pragma once

#include <map>
#include <string>
#include <vector>

#include "inputs/last_read.hpp"
#include "job/job.hpp"
#include "plan/run_calibration.hpp"

// Tables with a job or a collective in each row. A column is the option of the same name.

namespace tutti {

struct TableRow {
  std::string id;     ///< The row's own, or its number from 1.
  std::string where;  ///< The file and the line, for messages.
  Options options;    ///< The cells that are not empty, and beneath them the flags given beside the table.
};

/// Whether a column says where a row came from or what was measured, and so has no bearing on its prediction.
bool is_label_column(std::string_view name);

/// Each warns of columns that are neither options nor known labels and results, and throws InputError without a row.
std::vector<TableRow> read_run_table(const std::string& path, const Options& flags, Warnings& warnings);
std::vector<TableRow> read_collective_table(const std::string& path, const Options& flags, Warnings& warnings);
std::vector<TableRow> read_kernel_table(const std::string& path, const Options& flags, Warnings& warnings);

/// Makes rows' clusters, and reads each cluster file once.
class RowClusters {
 public:
  RowClusters() = default;
  /// Every row starts from this cluster, whatever it names.
  explicit RowClusters(Cluster base) : base_(std::move(base)) {}

  Cluster of(const TableRow& row, Warnings& warnings);

 private:
  Cluster read(const Options& options, Warnings& warnings);

  LastRead<Cluster> last_;
  std::optional<Cluster> base_;
  std::map<std::string, Cluster, std::less<>> named_;
};

/// Leaves `seconds` at 0. `sendrecv`, where each rank sends to the next, is a send over the slowest link on the way.
MeasuredCollective collective_of_row(const TableRow& row, const Cluster& cluster);

/// The rows that have a step_time_s. Throws InputError, naming the line, if one of them is bad or there is none.
std::vector<Observation> observe_run_rows(std::span<const TableRow> rows, RowClusters& clusters, Warnings& warnings);

}  // namespace tutti
