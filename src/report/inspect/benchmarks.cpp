#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "cluster/placement.hpp"
#include "report/bench_report.hpp"
#include "report/inspect/inspection.hpp"

namespace tutti {
namespace {

std::string operation_of(const BenchmarkRun& run) {
  return run.op ? std::string(name_of(*run.op)) : run.test.empty() ? "unnamed operation" : run.test;
}

std::string title_of(const BenchmarkRun& run) {
  return fmt::format(
      "{}: {}{}{}{}", run.tool, operation_of(run), run.ranks > 0 ? fmt::format(" on {} ranks", run.ranks) : "",
      run.nodes() > 0 ? ", " + counted(run.nodes(), "host") : "", run.device.empty() ? "" : ", " + run.device);
}

/// Empty if they cannot be known.
std::vector<double> expected_times_us(const BenchmarkRun& run, const Cluster* cluster, Warnings& warnings) {
  std::vector<double> times;
  if (cluster == nullptr || !run.op || run.ranks < 2) return times;
  const Placement placement = place_benchmark(run.group(), *cluster, "the log", warnings);
  for (const BenchmarkPoint& point : run.points)
    times.push_back(1e6 * expected_seconds(*cluster, *run.op, point.bytes, placement));
  return times;
}

/// The median of measured over expected time at the three largest sizes, where bandwidth shows.
double large_size_ratio(const BenchmarkRun& run, const std::vector<double>& expected_us) {
  std::vector<std::pair<Count, double>> ratios;
  ratios.reserve(expected_us.size());
  for (std::size_t i = 0; i < expected_us.size(); ++i)
    ratios.emplace_back(run.points[i].bytes, run.points[i].time_us / expected_us[i]);
  std::ranges::sort(ratios, std::greater<>());
  ratios.resize(std::min<std::size_t>(ratios.size(), 3));
  std::ranges::sort(ratios, {}, &std::pair<Count, double>::second);
  return ratios[ratios.size() / 2].second;
}

Value add_points(const BenchmarkRun& run, const std::vector<double>& expected_us, Inspection& result) {
  std::vector<std::string> header{"size", "time", "algbw", "busbw", "expected", "measured / expected"};
  header.resize(header.size() - (expected_us.empty() ? 2 : 0));
  Table table(header);
  Value::Array points;
  for (const BenchmarkPoint& point : run.points) {
    const double algbw = point.time_us > 0 ? static_cast<double>(point.bytes) / point.time_us * 1e6 : 0;
    const Value busbw_gbs = run.op && run.ranks > 0 ? algbw * bus_factor(*run.op, run.ranks) / 1e9 : Value();
    const Value expected = expected_us.empty() ? Value() : expected_us[points.size()];
    std::vector<std::string> cells{human_bytes(static_cast<double>(point.bytes)), human_seconds(point.time_us / 1e6),
                                   human_bandwidth(algbw),
                                   busbw_gbs.is_null() ? "?" : human_bandwidth(busbw_gbs.as_number() * 1e9)};
    if (!expected.is_null()) {
      cells.push_back(human_seconds(expected.as_number() / 1e6));
      cells.push_back(fmt::format("{:.2f}", point.time_us / expected.as_number()));
    }
    table.add_row(std::move(cells));
    points.push_back(Value::object({{"bytes", point.bytes},
                                    {"time_us", point.time_us},
                                    {"algbw_gbs", algbw / 1e9},
                                    {"busbw_gbs", busbw_gbs},
                                    {"expected_us", expected},
                                    {"wrong", point.wrong}}));
    result.rows.add_row({run.tool, operation_of(run), run.ranks > 0 ? std::to_string(run.ranks) : "",
                         std::to_string(point.bytes), csv_cell(point.time_us), csv_cell(busbw_gbs), csv_cell(expected),
                         std::to_string(point.wrong)});
  }
  result.add_table(table);
  return points;
}

Value add_run(const BenchmarkRun& run, const std::vector<double>& expected_us, std::optional<double> threshold,
              Inspection& result) {
  result.add_line(title_of(run));
  Value data = Value::object({{"tool", run.tool},
                              {"test", run.test},
                              {"op", run.op ? name_of(*run.op) : Value()},
                              {"ranks", run.ranks > 0 ? run.ranks : Value()},
                              {"hosts", Value::array_of(run.hosts)},
                              {"device", run.device},
                              {"results", add_points(run, expected_us, result)}});
  if (std::ranges::any_of(run.points, [](const BenchmarkPoint& point) { return point.wrong > 0; })) {
    result.add_line("The benchmark's own check found wrong values.");
  }
  if (expected_us.empty()) return data;
  const double ratio = large_size_ratio(run, expected_us);
  const bool slow = ratio > (threshold ? 1 + *threshold : healthy_time_ratio);
  result.failed = result.failed || (slow && threshold);
  data.set("time_over_expected", ratio);
  data.set("slow", slow);
  result.add_line(fmt::format("{}: the largest sizes take {:.2f} times the expected time.",
                              slow                             ? "Slow"
                              : ratio < 1 / healthy_time_ratio ? "Faster than this cluster should be"
                                                               : "As expected",
                              ratio));
  result.text += '\n';
  return data;
}

class BenchmarkComparison {
 public:
  explicit BenchmarkComparison(double threshold) : threshold_(threshold) {}

