#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "cluster/cluster.hpp"

// Fits constants to measured times. `tutti calibrate` and scripts/refit differ only in what they leave open.

namespace tutti {

/// A constant that the fit may move. Several may name one constant, and their steps then add up: one for all devices
/// and one for each family make a family with few measurements follow the others.
struct Unknown {
  std::string key;        ///< As in a cluster file; "*.launch_us" stands for that of every framework.
  double spread = 0;      ///< How far it is expected to be off: the deviation of its logarithm.
  std::string scope;      ///< A device, a family or a network. Empty for all.
  bool may_jump = false;  ///< Usually within its spread, but sometimes far off: a Cauchy prior, not a normal one.
};

/// How far each unknown moves from what a cluster holds. A step never takes a constant out of its bounds.
class Adjustment {
 public:
  Adjustment() = default;
  /// Without any step yet. Throws InputError for an unknown key.
  explicit Adjustment(std::vector<Unknown> unknowns);

  void apply_to(Cluster& cluster) const;
  /// What `apply_to` would make of a constant if there were no unknowns after `last`.
  double value(const Constant& constant, const Cluster& cluster, std::size_t last = SIZE_MAX) const;
  /// Of that value, in its unit. 0 if the fit did not leave it open.
  double standard_error(const Constant& constant, const Cluster& cluster, std::size_t last = SIZE_MAX) const;

  const std::vector<Unknown>& unknowns() const { return unknowns_; }
  const std::vector<double>& steps() const { return steps_; }

 private:
  friend class Fitter;

  /// A constant of one cluster, and the unknowns that move it.
  struct Parameter {
    const Constant* constant = nullptr;
    std::vector<std::size_t> unknowns;
  };
  std::vector<Parameter> parameters_of(const Cluster& cluster) const;
  std::vector<std::size_t> unknowns_of(const Constant& constant, const Cluster& cluster, std::size_t last) const;

  std::vector<Unknown> unknowns_;
  std::vector<std::vector<const Constant*>> constants_;  ///< By unknown.
  std::vector<double> steps_;
  std::vector<double> covariance_;  ///< Of the steps, row by row. Empty before a fit.
};

struct Observation {
  Cluster cluster;        ///< Before the adjustment.
  std::string framework;  ///< The only one whose constants bear on it.
  std::function<double(const Cluster&)> predict_s;
  double measured_s = 0;
  double weight = 1;   ///< How many independent measurements it counts for.
  Traits traits;       ///< Of a training run.
  std::string origin;  ///< Likewise: its row or its name.
};

/// Of one observation's log error, by unknown.
using JacobianRow = std::vector<std::pair<std::size_t, double>>;

struct FitOptions {
  double noise = 0.03;      ///< The relative error beyond which a measurement's pull stops growing.
  double tolerance = 1e-3;  ///< The fit ends once a round gains less than this share of the loss.
  /// For repeated fits to the same observations under other weights. The first fit leaves its last Jacobian here, and
  /// the others search along that, which saves most of their predictions. May be null.
  std::vector<JacobianRow>* shared_jacobian = nullptr;
};

/// The most probable steps, searched from those of `start`.
Adjustment fit_unknowns(std::span<const Observation> observations, Adjustment start, const FitOptions& options = {});

/// Predicted over measured, less one.
double error_of(const Observation& observation, const Adjustment& adjustment = {});

/// The share by which the larger of the two exceeds the smaller.
inline double larger_over_smaller(double error) { return error < 0 ? -error / (1 + error) : error; }

/// The value that this share of the errors' magnitudes lies below; 0 if there are none.
double error_quantile(std::vector<double> errors, double share);

}  // namespace tutti
