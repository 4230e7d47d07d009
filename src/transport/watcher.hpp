#pragma once

#include <fmt/core.h>

#include "transport/watchdog/faults.hpp"
#include "transport/watchdog/flight_recorder.hpp"
#include "tutti/base/error.hpp"

namespace tutti {

/// Runs steps that wait for other ranks.
struct Watcher {
  FlightRecorder& recorder;
  Faults& faults;

  template <typename Step>
  auto wait(const GroupLog* group, const char* activity, const Step& step) const {
    const FlightRecorder::Waiting waiting(recorder, group, activity);
    try {
      return step();
    } catch (const TransportError& error) {
      raise(error);
      throw;
    }
  }

  [[gnu::cold, gnu::noinline]] void raise(const TransportError& error) const {
    faults.raise(fmt::format("{} failed: {}", recorder.place(), error.what()));
  }
};

}  // namespace tutti