  void add(const BenchmarkRun& now, const BenchmarkRun& before) {
    std::multimap<Count, double> earlier_us;
    for (const BenchmarkPoint& point : before.points) earlier_us.emplace(point.bytes, point.time_us);
    Table table({"size", "time", "against", "change", ""});
    for (const BenchmarkPoint& point : now.points) {
      const auto earlier = earlier_us.lower_bound(point.bytes);
      const bool empty_call = point.bytes == 0 && now.op != Collective::barrier;
      if (earlier == earlier_us.end() || earlier->first != point.bytes || earlier->second <= 0 || empty_call) continue;
      const double before_us = earlier_us.extract(earlier).mapped();
      const double change = (point.time_us / before_us) - 1;
      const bool regressed = change > threshold_ + 1e-9 || point.wrong > 0;
      regressions_ += regressed ? 1 : 0;
      table.add_row({human_bytes(static_cast<double>(point.bytes)), human_seconds(point.time_us / 1e6),
                     human_seconds(before_us / 1e6), fmt::format("{:+.1f}%", 100 * change),
                     point.wrong > 0 ? "wrong values"
                     : regressed     ? "slower"
                                     : ""});
      result_.rows.add_row({operation_of(now), std::to_string(point.bytes), csv_cell(point.time_us),
                            csv_cell(before_us), csv_cell(change), csv_cell(regressed)});
      points_.push_back(Value::object({{"op", operation_of(now)},
                                       {"bytes", point.bytes},
                                       {"time_us", point.time_us},
                                       {"against_us", before_us},
                                       {"change", change},
                                       {"regressed", regressed}}));
    }
    result_.add_line(title_of(now));
    result_.add_table(table);
  }

  Inspection finish() {
    if (points_.empty()) fail("--against: the two results have no operation, number of ranks and size in common");
    result_.failed = regressions_ > 0;
    result_.add_line(fmt::format("{}: {} of {} sizes regressed, with a threshold of {}.",
                                 result_.failed ? "Failed" : "Passed", regressions_, points_.size(),
                                 percent(threshold_)));
    result_.data =
        Value::object({{"threshold", threshold_}, {"regressions", regressions_}, {"results", std::move(points_)}});
    return std::move(result_);
  }

 private:
  double threshold_;
  Inspection result_{.rows = Table({"op", "bytes", "time_us", "against_us", "change", "regressed"})};
  Value::Array points_;
  Count regressions_ = 0;
};

}  // namespace

Inspection inspect_benchmarks(std::span<const BenchmarkRun> runs, const Cluster* cluster,
                              std::optional<double> threshold, Warnings& warnings) {
  Inspection result{.rows = Table({"tool", "op", "ranks", "bytes", "time_us", "busbw_gbs", "expected_us", "wrong"})};
  if (cluster != nullptr) result.add_line("Expected on " + describe(*cluster));
  Value::Array run_values;
  Count points = 0;
  double longest_us = 0;
  for (const BenchmarkRun& run : runs) {
    const std::vector<double> expected_us = expected_times_us(run, cluster, warnings);
    if (threshold && expected_us.empty())
      fail("--threshold: needs --against, or --cluster and a run whose operation and ranks are known");
    run_values.push_back(add_run(run, expected_us, threshold, result));
    points += std::ssize(run.points);
    for (const BenchmarkPoint& point : run.points) longest_us = std::max(longest_us, point.time_us);
  }
  if (cluster == nullptr) result.add_line("Add --cluster to see what these times should be.");
  result.data = Value::object({{"points", points}, {"longest_us", longest_us}, {"runs", std::move(run_values)}});
  return result;
}

Inspection compare_benchmarks(std::span<const BenchmarkRun> now, std::span<const BenchmarkRun> before, double threshold,
                              Warnings& warnings) {
  BenchmarkComparison comparison(threshold);
  std::vector<const BenchmarkRun*> unmatched;
  for (const BenchmarkRun& run : before) unmatched.push_back(&run);
  for (const BenchmarkRun& run : now) {
    const auto match = std::ranges::find_if(unmatched, [&](const BenchmarkRun* other) {
      return operation_of(*other) == operation_of(run) &&
             (other->ranks == run.ranks || other->ranks == 0 || run.ranks == 0);
    });
    if (match == unmatched.end()) {
      warnings.add(fmt::format("--against has no run like {}", title_of(run)));
      continue;
    }
    comparison.add(run, **match);
    if (run.points.size() < (*match)->points.size())
      warnings.add(fmt::format("{} has fewer sizes than before", title_of(run)));
    unmatched.erase(match);
  }
  for (const BenchmarkRun* run : unmatched) warnings.add(fmt::format("only --against has {}", title_of(*run)));
  return comparison.finish();
}

}  // namespace tutti
