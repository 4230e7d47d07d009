#pragma once

#include <functional>

#include "transport/watchdog/rendezvous.hpp"

namespace tutti {

/// Gives an environment variable, or nothing if it is unset or empty.
using Environment = std::function<std::string(const char* name)>;
std::string process_environment(const char* name);

/// What a launcher told this process.
struct Launch {
  std::string_view launcher;  ///< "torchrun", "mpirun", "srun", or "tutti" for --ranks.
  int rank = 0;
  int size = 1;
  bool one_host = false;
  std::string job;  ///< The same on all ranks, and unlike other jobs'.
};

/// The innermost launcher, if any. Throws InputError if its variables make no sense.
std::optional<Launch> find_launch(const Environment& environment);

/// Whether a variable would make a process take itself for a rank.
bool is_launcher_variable(std::string_view name);

/// HOST:PORT, or [ADDRESS]:PORT for IPv6.
std::optional<Endpoint> parse_endpoint(std::string_view text);

/// A socket of this host, named after the token.
RendezvousInfo local_rendezvous(const std::string& token);

/// Where ranks meet without MPI: the address given, a socket of their one host, or an address that follows from the
/// launcher's. There may be none.
std::optional<RendezvousInfo> rendezvous_of(const Launch& launch, const std::optional<Endpoint>& given,
                                            const Environment& environment);

}  // namespace tutti
