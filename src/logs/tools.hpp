#pragma once

#include <span>

#include "logs/benchmark_log.hpp"
#include "tutti/base/value.hpp"

// A reader for each benchmark tool. They give what the log says; parse_benchmark_log completes and checks it.

namespace tutti::logs {

using Words = std::vector<std::string_view>;

struct LoggedRun {
  BenchmarkRun run;
  bool sizes_per_member = false;  ///< The sizes are one member's share, still to be multiplied by the ranks.
};

/// The words of a line, without the labels that mpirun, srun and torchrun put before it.
Words words_of(std::string_view line);

/// Whether a line opens a run or a table of any of the tools, and so ends the table before it.
bool opens_run(std::string_view line);

/// The word after the first `key`; empty if there is none.
std::string_view word_after(std::span<const std::string_view> words, std::string_view key);

/// NCCL_ALGO and NCCL_PROTO, as NCCL's own messages or an echoed command give them. Warns of a value that cannot be
/// used, and of one that changes within the log.
NcclEnvironment stated_nccl_environment(std::string_view text, std::string_view source, Warnings& warnings);

std::vector<LoggedRun> read_nccl_tests(std::string_view text, std::string_view source, Warnings& warnings);
std::vector<LoggedRun> read_nccl_tests_json(const Value& document, std::string_view source, Warnings& warnings);
std::vector<LoggedRun> read_osu(std::string_view text, std::string_view source, Warnings& warnings);
std::vector<LoggedRun> read_imb(std::string_view text, std::string_view source, Warnings& warnings);
std::vector<LoggedRun> read_param_output(std::string_view text, std::string_view source, Warnings& warnings);

/// Whether MPI's benchmarks give this operation's size for one member.
constexpr bool mpi_sizes_per_member(std::optional<Collective> op) {
  return op == Collective::all_gather || op == Collective::all_to_all || op == Collective::gather ||
         op == Collective::scatter;
}

}  // namespace tutti::logs
