#include <fmt/core.h>

#include <algorithm>

#include "base/parallel.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "frameworks/framework.hpp"
#include "report/job_text.hpp"
#include "report/plan_report.hpp"
#include "report/prediction_report.hpp"

namespace tutti {
namespace {

// Seconds for each sequence in each part of a step, so that layouts with different batches compare.
std::vector<std::pair<std::string, double>> parts_per_sequence(const Value& layout) {
  const Value& split = layout.at("time_s");
  const double batch = layout.at("global_batch").as_number();
  std::vector<std::pair<std::string, double>> parts;
  for (const auto& [key, name] : {std::pair{"compute", "compute"},
                                  {"bubble", "pipeline bubble"},
                                  {"optimizer", "optimizer"},
                                  {"host", "waiting for the host"}}) {
    parts.emplace_back(name, split.at(key).as_number() / batch);
  }
  for (const auto& [group, seconds] : split.at("exposed").as_object())
    parts.emplace_back("exposed " + group + " communication", seconds.as_number() / batch);
  return parts;
}

std::string where_time_is_lost(const Value& loser, const Value& winner) {
  auto losses = parts_per_sequence(loser);
  for (const auto& [name, seconds] : parts_per_sequence(winner)) {
    for (auto& loss : losses) loss.second -= loss.first == name ? seconds : 0;
  }
  std::stable_sort(losses.begin(), losses.end(), [](const auto& a, const auto& b) { return a.second > b.second; });
  std::vector<std::string> named;
  for (const auto& [name, seconds] : losses) {
    if (seconds > 0.1 * losses.front().second)
      named.push_back(fmt::format("{} +{}", name, human_seconds(seconds * loser.at("global_batch").as_number())));
  }
  return join(named, ", ");
}

}  // namespace

Value layout_value(const PlannedLayout& planned, const PlanContext& context) {
  const Job& job = planned.job;
  const Layout& layout = job.layout;
  Options chosen = layout_options(job, context.batch_searched);
  if (context.beside_file && !chosen.has("stage_layers") && !refines(job, "stage_layers"))
    chosen.set("stage_layers", "even");
  const std::string flags = shell_line(command_words(chosen, job_option_specs()));
  Value value = Value::object({{"framework", job.framework},
                               {"gpus", layout.gpus()},
                               {"dp", layout.dp},
                               {"tp", layout.tp},
                               {"pp", layout.pp},
                               {"vpp", layout.vpp},
                               {"cp", layout.cp},
                               {"ep", layout.ep},
                               {"etp", layout.etp},
                               {"micro_batch", job.micro_batch},
                               {"global_batch", job.global_batch},
                               {"sequence_parallel", layout.sequence_parallel},
                               {"zero_stage", layout.zero_stage},
                               {"recompute", name_of(job.recompute)},
                               {"stage_layers", Value::array_of(layout.stage_layers)},
                               {"layout", layout_text(job)},
                               {"flags", flags}});
  const Value headline = headline_value(CostModel(context.cluster, job.framework, layout.gpus()), planned.prediction);
  for (const auto& [key, figure] : headline.as_object()) value.set(key, figure);
  if (context.budget_tokens > 0) {
    const double hours = context.budget_tokens / headline.at("tokens_per_s").as_number() / 3600;
    value.set("days", hours / 24);
    value.set("gpu_hours", hours * static_cast<double>(layout.gpus()));
  }
  return value;
}

Value plan_value(const Plan& plan, Count most, const PlanContext& context) {
  const Count listed = std::min<Count>(most, std::ssize(plan.layouts));
  Value::Array layouts(listed);
  parallel_for(layouts.size(), [&](std::size_t i) { layouts[i] = layout_value(plan.layouts[i], context); });
  Value::Array rejected;
  for (const RejectionCount& count : plan.rejections) {
    rejected.push_back(
        Value::object({{"reason", count.reason}, {"layouts", count.layouts}, {"example", count.example}}));
  }
  Value value = Value::object({{"layouts", std::move(layouts)},
                               {"considered", plan.considered},
                               {"outranked", plan.outranked + std::ssize(plan.layouts) - listed},
                               {"rejected", std::move(rejected)}});
  if (plan.nearest) value.set("nearest", layout_value(*plan.nearest, context));
  return value;
}

Value verdict_value(const Plan& rival, const Value& winner, const PlanContext& context) {
  if (rival.layouts.empty() && !rival.nearest) {
    return Value::object({{"verdict", "invalid"},
                          {"text", rival.rejections.empty()
                                       ? "It is not valid: its degrees do not multiply to the GPUs within the limits."
                                       : "It is not valid: " + rival.rejections.front().example + "."}});
  }
  const Value layout = layout_value(rival.layouts.empty() ? *rival.nearest : rival.layouts.front(), context);
  const auto verdict = [&](std::string_view word, const std::string& text) {
    return Value::object({{"verdict", word},
                          {"text", fmt::format("At its best ({}) {}", layout.at("layout").as_string(), text)},
                          {"layout", layout}});
  };
  if (rival.layouts.empty()) {
    return verdict(
        "does not fit",
        fmt::format("it needs {:.1f} GiB + {:.1f} reserved, of {:.1f}.", layout.at("peak_memory_gib").as_number(),
                    layout.at("reserved_gib").as_number(), layout.at("device_memory_gib").as_number()));
  }
  const double slower = winner.at("tokens_per_s").as_number() / layout.at("tokens_per_s").as_number() - 1;
  if (slower < 0)
    return verdict("faster",
                   fmt::format("it takes {} less time for each token, but lies outside the search.", percent(-slower)));
  if (slower == 0) return verdict("best", "it did not lose: nothing is faster.");
  return verdict("slower", fmt::format("it takes {} a step, {} more for each token than the best: {}.",
                                       human_seconds(layout.at("step_time_s").as_number()), percent(slower),
                                       where_time_is_lost(layout, winner)));
}

}  // namespace tutti
