#include <algorithm>
#include <cmath>
#include <future>
#include <iostream>
#include <map>
#include <random>
#include <set>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/statistics.hpp"
#include "base/units.hpp"
#include "cluster/presets.hpp"
#include "inputs/run_table.hpp"
#include "io/files.hpp"
#include "refit.hpp"
#include "report/table.hpp"

namespace tutti::refit {
namespace {

constexpr std::string_view usage =
    R"(usage: scripts/refit RUNS.csv COLLECTIVES.csv [--quick] [--write FILE] [--errors FILE]
  --quick        Leave no source out. The errors written are then those of the presets as they are.
  --write FILE   Write the constants, as src/cluster/fitted.cpp holds them
  --errors FILE  Write each row's error as CSV
)";

constexpr std::size_t most_rows_of_source = 120;
/// One source's rows share a cluster and its software, so together they tell no more than this many independent ones.
constexpr double weight_of_source = 20;

using Samples = std::vector<Sample>;
using Errors = std::vector<std::optional<double>>;  ///< By sample.

Sample sample_of(const TableRow& row, Observation observation) {
  Cluster& cluster = observation.cluster;
  cluster.constants =
      unfitted_constants(*find_device_preset(cluster.device), *find_network_preset(cluster.network_kind));
  std::string job;
  for (const Options::Entry& entry : row.options.entries()) {
    if (!is_label_column(entry.name)) job += entry.name + '=' + entry.value + ' ';
  }
  return {row.id, std::move(job), std::string(row.options.text("source").value_or("unnamed")),
          std::string(row.options.text("stack").value_or("")), std::move(observation)};
}

Samples read_collectives(const std::string& path, Warnings& warnings) {
  Samples samples;
  RowClusters clusters;
  for (const TableRow& row : read_collective_table(path, {}, warnings)) {
    const auto time_us = row.options.number("time_us", 1e-3);
    if (!time_us) fail("{}: time_us is missing", row.where);
    Cluster cluster = clusters.of(row, warnings);
    MeasuredCollective call = collective_of_row(row, cluster);
    call.seconds = *time_us / 1e6;
    Sample& sample = samples.emplace_back(sample_of(row, observe_collective(call, std::move(cluster))));
    sample.scored = call.bytes >= Count{1} << 20;
    if (!sample.scored) sample.observation.weight = 0.15;
  }
  return samples;
}

/// A long pipeline takes long to simulate, and depends on the constants much as a short one does.
void add_sketch(TableRow row, Observation& run) {
  const auto count = [&](std::string_view name) { return row.options.count(name).value_or(1); };
  const Count few = round_up(std::max<Count>(2 * count("pp"), 16), count("pp")) * count("dp") * count("micro_batch");
  const Count passes = count("pp") * count("vpp") * count("global_batch") / count("dp") / count("micro_batch");
  if (!row.options.has("dp") || passes < 2000 || few >= count("global_batch")) return;
  row.options.set("global_batch", std::to_string(few));
  Warnings of_job;
  try {
    run.sketch_s =
        observe_run(std::make_shared<const Workload>(workload_of_row(row, of_job)), run.cluster, 0).predict_s;
  } catch (const InputError&) {
    run.sketch_s = nullptr;  // The schedule does not allow that batch.
  }
}

Samples read_runs(const std::string& path, Warnings& warnings) {
  Samples samples;
  RowClusters clusters;
  for (const TableRow& row : read_run_table(path, {}, warnings)) {
    if (!row.options.has("step_time_s")) continue;
    Warnings of_job;
    samples.push_back(sample_of(row, observe_run_rows({&row, 1}, clusters, of_job).front()));
    add_sketch(row, samples.back().observation);
  }
  if (samples.empty()) fail("{}: no row has a step_time_s", path);
  return samples;
}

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

/// One observation for each job of these rows, at its median time. Repeats count for less than other jobs would.
std::vector<Observation> distinct_jobs(const Samples& samples, std::span<const std::size_t> rows, std::size_t most) {
  std::vector<Observation> jobs;
  std::set<std::string_view> seen;
  for (const std::size_t row : rows) {
    if (jobs.size() == most) break;
    if (!seen.insert(samples[row].job).second) continue;
    std::vector<double> times;
    for (const std::size_t other : rows) {
      if (samples[other].job == samples[row].job) times.push_back(samples[other].observation.measured_s);
    }
    Observation& job = jobs.emplace_back(samples[row].observation);
    job.measured_s = spread_of(times).median;
    job.weight *= std::sqrt(static_cast<double>(times.size()));
  }
  return jobs;
}

class Problem {
 public:
  Problem(Samples all, std::vector<Unknown> unknowns, std::size_t most_jobs_of_source, double noise)
      : samples(std::move(all)),
        start_(std::move(unknowns)),
        options_{.noise = noise, .tolerance = 0.01, .shared_jacobian = &jacobian_} {
    for (const auto& [source, rows] : grouped(samples, &Sample::source)) {
      std::vector<Observation> jobs = distinct_jobs(samples, rows, most_jobs_of_source);
      double total = 0;
      for (const Observation& job : jobs) total += job.weight;
      for (Observation& job : jobs) {
        observations_.emplace_back(std::move(job)).weight *= weight_of_source / total;
        sources_.push_back(source);
      }
    }
    fitted = fit_unknowns(observations_, start_, options_);
  }
  Problem(const Problem&) = delete;
  Problem& operator=(const Problem&) = delete;

