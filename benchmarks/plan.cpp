// What planning costs, beside a search that simulates every layout: for the README's job, and for fine-tunes under any
// framework. Fails above 0.3 s of CPU time, over all threads, or 50 MiB.

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <ctime>

#include "plan/search.hpp"

namespace {

struct Question {
  std::string_view title;
  std::string_view model;
  std::string_view cluster;
  tutti::Options options;
};

/// The least of some runs, which leaves out what else the machine does.
double plan_cpu_s(const Question& question, const tutti::SearchSettings& settings, int runs) {
  double least_s = std::numeric_limits<double>::infinity();
  for (int run = 0; run < runs; ++run) {
    const std::clock_t start = std::clock();
    tutti::Warnings warnings;
    make_plan(read_search(question.options, warnings), *tutti::find_model_preset(question.model),
              *tutti::find_cluster_preset(question.cluster), settings, warnings);
    least_s = std::min(least_s, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  return least_s;
}

tutti::Options finetune(std::string_view gpus, tutti::Options options) {
  options.fill_from(
      {{"framework", "all"}, {"gpus", gpus}, {"seq_len", "4096"}, {"global_batch", "64"}, {"kernels", "basic"}});
  return options;
}

}  // namespace

int main() {
  const std::vector<Question> questions{
      {"Llama-3-70B on 512 H100s",
       "llama-3-70b",
       "h100",
       {{"gpus", "512"}, {"seq_len", "8192"}, {"global_batch", "1024"}}},
      {"QLoRA of Llama-3-70B on 8 A100s", "llama-3-70b", "a100",
       finetune("8", {{"lora_rank", "16"}, {"storage_dtype", "nf4"}})},
      {"LoRA of Llama-3-70B on 16 H100s", "llama-3-70b", "h100", finetune("16", {{"lora_rank", "16"}})},
      {"a full fine-tune of Llama-3-8B on 4 L40S", "llama-3-8b", "l40s", finetune("4", {})}};
  std::vector<double> pruned_s;
  pruned_s.reserve(questions.size());
  for (const Question& question : questions) pruned_s.push_back(plan_cpu_s(question, {}, 5));
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const double peak_mib = static_cast<double>(usage.ru_maxrss) / 1024;
  for (std::size_t i = 0; i < questions.size(); ++i) {
    fmt::print("Planning {} takes {:.3f} s of CPU time: 1/{:.0f} of simulating every layout\n", questions[i].title,
               pruned_s[i], plan_cpu_s(questions[i], {.exhaustive = true}, 1) / pruned_s[i]);
  }
  fmt::print("At most {:.0f} MiB\n", peak_mib);
  return std::ranges::max(pruned_s) < 0.3 && peak_mib < 50 ? 0 : 1;
}
