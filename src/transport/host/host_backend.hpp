#pragma once

#include "transport/backend.hpp"

namespace tutti {

struct HostSettings {
  int local_ranks = 1;
  bool posts = true;  ///< Whether the fabric may be called from several threads.
  /// Called around each call as it runs, if set.
  std::function<void(Call&)> before;
  std::function<void(const Call&)> after;
};

/// Adds streams, buffered sends, averages and the missing collectives to a fabric, which must outlive the result.
std::unique_ptr<Backend> make_host_backend(Fabric& fabric, HostSettings settings);

}  // namespace tutti
