// What planning the README's job costs, beside a search that simulates every layout. Fails above 0.3 s of CPU time,
// over all threads, or 50 MiB.

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <ctime>

#include "plan/search.hpp"

namespace {

/// The least of some runs, which leaves out what else the machine does.
double plan_cpu_s(const tutti::SearchSettings& settings, int runs) {
  const tutti::Options options{{"gpus", "512"}, {"seq_len", "8192"}, {"global_batch", "1024"}};
  double least_s = std::numeric_limits<double>::infinity();
  for (int run = 0; run < runs; ++run) {
    const std::clock_t start = std::clock();
    tutti::Warnings warnings;
    make_plan(read_search(options, warnings), *tutti::find_model_preset("llama-3-70b"),
              *tutti::find_cluster_preset("h100"), settings, warnings);
    least_s = std::min(least_s, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  return least_s;
}

}  // namespace

int main() {
  const double pruned_s = plan_cpu_s({}, 5);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const double peak_mib = static_cast<double>(usage.ru_maxrss) / 1024;
  const double exhaustive_s = plan_cpu_s({.exhaustive = true}, 1);
  fmt::print(
      "Planning Llama-3-70B on 512 H100s takes {:.3f} s of CPU time in {:.0f} MiB: 1/{:.0f} of simulating every "
      "layout\n",
      pruned_s, peak_mib, exhaustive_s / pruned_s);
  return pruned_s < 0.3 && peak_mib < 50 ? 0 : 1;
}
