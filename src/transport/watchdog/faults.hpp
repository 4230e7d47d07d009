#pragma once

#include <functional>
#include <string>
#include <string_view>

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

}  // namespace tutti
