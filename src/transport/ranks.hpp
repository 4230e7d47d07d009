#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>

#include "base/options.hpp"
#include "transport/transport.hpp"

namespace tutti {

inline constexpr std::array<std::string_view, 3> transport_names{"mpi", "gloo", "nccl"};

/// --ranks, --transport, --timeout and --rendezvous.
std::span<const OptionSpec> running_option_specs();

/// What a command asks of its ranks.
struct RankNeeds {
  /// Whether it posts calls or buffers sends. MPI then runs with threads, which makes its small calls slower.
  bool posts = true;
  /// How many to start when there is neither --ranks nor a launcher. With 0, that is bad input.
  int default_ranks = 0;
};

struct RankOutcome {
  /// True on rank 0 alone, which prints the result and gives the run's exit status. Any other process prints nothing
  /// and exits with `status`.
  bool prints = false;
  int status = 0;
};

/// Under mpirun, srun or torchrun, joins the launcher's world and calls `body`. With --ranks N, runs `arguments`, the
/// whole command line, N times on this machine and supervises them; `body` is then called in those processes.
///
///   Report report;
///   const RankOutcome outcome = run_ranks(options, invocation.arguments, {}, [&](Transport& transport) { ... });
///   return outcome.prints ? report : Report{.status = outcome.status, .silent = true};
///
/// Check the options before calling this. An error that leaves `body` on any rank ends them all and is shown once, with
/// status 2 for InputError and UnavailableError and 1 otherwise. A process may call this once.
RankOutcome run_ranks(const Options& options, std::span<const std::string> arguments, const RankNeeds& needs,
                      const std::function<void(Transport&)>& body);

}  // namespace tutti
