#include "explain/profiled_worker.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "explain/step_layout.hpp"

namespace tutti::explain {
namespace {

using pytorch::Profile;
using pytorch::ProfiledKernel;
using pytorch::TimedCall;

constexpr double launch_latency_s = 10e-6;  // From a launch to the kernel's start on an idle GPU.
/// On a CPU, Python and the dispatcher run between any two operators, and other processes may take a time slice.
constexpr double least_cpu_host_s = 0.01;

constexpr auto start_of = [](const auto& event) { return event.time.start_s; };

/// The one of the sorted intervals that holds the moment, if any.
template <typename Items, typename TimeOf = std::identity>
const auto* holding(const Items& items, double moment_s, TimeOf time_of = {}) {
  const auto after = std::ranges::partition_point(
      items, [&](const auto& item) { return std::invoke(time_of, item).start_s <= moment_s; });
  return after != items.begin() && std::invoke(time_of, after[-1]).end_s > moment_s ? &after[-1] : nullptr;
}

/// When the device has done what was issued before a moment.
class Backlog {
 public:
  void add(double issued_s, double end_s) { ends_.emplace_back(issued_s, end_s); }

  void finish() {
    std::ranges::sort(ends_);
    for (std::size_t i = 1; i < ends_.size(); ++i) ends_[i].second = std::max(ends_[i].second, ends_[i - 1].second);
  }

  double done_s(double moment_s) const {
    const auto after = std::ranges::partition_point(ends_, [&](const auto& each) { return each.first < moment_s; });
    return after == ends_.begin() ? moment_s : std::max(moment_s, after[-1].second);
  }

 private:
  std::deque<std::pair<double, double>> ends_;
};

class ProfileReducer {
 public:
  ProfileReducer(Profile profile, Warnings& warnings) : profile_(std::move(profile)), warnings_(warnings) {}

  ProfiledWorker reduce() {
    order_events();
    if (profile_.steps.empty()) mark_one_step();
    ProfiledWorker worker{
        .on_device = profile_.on_device, .has_untimed_calls = has_untimed_calls_, .device_name = profile_.device_name};
    for (const pytorch::ProfiledStep& marked : profile_.steps) {
      const auto done_s = [&](double moment_s) { return std::max(kernels_.done_s(moment_s), calls_.done_s(moment_s)); };
      const Interval window{done_s(marked.time.start_s), done_s(marked.time.end_s)};
      WorkerStep step{.number = marked.number, .seconds = window.end_s - window.start_s, .passes = {"compute"}};
      if (step.seconds <= 0) continue;
      const std::vector<Stretch> stretches = stretches_of(window, step, worker.totals.emplace_back());
      step.calls = calls_of(marked.time, window);
      step.split = split_of(stretches, step.calls);
      lay_out(stretches, least_host_s(), step);
      worker.steps.push_back(std::move(step));
    }
    if (worker.steps.empty()) fail("{}: none of its steps takes any time", profile_.part.source);
    worker.part = std::move(profile_.part);
    worker.names = std::move(profile_.names);
    worker.shapes = std::move(profile_.shapes);
    return worker;
  }

 private:
  double least_host_s() const {
    return !profile_.on_device ? least_cpu_host_s : profile_.has_launches ? 0 : launch_latency_s;
  }

