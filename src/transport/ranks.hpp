#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>

#include "base/option_reader.hpp"
#include "transport/transport.hpp"
#include "transport/watchdog/socket.hpp"

namespace tutti {

enum class TransportKind : std::uint8_t { mpi, gloo, nccl };
inline constexpr std::array<std::string_view, 3> transport_names{"mpi", "gloo", "nccl"};

struct RunningOptions {
  Given<Count> ranks;
  Given<TransportKind> transport;
  double timeout_seconds = 120;
  std::optional<Endpoint> rendezvous;
};

RunningOptions read_running_options(OptionReader& in);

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
/// Check the options before calling this. An error that leaves `body` on any rank ends them all and is shown once, with
/// status 2 for InputError and UnavailableError and 1 otherwise. A process may call this once.
RankOutcome run_ranks(const RunningOptions& options, std::span<const std::string> arguments, const RankNeeds& needs,
                      const std::function<void(Transport&)>& body);

}  // namespace tutti
