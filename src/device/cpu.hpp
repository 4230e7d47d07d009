#pragma once

#include <chrono>

#include "device/device.hpp"

namespace tutti {

/// The CPU's event: the time at which it was recorded.
class CpuEvent final : public Event {
 public:
  void record(Stream /*stream*/ = {}) override { time_ = std::chrono::steady_clock::now(); }
  void hold(Stream /*stream*/) const override {}
  bool reached() const override { return true; }
  double seconds_since(const Event& earlier) const override {
    return std::chrono::duration<double>(time_ - static_cast<const CpuEvent&>(earlier).time_).count();
  }

 private:
  std::chrono::steady_clock::time_point time_;
};

}  // namespace tutti
