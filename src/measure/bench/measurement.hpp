#pragma once

#include "base/warnings.hpp"
#include "measure/bench/session.hpp"

namespace tutti {

/// One kind of measurement.
class Measurement {
 public:
  virtual ~Measurement() = default;

  /// What this rank needs of the session's memory. It is asked for every case before any is run.
  virtual Footprint footprint(const BenchCase& what) = 0;
  /// A row for each group.
  virtual std::vector<BenchPoint> run(const BenchCase& what) = 0;
};

/// A call by itself.
std::unique_ptr<Measurement> plain_measurement(BenchSession& session);
/// Latency and bandwidth within groups of two.
std::unique_ptr<Measurement> pair_measurement(BenchSession& session);
/// A GEMM or an embedding look-up by itself.
std::unique_ptr<Measurement> compute_measurement(BenchSession& session, const BenchOp& op, Warnings& warnings);
/// A call with the plan's `beside`: each alone, then together.
std::unique_ptr<Measurement> overlap_measurement(BenchSession& session, std::span<const BenchCase> cases,
                                                 Warnings& warnings);
/// An all-reduce or all-to-all of fp32 values, sent in fewer bits.
std::unique_ptr<Measurement> quantised_measurement(BenchSession& session, Warnings& warnings);

}  // namespace tutti
