#pragma once

#include <algorithm>
#include <limits>

#include "cluster/cost.hpp"

namespace tutti {

inline constexpr double long_ago = -std::numeric_limits<double>::infinity();

/// A rank's two clocks. The host issues work ahead of the device, and never falls behind it without holding it up.
struct Clocks {
  double host_s = 0;
  double device_s = 0;
};

/// What a stretch of a program does to the clocks when nothing runs beside it. Each clock ends at the later of two
/// times, one counted from each clock's start, so spans compose exactly, as matrices do in max-plus algebra.
struct Span {
  double host_after_host = 0;
  double host_after_device = long_ago;  ///< Finite if the host waits for the device on the way.
  double device_after_host = 0;
  double device_after_device = 0;  ///< The span's length if the host is far ahead.

  double kernel_s = 0;  ///< The part that traffic beside it slows.
  PerLink wire_s{};
  PerLink bytes{};

  static Span of(const Cost& cost) {
    return {.host_after_host = cost.host_s,
            .device_after_host = cost.host_s + cost.held_s + cost.device_s,
            .device_after_device = cost.held_s + cost.device_s,
            .wire_s = cost.wire_s,
            .bytes = cost.bytes};
  }

  Clocks after(Clocks start) const {
    return {std::max(start.host_s + host_after_host, start.device_s + host_after_device),
            std::max(start.host_s + device_after_host, start.device_s + device_after_device)};
  }

  void set_clocks(Clocks after_host, Clocks after_device) {
    host_after_host = after_host.host_s;
    device_after_host = after_host.device_s;
    host_after_device = after_device.host_s;
    device_after_device = after_device.device_s;
  }

  void add_traffic(const PerLink& more_wire_s, const PerLink& more_bytes) {
    for (std::size_t link = 0; link < link_kinds; ++link) {
      wire_s[link] += more_wire_s[link];
      bytes[link] += more_bytes[link];
    }
  }

  void add_work(const Span& more) {
    kernel_s += more.kernel_s;
    add_traffic(more.wire_s, more.bytes);
  }

  void append(Span next) {
    set_clocks(next.after({host_after_host, device_after_host}), next.after({host_after_device, device_after_device}));
    add_work(next);
  }

  Span repeated(Count times) const {
    Span result = *this;
    Span power = *this;
    for (Count left = times - 1; left > 0; left /= 2) {
      if (left % 2 == 1) result.append(power);
      power.append(power);
    }
    return result;
  }
};

}  // namespace tutti
