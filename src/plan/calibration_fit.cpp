#include "plan/calibration_fit.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/statistics.hpp"
#include "cluster/presets.hpp"

namespace tutti {
namespace {

/// A move multiplies the odds between the bounds. It is scaled so that a small move of x changes the value by the
/// share x, except close to a bound.
double moved_value(const Constant& constant, double value, double move) {
  const double above = value - constant.least;
  const double below = constant.most - value;
  if (move == 0 || above <= 0 || below <= 0) return value;
  const double range = constant.most - constant.least;
  const double scale = std::min(value * range / (above * below), 6.0);
  return constant.least + range / (1 + below / above * std::exp(-scale * move));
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

Adjustment::Adjustment(std::vector<Unknown> unknowns) : unknowns_(std::move(unknowns)), moves_(unknowns_.size()) {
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

std::vector<Adjustment::Lever> Adjustment::levers_of(const Cluster& cluster) const {
  const DevicePreset& device = *find_device_preset(cluster.device);
  const NetworkPreset& network = *find_network_preset(cluster.network_kind);
  std::vector<Lever> levers;
  for (std::size_t i = 0; i < unknowns_.size(); ++i) {
    if (!in_scope(unknowns_[i].scope, device, network)) continue;
    for (const Constant* constant : constants_[i]) {
      const auto known = std::ranges::find(levers, constant, &Lever::constant);
      (known != levers.end() ? *known : levers.emplace_back(Lever{constant})).unknowns.push_back(i);
    }
  }
  return levers;
}

void Adjustment::apply_to(Cluster& cluster) const {
  for (const Lever& lever : levers_of(cluster)) {
    double move = 0;
    for (const std::size_t unknown : lever.unknowns) move += moves_[unknown];
    lever.constant->in(cluster.constants) = moved_value(*lever.constant, lever.constant->of(cluster.constants), move);
  }
}

// Minimises the sum of soft absolute log errors and of squared moves over their spreads. Each round linearises the
// predictions by finite differences, solves that problem by reweighted least squares, and damps the step as Levenberg
// and Marquardt do until the real loss falls.
class Fitter {
 public:
  Fitter(std::span<const Observation> observations, Adjustment start, const FitOptions& options)
      : observations_(observations), result_(std::move(start)), options_(options) {
    for (const Observation& observation : observations) {
      auto& levers = levers_.emplace_back(result_.levers_of(observation.cluster));
      const std::string_view own =
          observation.framework.empty() ? costed_frameworks[0] : std::string_view(observation.framework);
      std::erase_if(levers, [&](const Adjustment::Lever& lever) {
        return lever.constant->section != own && is_framework_section(lever.constant->section);
      });
    }
  }

  Adjustment run() && {
    errors_ = errors_at(result_.moves_);
    loss_ = loss_of(errors_, result_.moves_);
    if (!std::isfinite(loss_)) fail<Error>("a prediction is zero or not finite, so nothing can be fitted");
    std::vector<Slopes> own_slopes;
    std::vector<Slopes>& slopes = options_.shared_slopes != nullptr ? *options_.shared_slopes : own_slopes;
    const bool given = !slopes.empty();
    constexpr int most_rounds = 50;
    for (int round = 0, idle_rounds = 0; round < most_rounds && idle_rounds < 2; ++round) {
      if (!given) slopes = slopes_at(result_.moves_);
      const double before = loss_;
      descend_along(slopes);
      idle_rounds = before - loss_ < options_.tolerance * loss_ + 1e-4 ? idle_rounds + 1 : 0;
    }
    return std::move(result_);
  }

 private:
  using Vector = std::vector<double>;

  // Slopes cost a prediction for each constant, so they serve for as long as steps gain what they promise.
  void descend_along(const std::vector<Slopes>& slopes) {
    Vector& moves = result_.moves_;
    bool moved = false;
    for (int attempt = 0; attempt < 6; ++attempt) {
      Vector tried = step_from(moves, errors_, slopes, damping_);
      Vector expected = errors_;
      for (std::size_t row = 0; row < expected.size(); ++row) {
        for (const auto& [i, slope] : slopes[row]) expected[row] += slope * (tried[i] - moves[i]);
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
        moves = std::move(tried);
        errors_ = std::move(tried_errors);
        moved = true;
      }
      if (moved && !kept_promise) return;
    }
  }

  static double move_of(const Adjustment::Lever& lever, const Vector& moves) {
    double move = 0;
    for (const std::size_t unknown : lever.unknowns) move += moves[unknown];
    return move;
  }

  void set_lever(std::size_t row, const Adjustment::Lever& lever, double move, Cluster& cluster) const {
    const double start = lever.constant->of(observations_[row].cluster.constants);
    lever.constant->in(cluster.constants) = moved_value(*lever.constant, start, move);
  }

  Cluster cluster_at(std::size_t row, const Vector& moves) const {
    Cluster cluster = observations_[row].cluster;
    for (const auto& lever : levers_[row]) set_lever(row, lever, move_of(lever, moves), cluster);
    return cluster;
  }

  double log_error(std::size_t row, const Cluster& cluster) const {
    return std::log(observations_[row].predict_s(cluster) / observations_[row].measured_s);
  }

  Vector errors_at(const Vector& moves) const {
    Vector errors;
    for (std::size_t row = 0; row < observations_.size(); ++row) {
      errors.push_back(observations_[row].weight > 0 ? log_error(row, cluster_at(row, moves)) : 0);
    }
    return errors;
  }

  std::vector<Slopes> slopes_at(const Vector& moves) const {
    constexpr double nudge = 0.01;
    std::vector<Slopes> all(observations_.size());
    for (std::size_t row = 0; row < all.size(); ++row) {
      if (observations_[row].weight == 0) continue;
      const Observation& observation = observations_[row];
      const auto& predict_s = observation.sketch_s ? observation.sketch_s : observation.predict_s;
      Cluster cluster = cluster_at(row, moves);
      const double time_s = predict_s(cluster);
      for (const auto& lever : levers_[row]) {
        const double move = move_of(lever, moves);
        set_lever(row, lever, move + nudge, cluster);
        const double slope = std::log(predict_s(cluster) / time_s) / nudge;
        set_lever(row, lever, move, cluster);
        if (slope == 0) continue;
        for (const std::size_t unknown : lever.unknowns) all[row].emplace_back(unknown, slope);
      }
    }
    return all;
  }

  double loss_of(const Vector& errors, const Vector& moves) const {
    double loss = 0;
    for (std::size_t row = 0; row < errors.size(); ++row) {
      loss += observations_[row].weight * (std::hypot(1.0, errors[row] / options_.noise) - 1);
    }
    for (std::size_t i = 0; i < moves.size(); ++i) {
      const double square = std::pow(moves[i] / result_.unknowns_[i].spread, 2);
      loss += result_.unknowns_[i].may_jump ? std::log1p(square / 2) : square / 2;
    }
    return loss;
  }

  Vector step_from(const Vector& moves, const Vector& errors, const std::vector<Slopes>& slopes, double damping) const {
    const std::size_t n = moves.size();
    Vector step(n);
    for (int pass = 0; pass < 6; ++pass) {
      SquareMatrix curvature(n, Vector(n));
      Vector descent(n);
      for (std::size_t i = 0; i < n; ++i) {
        const Unknown& unknown = result_.unknowns_[i];
        // The first pass lets it go far, so that a jump is found if there is one.
        const double slack = unknown.may_jump ? std::pow(moves[i] + step[i], 2) / 2 + (pass == 0 ? 0.1 : 0) : 0;
        const double stiffness = 1 / (std::pow(unknown.spread, 2) + slack);
        curvature[i][i] = stiffness * (1 + damping);
        descent[i] = -stiffness * moves[i];
      }
      for (std::size_t row = 0; row < errors.size(); ++row) {
        double expected = errors[row];
        for (const auto& [i, slope] : slopes[row]) expected += slope * step[i];
        const double weight = observations_[row].weight / (options_.noise * std::hypot(options_.noise, expected));
        for (const auto& [i, slope] : slopes[row]) {
          descent[i] -= weight * slope * errors[row];
          for (const auto& [j, other] : slopes[row]) curvature[i][j] += weight * slope * other;
        }
      }
      step = solve_definite(std::move(curvature), std::move(descent));
    }
    for (std::size_t i = 0; i < n; ++i) step[i] += moves[i];
    return step;
  }

  std::span<const Observation> observations_;
  Adjustment result_;
  FitOptions options_;
  Vector errors_;  ///< Of the logarithms, at the moves so far.
  double loss_ = 0;
  double damping_ = 3;
  std::vector<std::vector<Adjustment::Lever>> levers_;  ///< By observation.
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
