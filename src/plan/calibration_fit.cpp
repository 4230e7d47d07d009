#include "plan/calibration_fit.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/statistics.hpp"
#include "cluster/presets.hpp"

// Fits a cluster's constants to measured times by nonlinear least squares with priors. The variables are one step for
// each unknown: roughly the logarithm of the factor by which it changes a constant, mapped so that the constant stays
// within its bounds. The residuals are log(predicted / measured), under a pseudo-Huber loss so that one bad measurement
// cannot dominate. A normal or Cauchy prior pulls each step towards zero, so a constant that the measurements say
// nothing about keeps its value. The solver is Levenberg-Marquardt with a finite-difference Jacobian.

namespace tutti {
namespace {

/// A step multiplies the odds between the bounds. It is scaled so that a small step of x changes the value by the
/// share x, except close to a bound.
double value_after_step(const Constant& constant, double value, double step) {
  const double above = value - constant.least;
  const double below = constant.most - value;
  if (step == 0 || above <= 0 || below <= 0) return value;
  const double range = constant.most - constant.least;
  const double scale = std::min(value * range / (above * below), 6.0);
  return constant.least + range / (1 + below / above * std::exp(-scale * step));
}

bool is_framework_section(std::string_view section) { return std::ranges::count(costed_frameworks, section) > 0; }

using SquareMatrix = std::vector<std::vector<double>>;

/// Solves a x = b for a positive definite `a`, which needs no pivoting.
std::vector<double> solve_definite(SquareMatrix a, std::vector<double> b) {
  const std::size_t n = b.size();
  for (std::size_t i = 0; i < n; ++i) {
    for (std::size_t row = i + 1; row < n; ++row) {
      const double factor = a[row][i] / a[i][i];
      for (std::size_t column = i; column < n; ++column) a[row][column] -= factor * a[i][column];
      b[row] -= factor * b[i];
    }
  }
  for (std::size_t i = n; i-- > 0;) {
    for (std::size_t column = i + 1; column < n; ++column) b[i] -= a[i][column] * b[column];
    b[i] /= a[i][i];
  }
  return b;
}

}  // namespace

Adjustment::Adjustment(std::vector<Unknown> unknowns) : unknowns_(std::move(unknowns)), steps_(unknowns_.size()) {
  for (const Unknown& unknown : unknowns_) {
    if (!(unknown.spread > 0)) fail("the spread of {} is {}, but must be above 0", unknown.key, unknown.spread);
    std::vector<const Constant*>& constants = constants_.emplace_back();
    if (!unknown.key.starts_with("*.")) {
      constants.push_back(&constant_named(unknown.key));
      continue;
    }
    for (const std::string_view framework : std::span(costed_frameworks).subspan(1)) {
      constants.push_back(&constant_named(std::string(framework) + unknown.key.substr(1)));
    }
  }
}

std::vector<Adjustment::Parameter> Adjustment::parameters_of(const Cluster& cluster) const {
  const DevicePreset& device = *find_device_preset(cluster.device);
  const NetworkPreset& network = *find_network_preset(cluster.network_kind);
  std::vector<Parameter> parameters;
  for (std::size_t i = 0; i < unknowns_.size(); ++i) {
    if (!in_scope(unknowns_[i].scope, device, network)) continue;
    for (const Constant* constant : constants_[i]) {
      const auto known = std::ranges::find(parameters, constant, &Parameter::constant);
      (known != parameters.end() ? *known : parameters.emplace_back(Parameter{constant})).unknowns.push_back(i);
    }
  }
  return parameters;
}

void Adjustment::apply_to(Cluster& cluster) const {
  for (const Parameter& parameter : parameters_of(cluster)) {
    double step = 0;
    for (const std::size_t unknown : parameter.unknowns) step += steps_[unknown];
    parameter.constant->in(cluster.constants) =
        value_after_step(*parameter.constant, parameter.constant->of(cluster.constants), step);
  }
}

// Minimises the sum of soft absolute log errors and of squared steps over their spreads. Each round linearises the
// predictions by finite differences, solves that problem by reweighted least squares, and damps the step as Levenberg
// and Marquardt do until the real loss falls.
class Fitter {
 public:
  Fitter(std::span<const Observation> observations, Adjustment start, const FitOptions& options)
      : observations_(observations), result_(std::move(start)), options_(options) {
    for (const Observation& observation : observations) {
      auto& parameters = parameters_.emplace_back(result_.parameters_of(observation.cluster));
      const std::string_view own =
          observation.framework.empty() ? costed_frameworks[0] : std::string_view(observation.framework);
      std::erase_if(parameters, [&](const Adjustment::Parameter& parameter) {
        return parameter.constant->section != own && is_framework_section(parameter.constant->section);
      });
    }
  }

