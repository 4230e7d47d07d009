#pragma once

#include <functional>
#include <string>
#include <vector>

#include "transport/backend.hpp"
#include "transport/transport.hpp"

namespace tutti {

struct ThreadWorld {
  int ranks = 2;
  double timeout_seconds = 20;
  /// One for each rank. By default all are on "localhost".
  std::vector<std::string> hosts;

  // For tests of what checks the data or the timing. Each is called with the rank in the world, on whichever thread
  // runs the call, and never for the control channel or a group's creation.
  /// May delay a call, or misroute it by changing its peer or buffers.
  std::function<void(int rank, Call& call)> before;
  /// May corrupt what arrived.
  std::function<void(int rank, const Call& call)> after;
};

/// Calls `body` on a thread for each rank, over a transport that copies within this process. The first error on any
/// rank stops the others, and is thrown here. A send blocks until it is received, however small.
void run_on_threads(const ThreadWorld& world, const std::function<void(Transport&)>& body);

/// As run_on_threads, but each rank's calls go to a back end that `open` makes on that rank's thread.
void run_backend_on_threads(const ThreadWorld& world, std::string_view name,
                            const std::function<std::unique_ptr<Backend>(int rank, Store& store)>& open,
                            const std::function<void(Transport&)>& body);

}  // namespace tutti
