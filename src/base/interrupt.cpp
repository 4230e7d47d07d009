#include "base/interrupt.hpp"

#include <utility>

namespace tutti {
namespace {

thread_local const std::function<void()>* interrupt_check = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(interrupt_check, &check_)) {}

InterruptScope::~InterruptScope() { interrupt_check = outer_; }

void check_interrupt() {
  if (interrupt_check != nullptr) (*interrupt_check)();
}

}  // namespace tutti