  /// Starts from the priors again, and sees no time of that source.
  Adjustment fit_without(std::string_view source) const {
    std::vector<Observation> observations = observations_;
    for (std::size_t i = 0; i < observations.size(); ++i) {
      if (sources_[i] == source) observations[i].weight = 0;
    }
    return fit_unknowns(observations, start_, options_);
  }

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
  Errors calibrated;  ///< Left out, and then calibrated on a few runs of the same cluster.
};

void score_calibrated(const Samples& samples, const std::string& source, const Adjustment& adjustment, Errors& errors) {
  const auto cluster_of = [](const Sample& sample) {
    return sample.source + '/' + sample.stack + '/' + sample.observation.cluster.device;
  };
  for (const auto& [name, rows] : grouped(samples, cluster_of)) {
    if (samples[rows.front()].source != source || std::ssize(rows) < Count{2} * calibrated_error_runs) continue;
    std::vector<Observation> runs;
    for (const std::size_t row : rows) adjustment.apply_to(runs.emplace_back(samples[row].observation).cluster);
    const RunCalibration calibration({runs.begin(), runs.begin() + calibrated_error_runs});
    for (std::size_t i = calibrated_error_runs; i < runs.size(); ++i) {
      calibration.apply_to(runs[i].cluster);
      errors[rows[i]] = error_of(runs[i]);
    }
  }
}

Scores score(const Problem& problem, bool leave_out, bool calibrate) {
  const Adjustment& fitted = problem.fitted;
  const Samples& samples = problem.samples;
  Scores scores{Errors(samples.size()), Errors(samples.size()), Errors(samples.size())};
  const auto sources = grouped(samples, &Sample::source);
  const auto score_source = [&](const std::string& source) {
    const Adjustment without = leave_out ? problem.fit_without(source) : fitted;
    for (const std::size_t row : sources.at(source)) {
      if (!samples[row].scored) continue;
      scores.fitted[row] = error_of(samples[row].observation, fitted);
      if (leave_out) scores.left_out[row] = error_of(samples[row].observation, without);
    }
    if (calibrate) score_calibrated(samples, source, without, scores.calibrated);
  };
  std::vector<std::future<void>> work;
  work.reserve(sources.size());
  for (const auto& source : sources) work.push_back(std::async(std::launch::async, score_source, source.first));
  for (std::future<void>& one : work) one.get();
  return scores;
}

std::optional<MeasuredError> summary_of(const Errors& errors, std::span<const std::size_t> rows) {
  std::vector<double> known;
  for (const std::size_t row : rows) {
    if (errors[row]) known.push_back(*errors[row]);
  }
  if (known.empty()) return std::nullopt;
  return MeasuredError{error_quantile(known, 0.5), error_quantile(known, 0.9)};
}

std::optional<MeasuredError> mean_over_sources(const Samples& samples, const Errors& errors) {
  MeasuredError sum;
  double sources = 0;
  for (const auto& [source, rows] : grouped(samples, &Sample::source)) {
    const auto own = summary_of(errors, rows);
    if (!own) continue;
    sum = {sum.median + own->median, sum.p90 + own->p90};
    ++sources;
  }
  if (sources == 0) return std::nullopt;
  return MeasuredError{sum.median / sources, sum.p90 / sources};
}

std::vector<FamilyError> by_family(const Samples& samples, const Errors& errors) {
  std::map<std::string_view, Errors> of_family;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const std::string_view family = find_device_preset(samples[i].observation.cluster.device)->family;
    of_family.try_emplace(family, samples.size()).first->second[i] = errors[i];
  }
  std::vector<FamilyError> families;
  for (const auto& [family, own] : of_family) {
    if (const auto error = mean_over_sources(samples, own)) families.push_back({family, *error});
  }
  return families;
}