  void order_events() {
    const std::string& source = profile_.part.source;
    std::ranges::sort(profile_.loading, {}, &Interval::start_s);
    std::ranges::sort(profile_.optimizing, {}, &Interval::start_s);
    if (!profile_.on_device) {
      std::erase_if(profile_.kernels,
                    [&](const ProfiledKernel& op) { return holding(profile_.loading, op.launched_s) != nullptr; });
    }
    const auto untimed = std::erase_if(profile_.calls, [&](const TimedCall& timed) {
      return timed.call.seconds < 0 && profile_.part.groups[timed.call.group].size != 1;
    });
    std::erase_if(profile_.calls, [](const TimedCall& timed) { return timed.call.seconds < 0; });
    has_untimed_calls_ = untimed > 0;
    if (has_untimed_calls_) {
      warnings_.add(fmt::format("{}: has no duration for {}, whose time counts as idle{}", source,
                                counted(static_cast<Count>(untimed), "call"),
                                profile_.on_device ? "" : "; on GPUs, profile with ProfilerActivity.CUDA"));
    }
    for (TimedCall timed : profile_.unread_calls) {
      timed.call.group = profile_.part.group("unread");
      timed.call.label = "unread";
      profile_.part.groups[timed.call.group].size = 1;  // So that it is matched with no other rank's.
      profile_.calls.push_back(timed);
    }
    if (profile_.kernels.empty() && profile_.calls.empty()) fail("{}: holds no kernel, operator or timed call", source);
    std::ranges::sort(profile_.kernels, {}, start_of);
    std::ranges::sort(profile_.gemms, {}, start_of);
    std::ranges::sort(profile_.steps, {}, start_of);
    std::ranges::stable_sort(profile_.calls, {}, &TimedCall::issued_s);
    for (const ProfiledKernel& kernel : profile_.kernels) kernels_.add(kernel.launched_s, kernel.time.end_s);
    for (const TimedCall& timed : profile_.calls) calls_.add(timed.issued_s, timed.end_s());
    kernels_.finish();
    calls_.finish();
  }

  void mark_one_step() {
    warnings_.add(
        fmt::format("{}: marks no steps, so all of it is taken as one; call the profiler's step() under a schedule",
                    profile_.part.source));
    Interval whole{std::numeric_limits<double>::max(), std::numeric_limits<double>::lowest()};
    const auto include = [&](double issued_s, double end_s) {
      if (issued_s > pytorch::before_the_trace_s)
        whole = {std::min(whole.start_s, issued_s), std::max(whole.end_s, end_s)};
    };
    for (const ProfiledKernel& kernel : profile_.kernels) include(kernel.launched_s, kernel.time.end_s);
    for (const TimedCall& timed : profile_.calls) include(timed.issued_s, timed.end_s());
    profile_.steps.push_back({whole, 1});
  }

  /// `launched_s` is that of the kernel which ends the gap.
  void add_gap(Interval gap, double launched_s, std::vector<Stretch>& stretches) const {
    const bool queued = profile_.has_launches && launched_s + launch_latency_s <= gap.start_s;
    const auto add = [&](double until_s, bool loads) {
      const bool is_brief = queued || until_s - gap.start_s < least_host_s();
      if (until_s <= gap.start_s) return;
      stretches.push_back({{gap.start_s, until_s},
                           loads      ? Activity::loader
                           : is_brief ? Activity::launch
                                      : Activity::host});
      gap.start_s = until_s;
    };
    auto loading =
        std::ranges::partition_point(profile_.loading, [&](Interval each) { return each.end_s <= gap.start_s; });
    for (; !queued && loading != profile_.loading.end() && loading->start_s < gap.end_s; ++loading) {
      add(loading->start_s, false);
      add(std::min(loading->end_s, gap.end_s), true);
    }
    add(gap.end_s, false);
  }

  void count_kernel(const ProfiledKernel& kernel, WorkerStep& step, ProfiledWorker::StepTotals& totals) {
    const double seconds = kernel.time.end_s - kernel.time.start_s;
    ProfiledWorker::Total& total = totals.kernels[kernel.name];
    total = {total.runs + 1, total.seconds + seconds};
    if (profile_.names[kernel.name].kind != KernelKind::gemm) return;
    // On a device, the operator holds the kernel's launch. On a CPU, it may lie inside another, such as aten::linear.
    auto gemm = std::ranges::partition_point(profile_.gemms,
                                             [&](const auto& each) { return each.time.end_s < kernel.launched_s; });
    const double until_s = profile_.on_device ? kernel.launched_s : kernel.time.end_s;
    for (; gemm != profile_.gemms.end() && gemm->time.start_s <= until_s; ++gemm) {
      ProfiledWorker::Total& of_shape = totals.gemms[gemm->shape];
      of_shape.seconds += profile_.on_device ? seconds : gemm->time.end_s - gemm->time.start_s;
      if (std::exchange(last_gemm_, &*gemm) == &*gemm) continue;  // One may launch several kernels.
      ++of_shape.runs;
      step.gemm_flops += profile_.shapes[gemm->shape].flops();
    }
  }

