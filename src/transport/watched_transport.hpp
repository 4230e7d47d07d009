#pragma once

#include "transport/backend.hpp"
#include "transport/watchdog/faults.hpp"
#include "transport/watchdog/flight_recorder.hpp"

namespace tutti {

/// All of it must outlive the transport.
struct TransportParts {
  std::string_view name;
  int rank = 0;
  std::vector<std::string> hosts;
  double timeout_seconds = 0;
  Backend* backend = nullptr;
  Fabric* fabric = nullptr;  ///< Carries Control's messages. Without one, `messenger` does.
  FlightRecorder* recorder = nullptr;
  Faults* faults = nullptr;
  Messenger* messenger = nullptr;
  int deputy = 0;
};

/// What every transport shares: it checks each call, notes it in the flight recorder and passes its errors to `faults`.
/// All ranks call this together.
std::unique_ptr<Transport> make_watched_transport(TransportParts parts);

}  // namespace tutti
