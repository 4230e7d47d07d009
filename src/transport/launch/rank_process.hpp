#pragma once

#include "transport/launch/launcher.hpp"
#include "transport/transport.hpp"

namespace tutti {

struct RankSettings {
  std::string_view transport;
  double timeout_seconds = 0;
  std::optional<Endpoint> rendezvous;
  bool posts = true;
};

/// Throws UnavailableError if the transport's module cannot be loaded.
void require_transport(std::string_view transport);

/// Makes this process the launcher's rank, and returns once `body` has ended on all ranks. If the run fails, rank 0 may
/// throw, and otherwise the process ends.
void run_as_rank(const Launch& launch, const RankSettings& settings, const std::function<void(Transport&)>& body);

}  // namespace tutti
