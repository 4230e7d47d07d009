#pragma once

#include <array>
#include <csignal>

#include "transport/watchdog/socket.hpp"

namespace tutti {

/// While it lives, Ctrl-C, SIGTERM and SIGHUP do not end the process but make a descriptor readable. One at a time.
class Interrupts {
 public:
  Interrupts();
  Interrupts(const Interrupts&) = delete;
  ~Interrupts();

  int descriptor() const { return event_.get(); }
  /// Whether one has come since the last call.
  bool take() const;

 private:
  static constexpr std::array<int, 3> numbers{SIGINT, SIGTERM, SIGHUP};

  Descriptor event_;
  std::array<struct sigaction, numbers.size()> earlier_{};
};

}  // namespace tutti
