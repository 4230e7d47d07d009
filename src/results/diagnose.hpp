#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/setting.hpp"

namespace tutti {

/// A speed, of which more is better.
struct Rate {
  double measured = 0;
  std::optional<double> expected;  ///< From the cluster.
};

struct RankHealth {
  Rate matmul_gflops;
  Rate memory_gbs;
};

/// Of a link's round trips with one size of message.
struct TripTimes {
  double median_us = 0;
  double slow_us = 0;
};

struct LinkHealth {
  Count rank = 0;
  Count peer = 0;
  Rate gbs;  ///< Of a message there and back, one direction at a time.
  double latency_us = 0;
  Count wrong = 0;
  TripTimes tail;    ///< Of one byte. Slow is the 95th percentile.
  TripTimes spread;  ///< Of the large message. Slow is the upper quartile.
};

enum class HealthTest : std::uint8_t { matmul, memory, local_links, network_links, data };
inline constexpr std::string_view health_test_names[] = {"matmul", "memory", "local_links", "network_links", "data"};

struct Finding {
  enum class Culprit : std::uint8_t { rank, host, link, everything };
  /// For `tail` and `spread`, the two figures are those of the link's TripTimes.
  enum class Symptom : std::uint8_t { rate, tail, spread };

  Culprit culprit = Culprit::rank;
  HealthTest test = HealthTest::matmul;
  std::vector<Count> ranks;  ///< One; those of the host; the link's two ends; or none.
  double measured = 0;       ///< The rate, or for `data` the wrong elements.
  double reference = 0;      ///< What its peers reach, or for `everything` what the cluster promises.
  Symptom symptom = Symptom::rate;
};
inline constexpr std::string_view symptom_names[] = {"rate", "tail", "spread"};
inline constexpr std::string_view culprit_names[] = {"rank", "host", "link", "everything"};

struct DiagnoseResult {
  RunSetting setting;
  std::string cluster;  ///< Empty if nothing is expected.
  Count link_bytes = 0;
  Count rounds = 0;  ///< Of disjoint pairs, in each pass.
  Count passes = 0;
  double tolerance = 0;
  double jitter_us = 0;  ///< By how much a round trip may be late on a healthy link.
  std::vector<RankHealth> ranks;
  std::vector<LinkHealth> links;
  std::vector<Finding> findings;
  std::vector<HealthTest> unjudged;  ///< Measured once, with neither a peer nor a cluster to compare with.
  std::string error;                 ///< Why the run ended early.

  bool healthy() const { return findings.empty() && error.empty(); }
};

}  // namespace tutti
