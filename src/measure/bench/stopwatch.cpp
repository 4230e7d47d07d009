#include "measure/bench/stopwatch.hpp"

#include <algorithm>

#include "measure/calls.hpp"

namespace tutti {
namespace {

// Calls go back to back. Reading the host's clock between them is next to free, so on the CPU the samples are the last
// of the timed iterations. An event between calls on a GPU is not, so there they are further iterations.
Laps time_queued(Transport& transport, Count iterations, const auto& iterate) {
  Device& device = transport.device();
  const Count sampled = std::min(iterations, Laps::most_samples);
  const auto start = device.make_event();
  std::vector<std::unique_ptr<Event>> marks(sampled + 1);
  for (auto& mark : marks) mark = device.make_event();

  line_up(transport);
  start->record();
  for (Count left = device.is_host() ? iterations - sampled : iterations; left > 0; --left) iterate();
  marks.front()->record();
  for (Count i = 1; i <= sampled; ++i) {
    iterate();
    marks[i]->record();
  }
  transport.synchronize();

  const Event& end = device.is_host() ? *marks.back() : *marks.front();
  Laps laps{.mean_s = end.seconds_since(*start) / static_cast<double>(iterations)};
  for (Count i = 1; i <= sampled; ++i) laps.samples_s.push_back(marks[i]->seconds_since(*marks[i - 1]));
  return laps;
}

Laps time_blocking(Transport& transport, Count iterations, const auto& iterate) {
  const auto start = transport.device().make_event();
  const auto end = transport.device().make_event();
  Laps laps;
  for (Count i = 0; i < iterations; ++i) {
    line_up(transport);
    start->record();
    iterate();
    end->record();
    transport.synchronize();
    laps.add(end->seconds_since(*start), iterations);
  }
  return laps;
}

}  // namespace

Laps per_call(Laps laps, Count calls) {
  laps.mean_s /= static_cast<double>(calls);
  for (double& sample : laps.samples_s) sample /= static_cast<double>(calls);
  return laps;
}

void Laps::add(double seconds, Count iterations) {
  mean_s += seconds / static_cast<double>(iterations);
  if (std::ssize(samples_s) == most_samples) samples_s.erase(samples_s.begin());
  samples_s.push_back(seconds);
}

Laps time_calls(Transport& transport, const BenchTiming& timing, const std::function<void()>& issue) {
  const auto issue_times = [&](Count calls) {
    for (Count call = 0; call < calls; ++call) issue();
  };
  const auto time = [&](Count iterations, const auto& iterate) {
    return timing.blocking ? time_blocking(transport, iterations, iterate)
                           : time_queued(transport, iterations, iterate);
  };
  const Count calls = timing.calls_per_iteration;
  issue_times(timing.warmups * calls);
  if (timing.graph_launches == 0) return per_call(time(timing.iterations, [&] { issue_times(calls); }), calls);

  transport.synchronize();
  const std::unique_ptr<Graph> graph = transport.capture([&] { issue_times(timing.iterations * calls); });
  graph->launch();  // The first launch uploads it.
  return per_call(time(timing.graph_launches, [&] { graph->launch(); }), timing.iterations * calls);
}

}  // namespace tutti
