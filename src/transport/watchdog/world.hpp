#pragma once

#include <span>
#include <vector>

#include "transport/watchdog/socket.hpp"

namespace tutti {

/// Where one rank is.
struct Seat {
  Endpoint endpoint;  ///< Where it listens. Without a host until it does.
  int local_rank = 0;
  int local_ranks = 1;
  static void fields(auto& self, auto& visit) { visit(self.endpoint, self.local_rank, self.local_ranks); }
};

/// What every rank is told once all have joined.
struct World {
  /// The rank that reports if rank 0 is lost: the last one on another host, or else the last.
  int deputy = 0;
  Endpoint deputy_endpoint;
  bool one_host = true;
  std::string packed_hosts;
  static void fields(auto& self, auto& visit) {
    visit(self.deputy, self.deputy_endpoint, self.one_host, self.packed_hosts);
  }
};

/// Each rank's host, with a line for each range of hosts that are numbered in order: how many they are, the ranks on
/// each, how much of the first name is that of the line before, and the rest of it.
std::string pack_hosts(std::span<const std::string> hosts);
std::vector<std::string> unpack_hosts(const std::string& packed);

}  // namespace tutti