void print_scores(std::string title, const Samples& samples, const Scores& scores) {
  Table table({std::move(title), "rows", "fitted", "p90", "left out", "p90", "calibrated", "p90"});
  const auto add_row = [&](std::string name, std::string count, const auto& summarise) {
    std::vector<std::string> cells{std::move(name), std::move(count)};
    for (const Errors* errors : {&scores.fitted, &scores.left_out, &scores.calibrated}) {
      const std::optional<MeasuredError> error = summarise(*errors);
      cells.push_back(error ? percent(error->median) : "");
      cells.push_back(error ? percent(error->p90) : "");
    }
    table.add_row(std::move(cells));
  };
  for (const auto& [source, rows] : grouped(samples, &Sample::source)) {
    const auto scored = std::ranges::count_if(rows, [&](std::size_t row) { return samples[row].scored; });
    add_row(source, std::to_string(scored), [&](const Errors& errors) { return summary_of(errors, rows); });
  }
  add_row("mean", "", [&](const Errors& errors) { return mean_over_sources(samples, errors); });
  table.print(std::cout);
  std::cout << std::endl;  // NOLINT(performance-avoid-endl): the next fit takes minutes.
}

void add_error_rows(const Samples& samples, const Scores& scores, Table& table) {
  const auto text = [](std::optional<double> error) { return error ? fmt::format("{:.4f}", *error) : ""; };
  for (std::size_t i = 0; i < samples.size(); ++i) {
    table.add_row({samples[i].id, text(scores.fitted[i]), text(scores.left_out[i]), text(scores.calibrated[i])});
  }
}

Options read_arguments(std::span<char*> words) {
  Options options;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (word == "--quick") {
      options.set("quick", "true");
    } else if ((word == "--write" || word == "--errors") && i + 1 < words.size()) {
      options.set(word.substr(2), words[++i]);
    } else if (word.starts_with('-')) {
      fail("{} is not understood\n{}", word, usage);
    } else {
      options.add("tables", std::string(word));
    }
  }
  if (options.all("tables").size() != 2) fail("{}", usage);
  return options;
}

void run(const Options& options) {
  const std::vector<std::string> tables = options.all("tables");
  const bool leave_out = !options.has("quick");
  Warnings warnings;
  Table errors({"id", "fitted", "left_out", "calibrated"});

  const Problem links(read_collectives(tables[1], warnings), collective_unknowns(), 1000, 0.1);
  const Scores link_scores = score(links, leave_out, false);
  print_scores("collectives of 1 MiB or more", links.samples, link_scores);
  add_error_rows(links.samples, link_scores, errors);

  Samples runs = read_runs(tables[0], warnings);
  for (Sample& run : runs) links.fitted.apply_to(run.observation.cluster);
  const Problem steps(std::move(runs), step_unknowns(), most_rows_of_source, 0.03);
  const std::array adjustments{links.fitted, steps.fitted};
  const Scores step_scores = score(steps, leave_out, true);
  print_scores("step times", steps.samples, step_scores);
  add_error_rows(steps.samples, step_scores, errors);
  const std::vector<FamilyError> families = by_family(steps.samples, step_scores.left_out);
  for (const auto& [family, error] : families)
    std::cout << fmt::format("{}, left out: {}, p90 {}\n", family, percent(error.median), percent(error.p90));

  for (const std::string& message : warnings.messages()) std::cerr << "warning: " << message << '\n';
  if (const auto path = options.text("errors"))
    write_atomically(std::string(*path), [&](std::ostream& out) { errors.print_csv(out); });
  if (const auto path = options.text("write")) {
    const auto left_out = mean_over_sources(steps.samples, step_scores.left_out);
    const auto calibrated = leave_out ? mean_over_sources(steps.samples, step_scores.calibrated) : std::nullopt;
    write_atomically(std::string(*path), fitted_source(adjustments, left_out.value_or(left_out_error()),
                                                       leave_out ? std::span(families) : family_errors(),
                                                       calibrated.value_or(calibrated_error())));
  }
}

}  // namespace
}  // namespace tutti::refit

int main(int count, char** words) {
  try {
    tutti::refit::run(tutti::refit::read_arguments(std::span(words, count).subspan(1)));
    return 0;
  } catch (const tutti::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
