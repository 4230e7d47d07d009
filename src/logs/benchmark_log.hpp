#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/collective.hpp"
#include "base/warnings.hpp"
#include "cluster/placement.hpp"

namespace tutti {

struct BenchmarkPoint {
  Count bytes = 0;     ///< The larger of one rank's input and output, as nccl-tests counts it.
  double time_us = 0;  ///< Of one call, out of place.
  Count wrong = 0;     ///< Elements that failed the benchmark's own check; 1 if it does not count them.
};

struct BenchmarkRun {
  std::string tool;                ///< "nccl-tests", "osu", "imb" or "param".
  std::string test;                ///< The tool's own name for it; may be empty.
  std::optional<Collective> op;    ///< Absent if the log does not tell. Tests between pairs of ranks are `send`.
  Count ranks = 0;                 ///< Of one group; 0 if the log does not tell.
  std::vector<std::string> hosts;  ///< By rank; empty if the log does not tell.
  std::string device;              ///< Such as "NVIDIA H100 80GB HBM3"; may be empty.
  std::vector<BenchmarkPoint> points;
  Count all_ranks = 0;    ///< Of the groups that ran at once, if `hosts` does not list them all.
  bool all_send = false;  ///< If `op` is `send`, every rank sends at once.
  NcclEnvironment nccl;   ///< As far as the log shows it.

  /// Distinct hosts; 0 if the log does not tell.
  Count nodes() const;
  BenchmarkGroup group() const;
};

/// What the user supplies where a log lacks it.
struct BenchmarkLogOptions {
  std::optional<Collective> op;
  std::optional<Count> gpus;
};

/// Whether the text, or the start of it, is the output of one of the tools below.
bool is_benchmark_log(std::string_view text);

/// The runs in the output of nccl-tests (text or JSON), OSU, Intel MPI Benchmarks or PARAM, each with at least one
/// point. What neither the log nor the options give is warned of.
/// Throws InputError, naming `source` and the line, if a row is malformed or there is none.
std::vector<BenchmarkRun> parse_benchmark_log(std::string_view text, std::string_view source,
                                              const BenchmarkLogOptions& options, Warnings& warnings);

}  // namespace tutti
