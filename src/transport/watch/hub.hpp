#pragma once

#include <memory>
#include <thread>

#include "transport/watch/socket.hpp"

namespace tutti {

/// What passes between a rank and the hub, with its payload.
enum class HubMessage : std::uint8_t {
  // From a rank.
  hello,       ///< hub_protocol, the token, its rank, the world's size and its host.
  set,         ///< A key, its value and its number of readers.
  get,         ///< A key.
  complain,    ///< A Complaint.
  record,      ///< A RankRecord, answering `ask`.
  finished,    ///< A RankRecord.
  taken_over,  ///< Rank 1 has reported the hub's silence, so a hub that wakes up has nothing to add.
  // From the hub.
  welcome,  ///< Every rank's host.
  value,    ///< Answers `get`.
  beat,     ///< Shows that rank 0 still runs.
  ask,
  verdict,  ///< A Verdict, which ends the run.
  release,  ///< All have finished, and agree.
};

inline constexpr std::string_view hub_protocol = "tutti hub 1";

/// How the ranks of a run find each other.
struct Meeting {
  Endpoint endpoint;
  std::string token;  ///< Tells this run's ranks from strays.
};

/// A thread of rank 0 to which every rank connects. It is the rendezvous and the store, and when a rank complains or
/// vanishes it asks the others where they are and gives the verdict. It stops listening once all have joined.
class Hub {
 public:
  /// Throws InputError if it cannot listen.
  Hub(const Meeting& meeting, int size, double timeout_seconds);
  ~Hub();

 private:
  class Server;
  std::unique_ptr<Server> server_;
  std::thread thread_;
};

}  // namespace tutti
