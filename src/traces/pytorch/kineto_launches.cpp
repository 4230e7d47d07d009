#include "traces/pytorch/kineto_launches.hpp"

#include <algorithm>

namespace tutti::pytorch {

void find_launches(std::deque<KernelLaunch> launches, std::deque<KernelRun>& calls, Profile& profile) {
  std::ranges::sort(launches, {}, &KernelLaunch::correlation);
  profile.has_launches = !launches.empty();
  // Correlations rise, so kernels whose own are below those of all launches are left over from before the trace. If
  // they do not run before most others, it is only their launches that the trace lacks.
  const auto is_early = [&](double correlation) {
    return profile.has_launches && correlation >= 0 && correlation < launches.front().correlation;
  };
  double last_early_s = before_the_trace_s;
  for (const ProfiledKernel& kernel : profile.kernels) {
    if (is_early(kernel.launched_s)) last_early_s = std::max(last_early_s, kernel.time.start_s);
  }
  for (const KernelRun& run : calls) {
    if (is_early(run.correlation)) last_early_s = std::max(last_early_s, run.time.start_s);
  }
  Count later_less_sooner = 0;
  for (const ProfiledKernel& kernel : profile.kernels) {
    if (!is_early(kernel.launched_s)) later_less_sooner += kernel.time.start_s > last_early_s ? 1 : -1;
  }
  const auto launch_of = [&](double correlation) -> std::optional<double> {
    if (is_early(correlation) && later_less_sooner > 0) return before_the_trace_s;
    const auto found = std::ranges::lower_bound(launches, correlation, {}, &KernelLaunch::correlation);
    return found != launches.end() && found->correlation == correlation ? std::optional(found->start_s) : std::nullopt;
  };
  for (ProfiledKernel& kernel : profile.kernels)
    kernel.launched_s = launch_of(kernel.launched_s).value_or(kernel.time.start_s);
  for (KernelRun& run : calls) {
    run.launched_s = launch_of(run.correlation);
    if (run.launched_s == before_the_trace_s) profile.kernels.push_back({run.time, before_the_trace_s, run.name});
  }
  std::erase_if(calls, [](const KernelRun& run) { return run.launched_s == before_the_trace_s; });
}

}  // namespace tutti::pytorch
