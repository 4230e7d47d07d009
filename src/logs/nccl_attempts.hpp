#pragma once

#include <span>

#include "logs/benchmark_log.hpp"

namespace tutti {

/// One run of nccl-tests, however it ended.
struct NcclAttempt {
  std::string source;
  BenchmarkRun run;                ///< Has no points if it failed.
  std::vector<std::string> hosts;  ///< Each once, in order of name.
  std::string error;               ///< In the log's own words where it has any. Empty unless the run failed.
  std::string faulty_host;         ///< The only one that reports an error of its own GPU, if there is one.
};

/// The runs in a log of nccl-tests. None if the text is something else.
std::vector<NcclAttempt> read_nccl_attempts(std::string_view text, std::string_view source, Warnings& warnings);

/// A failed run for a file that holds no output of nccl-tests, as when the launcher reaches no host.
NcclAttempt unstarted_attempt(std::string_view text, std::string_view source);

/// A run that fails early lists no hosts. Its file's name tells them, if other files are named after theirs in the
/// same way. Of `unstarted`, only files so named are added to `attempts`.
void find_hosts_in_names(std::vector<NcclAttempt>& attempts, std::span<const NcclAttempt> unstarted);

}  // namespace tutti
