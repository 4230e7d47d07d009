#include "transport/watchdog/signals.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

namespace tutti {
namespace {

std::atomic<int> interrupt_event{-1};  // A handler can reach nothing but a global.

void note_interrupt(int /*number*/) {
  const int saved = errno;
  const eventfd_t one = 1;
  [[maybe_unused]] const ssize_t written = ::write(interrupt_event, &one, sizeof one);
  errno = saved;
}

}  // namespace

Interrupts::Interrupts() : event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  interrupt_event = event_.get();
  struct sigaction action{};
  action.sa_handler = note_interrupt;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    ::sigaction(numbers[i], nullptr, &earlier_[i]);
    const bool under_nohup = numbers[i] == SIGHUP && earlier_[i].sa_handler == SIG_IGN;
    if (!under_nohup) ::sigaction(numbers[i], &action, nullptr);
  }
}

Interrupts::~Interrupts() {
  for (std::size_t i = 0; i < numbers.size(); ++i) ::sigaction(numbers[i], &earlier_[i], nullptr);
}

bool Interrupts::take() const {
  eventfd_t count = 0;
  return ::eventfd_read(event_.get(), &count) == 0;
}

}  // namespace tutti
