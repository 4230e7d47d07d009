#pragma once

#include "transport/backend.hpp"
#include "transport/watch/ledger.hpp"

namespace tutti {

/// Ends a run that has gone wrong.
class Faults {
 public:
  virtual ~Faults() = default;
  /// A call has failed on this rank. Throws, or ends the process.
  [[noreturn]] virtual void raise(const std::string& message) = 0;
  /// An error is unwinding the rank's stack while calls may be in flight. Returns whether they have been stopped; if
  /// not, what they use must be left alone.
  virtual bool abandon() = 0;
  /// As Transport::on_fault.
  virtual void on_fault(std::function<void(std::string_view)> keep) = 0;
};

/// All of it must outlive the transport.
struct TransportParts {
  std::string_view name;
  int rank = 0;
  std::vector<std::string> hosts;
  double timeout_seconds = 0;
  Backend* backend = nullptr;
  Fabric* control = nullptr;
  Ledger* ledger = nullptr;
  Faults* faults = nullptr;
};

/// What every transport shares: it checks each call, notes it in the ledger and passes its errors to `faults`. All
/// ranks call this together.
std::unique_ptr<Transport> make_watched_transport(TransportParts parts);

}  // namespace tutti
