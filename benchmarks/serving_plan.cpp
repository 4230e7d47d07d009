// What a plan for serving costs, beside one prediction under a load. Fails above 0.5 s of CPU time.

#include <fmt/core.h>

#include <algorithm>
#include <ctime>

#include "serving/search.hpp"

namespace {

/// The least of some runs, which leaves out what else the machine does.
double least_cpu_s(const auto& work) {
  double least_s = std::numeric_limits<double>::infinity();
  for (int run = 0; run < 5; ++run) {
    const std::clock_t start = std::clock();
    work();
    least_s = std::min(least_s, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  return least_s;
}

}  // namespace

int main() {
  using namespace tutti;
  const Cluster cluster = *find_cluster_preset("h200");
  double slowest_s = 0;
  for (const auto& [name, gpus] : {std::pair("qwen3-32b", "32"), {"deepseek-v3", "64"}}) {
    const Model model = *find_model_preset(name);
    const Options options{{"framework", "vllm"},  {"gpus", gpus},          {"dtype", "fp8"},     {"prompt_len", "4000"},
                          {"output_len", "1000"}, {"max_ttft_ms", "2000"}, {"max_tpot_ms", "30"}};
    Warnings warnings;
    const ServingSearch search{read_job(options, warnings), read_options(options, read_serving_limits)};
    ServingPlan plan;
    const double plan_s = least_cpu_s([&] { plan = plan_serving(search, model, cluster, warnings); });
    const Job job = std::ranges::find(plan.frontier, false, [](const Deployment& each) {
                      return each.prefill.has_value();
                    })->pool.job;
    const double predict_s = least_cpu_s([&] {
      Engine engine(job, cluster);
      predict_load(engine);
    });
    fmt::print("Planning {} on {} H200s takes {:.3f} s of CPU time for {} layouts: as long as {:.0f} predictions\n",
               name, gpus, plan_s, plan.layouts, plan_s / predict_s);
    slowest_s = std::max(slowest_s, plan_s);
  }
  return slowest_s < 0.5 ? 0 : 1;
}
