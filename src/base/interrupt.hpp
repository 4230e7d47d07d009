#pragma once

#include <functional>

// Lets a program that embeds tutti stop a long call, as Python does on Ctrl-C.

namespace tutti {

/// While it lives, `check_interrupt` on this thread calls `check`, which stops the work by throwing. What it throws
/// must not be a tutti::Error, so that nothing on the way takes it for bad input.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  std::function<void()> check_;
  const std::function<void()>* outer_;
};

/// Loops that may run for long call this at least every tenth of a second. Without a scope it does nothing.
void check_interrupt();

}  // namespace tutti
