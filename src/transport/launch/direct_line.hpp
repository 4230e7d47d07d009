#pragma once

// mpiexec stands between the supervisor and its ranks, and drops their output once it is signalled or a rank dies. So
// each rank calls the supervisor, takes its standard output and error, and can be signalled by it from then on.

#include <vector>

#include "transport/watchdog/socket.hpp"

namespace tutti {

class DirectLines {
 public:
  explicit DirectLines(const std::string& token);

  /// Serves the ranks that have called.
  void answer();
  int count() const { return static_cast<int>(lines_.size()); }
  /// Signals the ranks that still run.
  void signal(int number) const;

 private:
  Descriptor listener_;
  std::vector<Descriptor> lines_;
};

/// The rank's side. Does nothing if no supervisor listens.
void open_direct_line(const std::string& token);

}  // namespace tutti