  std::vector<Stretch> stretches_of(Interval window, WorkerStep& step, ProfiledWorker::StepTotals& totals) {
    std::vector<Stretch> stretches;
    double now_s = window.start_s;
    for (; next_ < profile_.kernels.size() && profile_.kernels[next_].time.start_s < window.end_s; ++next_) {
      const ProfiledKernel& kernel = profile_.kernels[next_];
      if (kernel.time.end_s <= window.start_s) continue;
      count_kernel(kernel, step, totals);
      const Interval time{std::max(now_s, kernel.time.start_s), std::min(kernel.time.end_s, window.end_s)};
      if (time.end_s <= time.start_s) continue;
      add_gap({now_s, time.start_s}, kernel.launched_s, stretches);
      stretches.push_back({time, Activity::compute});
      const bool optimizes = holding(profile_.optimizing, kernel.launched_s) != nullptr;
      const KernelKind kind = optimizes ? KernelKind::optimizer : profile_.names[kernel.name].kind;
      step.kind_s.at(static_cast<std::size_t>(kind)) += time.end_s - time.start_s;
      now_s = time.end_s;
    }
    add_gap({now_s, window.end_s}, window.end_s, stretches);
    for (Stretch& stretch : stretches)
      stretch.time = {stretch.time.start_s - window.start_s, stretch.time.end_s - window.start_s};
    return stretches;
  }

  Index channel_of(const TraceEntry& call) {
    const bool transfers = is_point_to_point(call.op);
    const auto [known, is_new] = channels_.try_emplace(
        {call.group, transfers ? call.op : Collective::barrier, transfers ? call.peer : 0}, channels_.size());
    if (is_new) profile_.part.entries.push_back(call);
    return known->second;
  }

  std::vector<MeasuredCall> calls_of(Interval on_host, Interval window) {
    const auto in_step = [&](double moment_s) {
      return std::clamp(moment_s, window.start_s, window.end_s) - window.start_s;
    };
    const auto first = std::ranges::lower_bound(profile_.calls, on_host.start_s, {}, &TimedCall::issued_s);
    const auto last = std::ranges::lower_bound(profile_.calls, on_host.end_s, {}, &TimedCall::issued_s);
    std::vector<MeasuredCall> calls;
    calls.reserve(last - first);
    for (const TimedCall& timed : std::ranges::subrange(first, last)) {
      const TraceEntry& call = timed.call;
      const bool own_label = call.label == "unread" || profile_.part.groups[call.group].id == "deepep";
      calls.push_back(
          {.op = call.op,
           .group = channel_of(call),
           .label = own_label ? call.label : name_of(call.op == Collective::recv ? Collective::send : call.op),
           .bytes = profile_.part.bytes_of_call(call),
           .ready_s = in_step(std::min(kernels_.done_s(timed.issued_s), timed.start_s)),
           .time = {in_step(timed.start_s), in_step(timed.end_s())}});
    }
    return calls;
  }

  Profile profile_;
  Warnings& warnings_;
  bool has_untimed_calls_ = false;
  Backlog kernels_;
  Backlog calls_;
  std::size_t next_ = 0;  ///< The first kernel after the steps so far.
  const pytorch::ProfiledGemm* last_gemm_ = nullptr;
  std::map<std::tuple<std::uint32_t, Collective, Count>, Index> channels_;
};

}  // namespace

ProfiledWorker worker_of_profile(pytorch::Profile profile, Warnings& warnings) {
  return ProfileReducer(std::move(profile), warnings).reduce();
}

}  // namespace tutti::explain
