// AIOB holds the forward time of each part of one layer. A GEMM or an attention kernel opens a part, and the
// elementwise kernels after it belong to it. A norm is a part of its own if a new block follows it.

#include <algorithm>
#include <array>
#include <ostream>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cluster/timed_kernels.hpp"
#include "io/files.hpp"
#include "predict/predict.hpp"
#include "predict/timed_share.hpp"
#include "traces/export/writers.hpp"
#include "workload/flat.hpp"

namespace tutti::aicb {
namespace {

enum Part : std::uint8_t { emb, norm, qkv, core, projection, norm_2, up, activation, down, last_norm, logits, parts };
constexpr std::array<std::string_view, parts> part_names{
    "Emb",          "layernorm", "atten_qkv",    "atten_flash",    "atten_linear", "layernorm2",
    "mlp_linear_1", "mlp_gelu",  "mlp_linear_2", "layernorm_post", "logit_time"};
using PartSeconds = std::array<double, parts>;

std::optional<Part> part_opened_by(std::string_view label) {
  constexpr auto openers = std::to_array<std::pair<std::string_view, Part>>({{"embedding", emb},
                                                                             {"qkv", qkv},
                                                                             {"latent down", qkv},
                                                                             {"query up", qkv},
                                                                             {"kv up", qkv},
                                                                             {"scan projection", qkv},
                                                                             {"attention", core},
                                                                             {"delta rule", core},
                                                                             {"state space scan", core},
                                                                             {"projection", projection},
                                                                             {"router", up},
                                                                             {"mlp up", up},
                                                                             {"experts up", up},
                                                                             {"shared expert up", up},
                                                                             {"mlp down", down},
                                                                             {"experts down", down},
                                                                             {"shared expert down", down},
                                                                             {"head", logits}});
  const auto* found = std::ranges::find(openers, label, &std::pair<std::string_view, Part>::first);
  return found == openers.end() ? std::nullopt : std::optional(found->second);
}

PartSeconds parts_of_pass(const Workload& workload, BlockId pass, const CostModel& costs) {
  PartSeconds seconds{};
  std::optional<Part> open;
  std::optional<double> since_norm_s;
  OpCursor cursor(workload, pass);
  while (const Op* op = cursor.next()) {
    const auto* kernel = std::get_if<Kernel>(&op->action);
    if (kernel == nullptr) continue;
    const double own_s = costs.kernel(*kernel).device_s;
    if (const std::optional<Part> next = part_opened_by(op->label)) {
      const Part before = next == qkv && open != qkv ? norm
                          : next == up && open != up ? norm_2
                          : next == logits           ? last_norm
                                                     : open.value_or(*next);
      seconds[before] += std::exchange(since_norm_s, std::nullopt).value_or(0);
      open = next;
      seconds[*next] += own_s;
    } else if (since_norm_s || !open || op->label == "norm") {
      since_norm_s = since_norm_s.value_or(0) + own_s;
    } else {
      seconds[open == up && op->label == "activation" ? activation : *open] += own_s;
    }
  }
  seconds[open.value_or(norm)] += since_norm_s.value_or(0);
  return seconds;
}

/// Of one micro-batch, and within the layers of the mean layer.
PartSeconds mean_parts(const Workload& workload, const CostModel& costs) {
  PartSeconds sum{};
  Count layers = 0;
  Count microbatches = 0;
  std::vector<Count> passes;
  for (const Program& program : workload.programs) {
    layers += program.layers;
    passes.push_back(0);
    const std::vector<Count> runs = run_counts(workload, program.step);
    for (BlockId block = 0; block < runs.size(); ++block) {
      if (runs[block] == 0 || workload.blocks[block].name != "forward") continue;
      const PartSeconds own = parts_of_pass(workload, block, costs);
      for (std::size_t part = 0; part < parts; ++part) sum[part] += static_cast<double>(runs[block]) * own[part];
      passes.back() += runs[block];
      if (own[logits] > 0) microbatches += runs[block];
    }
  }
  if (layers == 0 || microbatches == 0 || std::ranges::min(passes) != std::ranges::max(passes))
    fail("--to aiob: needs a language model's layers, in forward passes that run apart from backward");
  for (std::size_t part = 0; part < parts; ++part)
    sum[part] /= static_cast<double>(microbatches * (part > emb && part < last_norm ? layers : 1));
  return sum;
}

}  // namespace
}  // namespace tutti::aicb

namespace tutti {

void write_aiob(const Workload& workload, const std::string& path, const Cluster* cluster, Warnings& warnings) {
  if (cluster == nullptr) fail("--to aiob: needs --cluster, such as the file of `tutti calibrate --profile`");
  if (const auto why = too_long_to("write", workload)) fail("--to aiob: {}", *why);
  const CostModel costs = costs_for(workload, *cluster);
  const aicb::PartSeconds seconds = aicb::mean_parts(workload, costs);
  double optimizer_s = 0;
  for (const StepKernel& each : step_kernels(workload))
    optimizer_s += is_optimizer(each.kernel) ? each.runs * costs.kernel(each.kernel).device_s : 0;
  const std::string origin =
      cluster->timed_kernels
          ? fmt::format("{} of the step's kernel time was measured, on {}", percent(timed_share(workload, costs)),
                        cluster->timed_kernels->device())
          : fmt::format("no kernel was measured: the times are predicted for {}", cluster->device.name);
  write_atomically(path, [&](std::ostream& out) {
    const auto write = [&](std::string_view name, double time_s) {
      out << fmt::format("{0}:\n    time_gpu_max: {1:.3f}\n    time_gpu_min: {1:.3f}\n    time_gpu_avg: {1:.3f}\n",
                         name, time_s * 1e6);
    };
    out << "train_iter:1\n# " << join(split_words(origin), " ") << '\n';
    for (std::size_t part = 0; part < seconds.size(); ++part) write(aicb::part_names[part], seconds[part]);
    write("param_time", optimizer_s);
  });
  warnings.add("AIOB holds the mean layer's forward pass alone, and AICB takes backward to be as long; " + origin);
}

}  // namespace tutti