  Adjustment run() && {
    errors_ = errors_at(result_.steps_);
    loss_ = loss_of(errors_, result_.steps_);
    if (!std::isfinite(loss_)) fail<Error>("a prediction is zero or not finite, so nothing can be fitted");
    std::vector<JacobianRow> own_jacobian;
    std::vector<JacobianRow>& jacobian = options_.shared_jacobian != nullptr ? *options_.shared_jacobian : own_jacobian;
    const bool given = !jacobian.empty();
    constexpr int most_rounds = 50;
    for (int round = 0, idle_rounds = 0; round < most_rounds && idle_rounds < 2; ++round) {
      if (!given) jacobian = jacobian_at(result_.steps_);
      const double before = loss_;
      descend_along(jacobian);
      idle_rounds = before - loss_ < options_.tolerance * loss_ + 1e-4 ? idle_rounds + 1 : 0;
    }
    return std::move(result_);
  }

 private:
  using Vector = std::vector<double>;

  // The Jacobian costs a prediction for each constant, so it serves for as long as steps gain what they promise.
  void descend_along(const std::vector<JacobianRow>& jacobian) {
    Vector& steps = result_.steps_;
    bool moved = false;
    for (int attempt = 0; attempt < 6; ++attempt) {
      Vector tried = step_from(steps, errors_, jacobian, damping_);
      Vector expected = errors_;
      for (std::size_t row = 0; row < expected.size(); ++row) {
        for (const auto& [i, derivative] : jacobian[row]) expected[row] += derivative * (tried[i] - steps[i]);
      }
      const double promised = loss_ - loss_of(expected, tried);
      if (promised < options_.tolerance * loss_ / 10) {
        damping_ /= 4;
        return;
      }
      Vector tried_errors = errors_at(tried);
      const double gain = loss_ - loss_of(tried_errors, tried);
      const bool kept_promise = gain > promised / 2;
      if (kept_promise || !moved) damping_ *= kept_promise ? 0.4 : 4;
      if (gain > 0) {
        loss_ -= gain;
        steps = std::move(tried);
        errors_ = std::move(tried_errors);
        moved = true;
      }
      if (moved && !kept_promise) return;
    }
  }

  static double step_of(const Adjustment::Parameter& parameter, const Vector& steps) {
    double step = 0;
    for (const std::size_t unknown : parameter.unknowns) step += steps[unknown];
    return step;
  }

  void set_parameter(std::size_t row, const Adjustment::Parameter& parameter, double step, Cluster& cluster) const {
    const double start = parameter.constant->of(observations_[row].cluster.constants);
    parameter.constant->in(cluster.constants) = value_after_step(*parameter.constant, start, step);
  }

  Cluster cluster_at(std::size_t row, const Vector& steps) const {
    Cluster cluster = observations_[row].cluster;
    for (const auto& parameter : parameters_[row]) set_parameter(row, parameter, step_of(parameter, steps), cluster);
    return cluster;
  }

  double log_error(std::size_t row, const Cluster& cluster) const {
    return std::log(observations_[row].predict_s(cluster) / observations_[row].measured_s);
  }

  Vector errors_at(const Vector& steps) const {
    Vector errors;
    for (std::size_t row = 0; row < observations_.size(); ++row) {
      errors.push_back(observations_[row].weight > 0 ? log_error(row, cluster_at(row, steps)) : 0);
    }
    return errors;
  }

