// What a prediction costs as the job grows. Prints the ratio of CPU times and the peak resident memory, and fails if
// 16,384 GPUs take more than twice the time of 1,024 or more than 50 MiB.

#include "predict/predict.hpp"

#include <benchmark/benchmark.h>
#include <fmt/core.h>
#include <sys/resource.h>

#include <map>

#include "frameworks/framework.hpp"

namespace tutti {
namespace {

// Llama-3.1-405B with the same pipeline and 64 micro-batches on any number of GPUs.
void predict_405b(benchmark::State& state) {
  const Options options{{"gpus", std::to_string(state.range(0))},
                        {"tp", "8"},
                        {"pp", "16"},
                        {"vpp", "8"},
                        {"seq_len", "8192"},
                        {"micro_batches", "64"},
                        {"zero_stage", "1"},
                        {"sequence_parallel", "true"},
                        {"overlap", "true"}};
  const Cluster cluster = *find_cluster_preset("h100");
  for ([[maybe_unused]] auto iteration : state) {
    Warnings warnings;
    const Job job = make_job(options, *find_model_preset("llama-3.1-405b"), warnings);
    benchmark::DoNotOptimize(predict(make_workload(job, warnings), cluster));
  }
}
BENCHMARK(predict_405b)->Arg(1024)->Arg(16384)->Unit(benchmark::kMillisecond);

class CpuTimes : public benchmark::ConsoleReporter {
 public:
  void ReportRuns(const std::vector<Run>& runs) override {
    ConsoleReporter::ReportRuns(runs);
    for (const Run& run : runs) by_argument[run.run_name.args] = run.GetAdjustedCPUTime();
  }

  std::map<std::string, double> by_argument;
};

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  tutti::CpuTimes times;
  benchmark::RunSpecifiedBenchmarks(&times);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const double ratio = times.by_argument["16384"] / times.by_argument["1024"];
  const double peak_mib = static_cast<double>(usage.ru_maxrss) / 1024;
  fmt::print("16,384 GPUs take {:.2f} times the CPU time of 1,024, in {:.0f} MiB\n", ratio, peak_mib);
  return ratio <= 2 && peak_mib < 50 ? 0 : 1;
}
