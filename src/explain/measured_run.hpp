#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "traces/pytorch/profile.hpp"

// The steps that a run's workers were measured to take, from profiler traces or from timers. A step's times count from
// its start on that worker, so the hosts' clocks need not agree.

namespace tutti::explain {

using pytorch::Interval;
using pytorch::kernel_kind_names;
using pytorch::KernelKind;
using Index = std::uint32_t;

enum class Activity : std::uint8_t {
  launch,  ///< Idle between kernels that were queued in time, or between a CPU's operators.
  host,    ///< Idle, because the host has issued no work.
  loader,  ///< Idle, while the host waits for data.
  compute,
  call,  ///< A call is posted.
  wait,  ///< For a call to end.
};

/// Seconds by the activities that take a worker's own time, which come first.
struct OwnTime : std::array<double, 4> {
  double& operator[](Activity activity) { return at(static_cast<std::size_t>(activity)); }
  double operator[](Activity activity) const { return at(static_cast<std::size_t>(activity)); }
};

struct Operation {
  Activity activity = Activity::compute;
  Index index = 0;  ///< In the step's `passes` for compute, and in its `calls` for a call or a wait.
  Interval time;
  double seconds = 0;  ///< Less than the interval where short operations of several activities alternate in it.
};

struct MeasuredCall {
  Collective op = Collective::barrier;
  Index group = 0;
  Index timing = 0;
  std::string_view label;
  Count bytes = 0;     ///< 0 if unknown.
  double ready_s = 0;  ///< When compute had reached it.
  Interval time;       ///< With the wait for the other members.
};

/// Where a step's time went, as its file shows it. The parts add up to the step.
struct Split {
  OwnTime own_s{};                    ///< Idle counts only while no call runs.
  std::map<Index, double> exposed_s;  ///< A call runs and no compute does, by group.
};

struct WorkerStep {
  Count number = 0;
  double seconds = 0;
  Split split;
  std::array<double, kernel_kind_names.size()> kind_s{};  ///< Of compute; zero for timers.
  double gemm_flops = 0;                                  ///< 0 without shapes.

  std::vector<std::string_view> passes;  ///< Each timer of compute, or one for all kernels of a profile.
  std::vector<MeasuredCall> calls;
  std::vector<Operation> operations;  ///< The step as a program, without the time in which it waits for calls.
  OwnTime own_s{};                    ///< Of those.
  Index first_timing = 0;

  Index timing_of(const Operation& operation) const {
    if (operation.activity >= Activity::call) return calls[operation.index].timing;
    return first_timing + static_cast<Index>(operation.activity) + operation.index;
  }
};

/// A rank, or the ranks that a table of timers takes together.
struct Worker {
  Count rank = unlisted;
  std::string host;
  Count dp = 0;
  Count stage = 0;
  std::vector<WorkerStep> steps;  ///< The same ones on every worker.
};

/// A communicator, or one direction between two workers.
struct CallGroup {
  std::string name;
  Count size = 0;              ///< 0 if unknown.
  std::vector<Count> ranks;    ///< Empty if unknown.
  std::vector<Index> workers;  ///< The members that were measured.
  bool complete = false;       ///< Those are known to be all.
};

/// One figure that a what-if can change: a pass, a step's idle time of one activity, or a call's transfer.
struct Timing {
  Activity activity = Activity::compute;
  Collective op = Collective::barrier;
  bool shared = false;  ///< A call that was found on all measured members of its group.
  Index kind = 0;       ///< Timings of one kind do the same work.
  Index ordinal = 0;    ///< Among those of its kind in this worker's step, or this group's.
  Index step = 0;
  Index worker = 0;  ///< Of a call, the member that came last.
  Index group = 0;
  std::string_view label;
  Count bytes = 0;
  double seconds = 0;
  double expected_s = 0;  ///< Of a call on the cluster; 0 if unknown.
};

/// Seconds for each of a run's timings.
using Times = std::vector<double>;

/// The kernels of one name, or the GEMMs of one shape, in a step: the mean over the workers.
struct KernelTotal {
  std::string name;
  KernelKind kind = KernelKind::other;
  Matmul shape;
  double runs = 0;
  double seconds = 0;
  double expected_s = 0;  ///< 0 if unknown.
};

struct MeasuredRun {
  enum class Source : std::uint8_t { timers, device_profile, cpu_profile };

  Source source = Source::timers;
  Count ranks = 0;  ///< Of the job; 0 if unknown.
  bool has_untimed_calls = false;
  std::string device_name;
  std::vector<Worker> workers;
  std::vector<CallGroup> groups;
  std::vector<Timing> timings;
  std::vector<KernelTotal> kernels;  ///< Costliest first, as are the GEMMs.
  std::vector<KernelTotal> gemms;
  std::set<std::string, std::less<>> labels;  ///< What views point into, so a run may be moved but not copied.

  std::size_t steps() const { return workers.front().steps.size(); }
  /// Whether a call's timing is its transfer alone, without any wait for a member that was not measured.
  bool is_transfer(const Timing& timing) const { return timing.shared && groups[timing.group].complete; }
  /// A send or receive whose peer was not measured lasts as long as a pipeline is meant to make it wait.
  bool includes_bubble(const Timing& timing) const {
    return timing.activity == Activity::call && is_point_to_point(timing.op) && !is_transfer(timing);
  }
};

/// Fills in `timings`, matching the k-th call of a group on each member. The member that came last waited for nobody,
/// so the shortest of their durations is the transfer's.
void find_timings(MeasuredRun& run, Warnings& warnings);

Times measured_times(const MeasuredRun& run);

}  // namespace tutti::explain
