#include "explain/replay.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>

#include "base/parallel.hpp"
#include "traces/slot_pool.hpp"
#include "tutti/base/error.hpp"

namespace tutti::explain {
namespace {

bool is_drawn(Activity activity) { return activity == Activity::compute || activity == Activity::loader; }

class StepReplay {
 public:
  /// Unless they are `coupled`, workers do not wait for each other, and each call lasts as long as it did for them.
  StepReplay(const MeasuredRun& run, std::size_t step, bool coupled) : run_(run), step_(step), coupled_(coupled) {
    workload_.ranks = std::ssize(run.workers);
    for (const CallGroup& group : run.groups) {
      // The second is a stream on which a worker runs the calls that were matched with nobody's.
      workload_.groups.push_back({.name = group.name,
                                  .members = {group.workers.begin(), group.workers.end()},
                                  .size = std::ssize(group.workers)});
      workload_.groups.push_back({.name = group.name});
    }
    for (const Worker& worker : run.workers) add_program(worker.steps[step]);
  }

  SimulatedStep simulate(const Times& times, std::vector<TimelineEvent>* timeline) {
    for (std::size_t worker = 0; worker < run_.workers.size(); ++worker) {
      const WorkerStep& step = run_.workers[worker].steps[step_];
      for (std::size_t i = 0; i < step.operations.size(); ++i) {
        const Operation& operation = step.operations[i];
        const Index timing = step.timing_of(operation);
        const double measured_s = run_.timings[timing].seconds;
        if (operation.activity == Activity::call) {
          const Interval time = step.calls[operation.index].time;
          calls_[worker][i] = times[timing] + (coupled_ ? 0 : time.end_s - time.start_s - measured_s);
        } else if (operation.activity != Activity::wait && measured_s > 0) {
          workload_.blocks[worker].ops[i].action = Kernel(MeasuredTime{operation.seconds * times[timing] / measured_s});
        }
      }
    }
    return simulate_measured(workload_, calls_, timeline);
  }

 private:
  void add_program(const WorkerStep& step) {
    std::vector<bool> awaited(step.calls.size());
    for (const Operation& operation : step.operations) {
      if (operation.activity == Activity::wait) awaited[operation.index] = true;
    }
    SlotPool slots;
    std::vector<Op> ops;
    ops.reserve(step.operations.size());
    for (const Operation& operation : step.operations) {
      const Timing& timing = run_.timings[step.timing_of(operation)];
      if (operation.activity == Activity::call) {
        // With its time given, any call is a barrier among its members, and a send is one between two.
        const Slot slot = slots.take(awaited[operation.index] ? operation.index : TraceEntry::never_awaited);
        ops.push_back(
            {Comm{.slot = slot, .group = (2 * timing.group) + (coupled_ && timing.shared ? 0 : 1)}, timing.label});
      } else if (operation.activity == Activity::wait) {
        ops.push_back({Wait{.slot = slots.release(operation.index)}});
      } else {
        ops.push_back({Kernel(MeasuredTime{}), is_drawn(operation.activity) ? timing.label : ""});
      }
    }
    calls_.emplace_back(ops.size());
    workload_.programs.push_back({.step = static_cast<BlockId>(workload_.blocks.size())});
    workload_.blocks.push_back({.ops = std::move(ops)});
  }

  const MeasuredRun& run_;
  std::size_t step_;
  bool coupled_;
  Workload workload_;
  CallTimes calls_;
};

/// False if the workers' calls deadlock in the order in which they were measured, so that it ran them uncoupled.
template <typename Use>
bool with_replay(const MeasuredRun& run, std::size_t step, Use use) {
  try {
    use(StepReplay(run, step, true));
    return true;
  } catch (const InputError&) {
    use(StepReplay(run, step, false));
    return false;
  }
}

}  // namespace

std::vector<SimulatedStep> replay(const MeasuredRun& run, std::span<const Times> times, Warnings& warnings) {
  std::vector<std::vector<SimulatedStep>> by_step(run.steps(), std::vector<SimulatedStep>(times.size()));
  std::atomic<Count> uncoupled = 0;
  parallel_for(run.steps(), [&](std::size_t step) {
    const bool coupled = with_replay(run, step, [&](StepReplay program) {
      for (std::size_t i = 0; i < times.size(); ++i) by_step[step][i] = program.simulate(times[i], nullptr);
    });
    if (!coupled) ++uncoupled;
  });
  if (uncoupled > 0) {
    warnings.add(
        fmt::format("in {} of {} steps the workers' calls cannot have met in the order measured, so the "
                    "what-ifs miss their waits for each other",
                    uncoupled.load(), run.steps()));
  }
  std::vector<SimulatedStep> means(times.size());
  for (const std::vector<SimulatedStep>& step : by_step) {
    for (std::size_t i = 0; i < times.size(); ++i) {
      means[i].seconds += step[i].seconds / static_cast<double>(run.steps());
      means[i].waiting_s += step[i].waiting_s / static_cast<double>(run.steps());
    }
  }
  return means;
}

std::vector<TimelineEvent> measured_timeline(const MeasuredRun& run, std::size_t step) {
  std::vector<TimelineEvent> events;
  for (Count worker = 0; worker < std::ssize(run.workers); ++worker) {
    const WorkerStep& own = run.workers[worker].steps[step];
    for (const Operation& operation : own.operations) {
      if (is_drawn(operation.activity))
        events.push_back({worker, "compute", run.timings[own.timing_of(operation)].label, operation.time.start_s,
                          operation.time.end_s});
    }
    for (const MeasuredCall& call : own.calls) {
      // A table's idle time before a call is the wait for its other members.
      const double start_s = run.source == MeasuredRun::Source::timers
                                 ? call.time.end_s - run.timings[call.timing].seconds
                                 : call.time.start_s;
      events.push_back({worker, run.groups[call.group].name, call.label, start_s, call.time.end_s, call.bytes});
    }
  }
  return events;
}

std::vector<TimelineEvent> replayed_timeline(const MeasuredRun& run, std::size_t step, const Times& times) {
  std::vector<TimelineEvent> events;
  with_replay(run, step, [&](StepReplay program) {
    events.clear();
    program.simulate(times, &events);
  });
  std::erase_if(events, [](const TimelineEvent& event) { return event.label.empty(); });
  return events;
}

}  // namespace tutti::explain
