#pragma once

#include <memory>
#include <thread>

#include "transport/watchdog/socket.hpp"

namespace tutti {

/// What passes between a rank and the coordinator, with its payload.
enum class CoordinatorMessage : std::uint8_t {
  // From a rank.
  hello,         ///< coordinator_protocol, the token, its rank, the world's size and its host.
  set,           ///< A key, its value and its number of readers.
  get,           ///< A key.
  report_error,  ///< A RankError.
  record,        ///< A RankRecord, answering `ask`.
  finished,      ///< A RankRecord.
  taken_over,    ///< Rank 1 has reported the coordinator's silence, so a coordinator that wakes up has nothing to add.
  // From the coordinator.
  welcome,  ///< Every rank's host.
  value,    ///< Answers `get`.
  beat,     ///< Shows that rank 0 still runs.
  ask,
  diagnosis,  ///< A Diagnosis, which ends the run.
  release,    ///< All have finished, and agree.
};

inline constexpr std::string_view coordinator_protocol = "tutti hub 1";

/// How the ranks of a run find each other.
struct RendezvousInfo {
  Endpoint endpoint;
  std::string token;  ///< Tells this run's ranks from strays.
};

/// A thread of rank 0 to which every rank connects. It is the rendezvous and the store, and when a rank reports an
/// error or vanishes it asks the others where they are and gives the diagnosis. It stops listening once all have
/// joined.
class Coordinator {
 public:
  /// Throws InputError if it cannot listen.
  Coordinator(const RendezvousInfo& rendezvous, int size, double timeout_seconds);
  ~Coordinator();

 private:
  class Server;
  std::unique_ptr<Server> server_;
  std::thread thread_;
};

}  // namespace tutti
