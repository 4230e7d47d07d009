#include <algorithm>
#include <numeric>

#include "explain/replay.hpp"
#include "report/page.hpp"
#include "report/step_explanation_report.hpp"

namespace tutti {
namespace {

/// The causes' workers, and then the replicas that hold them or come first.
std::set<Count> drawn_workers(const StepExplanation& explanation, std::size_t most) {
  const std::vector<explain::Worker>& workers = explanation.run->workers;
  std::set<Count> drawn;
  std::set<Count> replicas;
  for (const explain::Cause& cause : explanation.findings.causes) {
    for (const explain::Index worker : cause.workers) {
      if (2 * drawn.size() >= most) break;
      drawn.insert(worker);
      replicas.insert(workers[worker].dp);
    }
  }
  std::vector<Count> order(workers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(
      order, {}, [&](Count worker) { return std::pair(!replicas.contains(workers[worker].dp), workers[worker].dp); });
  for (const Count worker : order) {
    if (drawn.size() < most) drawn.insert(worker);
  }
  return drawn;
}

/// Of the length nearest to the mean, so that it shows what the savings are of.
std::size_t typical_step(const explain::Worker& worker) {
  double mean_s = 0;
  for (const explain::WorkerStep& step : worker.steps)
    mean_s += step.seconds / static_cast<double>(worker.steps.size());
  return std::ranges::min_element(worker.steps, {},
                                  [&](const explain::WorkerStep& step) { return std::abs(step.seconds - mean_s); }) -
         worker.steps.begin();
}

Value timeline_of_workers(std::vector<TimelineEvent> events, const std::set<Count>& drawn) {
  std::erase_if(events, [&](const TimelineEvent& event) { return !drawn.contains(event.rank); });
  return drawings_value(Workload(), nullptr, events).at("timeline");
}

/// What each worker takes for itself in each of the first steps: all but its waits for calls.
Value::Array own_seconds(const explain::MeasuredRun& run, const std::set<Count>& workers) {
  constexpr std::size_t most_steps = 100;
  Value::Array rows;
  for (const Count worker : workers) {
    Value::Array seconds;
    for (const explain::WorkerStep& step :
         std::span(run.workers[worker].steps).first(std::min(most_steps, run.steps())))
      seconds.emplace_back(std::accumulate(step.own_s.begin(), step.own_s.end(), 0.0));
    rows.push_back(Value::object({{"worker", worker}, {"own_s", std::move(seconds)}}));
  }
  return rows;
}

}  // namespace

Value step_explanation_drawings(const StepExplanation& explanation) {
  constexpr std::size_t most_on_timeline = 8;
  constexpr std::size_t most_by_step = 64;
  const explain::MeasuredRun& run = *explanation.run;
  const std::size_t step = typical_step(run.workers.front());
  const std::set<Count> drawn = drawn_workers(explanation, most_on_timeline);
  Value::Array own_s;
  for (const explain::Worker& worker : run.workers) {
    double sum_s = 0;
    for (const explain::WorkerStep& each : worker.steps)
      sum_s = std::accumulate(each.own_s.begin(), each.own_s.end(), sum_s);
    own_s.emplace_back(sum_s / static_cast<double>(run.steps()));
  }
  Value::Array suspects;
  for (const explain::Cause& cause : explanation.findings.causes)
    suspects.insert(suspects.end(), cause.workers.begin(), cause.workers.end());
  return Value::object(
      {{"own_s", std::move(own_s)},
       {"suspects", std::move(suspects)},
       {"by_step", own_seconds(run, drawn_workers(explanation, most_by_step))},
       {"drawn_step", run.workers.front().steps[step].number},
       {"measured_timeline", timeline_of_workers(explain::measured_timeline(run, step), drawn)},
       {"expected_timeline",
        explanation.expected && explanation.job && explanation.cluster
            ? predicted_drawings_value(*explanation.job->workload, *explanation.cluster).at("timeline")
            : timeline_of_workers(explain::replayed_timeline(run, step, explanation.findings.better_times), drawn)}});
}

}  // namespace tutti
