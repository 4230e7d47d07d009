#pragma once

// Rank 0's address is all that the ranks know at first. Each calls there once, opens a listener of its own, says where
// that is and hangs up. Once all have, rank 0 closes the rendezvous and the welcome spreads down the tree.

#include "transport/watchdog/links.hpp"
#include "transport/watchdog/world.hpp"

namespace tutti {

/// How the ranks of a run find each other.
struct RendezvousInfo {
  Endpoint endpoint;
  std::string token;  ///< Tells this run's ranks from strays.
  static void fields(auto& self, auto& visit) { visit(self.endpoint, self.token); }
};

struct Arrival {
  Endpoint rank_0;      ///< Where it listens after the rendezvous.
  Descriptor listener;  ///< On the address by which this rank reaches it.
};

/// The side of a rank other than 0, which calls until it is answered. Throws InputError if it is refused.
Arrival arrive(const RendezvousInfo& rendezvous, int rank, int size, const std::string& host);

/// Rank 0's side.
class Reception {
 public:
  /// Takes the calls that `links` gets on `listener`.
  Reception(RankLinks& links, Descriptor listener, Endpoint endpoint, int size, const std::string& host);

  /// Throws InputError if the caller cannot be a rank of this world.
  void hear_arrival(RankLink& link, std::string_view payload);
  void hear_listening(RankLink& link, std::string_view payload);

  bool is_complete() const { return listening_ == std::ssize(seats_); }
  /// By rank, and empty for those that have not come.
  const std::vector<std::string>& hosts() const { return hosts_; }
  const std::vector<Seat>& seats() const { return seats_; }
  /// Once it is complete.
  World world() const;
  /// Nothing if all have come.
  std::string describe_missing() const;

 private:
  void listen_beside(const std::string& address);
  void count_listener();

  RankLinks& links_;
  Endpoint endpoint_;
  std::string address_;
  std::vector<std::string> hosts_;
  std::vector<Seat> seats_;
  int arrived_ = 1;
  int listening_ = 0;
};

}  // namespace tutti