  std::vector<JacobianRow> jacobian_at(const Vector& steps) const {
    constexpr double nudge = 0.01;
    std::vector<JacobianRow> all(observations_.size());
    for (std::size_t row = 0; row < all.size(); ++row) {
      if (observations_[row].weight == 0) continue;
      const Observation& observation = observations_[row];
      const auto& predict_s = observation.sketch_s ? observation.sketch_s : observation.predict_s;
      Cluster cluster = cluster_at(row, steps);
      const double time_s = predict_s(cluster);
      for (const auto& parameter : parameters_[row]) {
        const double step = step_of(parameter, steps);
        set_parameter(row, parameter, step + nudge, cluster);
        const double derivative = std::log(predict_s(cluster) / time_s) / nudge;
        set_parameter(row, parameter, step, cluster);
        if (derivative == 0) continue;
        for (const std::size_t unknown : parameter.unknowns) all[row].emplace_back(unknown, derivative);
      }
    }
    return all;
  }

  double loss_of(const Vector& errors, const Vector& steps) const {
    double loss = 0;
    for (std::size_t row = 0; row < errors.size(); ++row) {
      loss += observations_[row].weight * (std::hypot(1.0, errors[row] / options_.noise) - 1);
    }
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const double square = std::pow(steps[i] / result_.unknowns_[i].spread, 2);
      loss += result_.unknowns_[i].may_jump ? std::log1p(square / 2) : square / 2;
    }
    return loss;
  }

  Vector step_from(const Vector& steps, const Vector& errors, const std::vector<JacobianRow>& jacobian,
                   double damping) const {
    const std::size_t n = steps.size();
    Vector increment(n);
    for (int pass = 0; pass < 6; ++pass) {
      SquareMatrix curvature(n, Vector(n));
      Vector descent(n);
      for (std::size_t i = 0; i < n; ++i) {
        const Unknown& unknown = result_.unknowns_[i];
        // The first pass lets it go far, so that a jump is found if there is one.
        const double slack = unknown.may_jump ? std::pow(steps[i] + increment[i], 2) / 2 + (pass == 0 ? 0.1 : 0) : 0;
        const double prior_precision = 1 / (std::pow(unknown.spread, 2) + slack);
        curvature[i][i] = prior_precision * (1 + damping);
        descent[i] = -prior_precision * steps[i];
      }
      for (std::size_t row = 0; row < errors.size(); ++row) {
        double expected = errors[row];
        for (const auto& [i, derivative] : jacobian[row]) expected += derivative * increment[i];
        const double weight = observations_[row].weight / (options_.noise * std::hypot(options_.noise, expected));
        for (const auto& [i, derivative] : jacobian[row]) {
          descent[i] -= weight * derivative * errors[row];
          for (const auto& [j, other] : jacobian[row]) curvature[i][j] += weight * derivative * other;
        }
      }
      increment = solve_definite(std::move(curvature), std::move(descent));
    }
    for (std::size_t i = 0; i < n; ++i) increment[i] += steps[i];
    return increment;
  }

  std::span<const Observation> observations_;
  Adjustment result_;
  FitOptions options_;
  Vector errors_;  ///< Of the logarithms, at the steps so far.
  double loss_ = 0;
  double damping_ = 3;
  std::vector<std::vector<Adjustment::Parameter>> parameters_;  ///< By observation.
};

Adjustment fit_unknowns(std::span<const Observation> observations, Adjustment start, const FitOptions& options) {
  for (const Observation& observation : observations) {
    if (!(observation.measured_s > 0)) fail("a measured time of {} s must be above 0", observation.measured_s);
  }
  return Fitter(observations, std::move(start), options).run();
}

double error_of(const Observation& observation, const Adjustment& adjustment) {
  Cluster cluster = observation.cluster;
  adjustment.apply_to(cluster);
  return observation.predict_s(cluster) / observation.measured_s - 1;
}

double error_quantile(std::vector<double> errors, double share) {
  if (errors.empty()) return 0;
  for (double& error : errors) error = std::abs(error);
  std::ranges::sort(errors);
  return quantile(errors, share);
}

}  // namespace tutti
