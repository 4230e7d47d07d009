#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <random>

#include "estimates.hpp"
#include "inputs/run_table.hpp"
#include "refit.hpp"
#include "report/table.hpp"

// One layer's fit to samples from several sources, and its errors with each source left out.

namespace tutti::refit {

using Samples = std::vector<Sample>;
using Errors = std::vector<std::optional<double>>;  ///< By sample.

Sample sample_of(const TableRow& row, Observation observation);

/// Positions by key, each list in an order that is mixed and the same on every machine.
template <typename Key>
std::map<std::string, std::vector<std::size_t>> grouped(const Samples& samples, Key key) {
  std::map<std::string, std::vector<std::size_t>> groups;
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed)
  for (std::size_t i = 0; i < samples.size(); ++i) {
    std::vector<std::size_t>& group = groups[std::invoke(key, samples[i])];
    group.push_back(i);
    std::swap(group.back(), group[random() % group.size()]);
  }
  return groups;
}

/// Every source counts the same, unless each row is given a weight.
struct Weights {
  /// One source's rows share a cluster and its software, so together they tell no more than this many independent ones.
  double of_source = 20;
  double most_of_job = HUGE_VAL;  ///< So that a source of very few jobs counts for less.
  std::optional<double> of_row;
};

class Problem {
 public:
  Problem(Samples all, std::vector<Unknown> unknowns, std::size_t most_jobs_of_source, double noise,
          Weights weights = {});
  Problem(const Problem&) = delete;
  Problem& operator=(const Problem&) = delete;

  /// Starts from the priors again, and sees no time of that source.
  Adjustment fit_without(std::string_view source) const;

  std::vector<Estimate> estimates() const { return estimates_of(fitted, observations_, jacobian_, sources_); }

  Samples samples;
  Adjustment fitted;

 private:
  Adjustment start_;
  std::vector<JacobianRow> jacobian_;
  FitOptions options_;
  std::vector<Observation> observations_;
  std::vector<std::string> sources_;  ///< By observation.
};

struct Scores {
  Errors fitted;
  Errors left_out;
  Errors calibrated;         ///< Left out, and then calibrated on a few runs of the same cluster.
  Errors within_calibrated;  ///< 1 where that error lies in the calibration's own range, and otherwise 0.
};

Scores score(const Problem& problem, bool leave_out, bool calibrate);
std::optional<MeasuredError> mean_over_sources(const Samples& samples, const Errors& errors);
void print_scores(std::string title, const Samples& samples, const Scores& scores);
void add_error_rows(const Samples& samples, const Scores& scores, Table& table);

}  // namespace tutti::refit
