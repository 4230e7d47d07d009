#include <algorithm>
#include <ostream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/command_input.hpp"
#include "cli/commands.hpp"
#include "cli/option_groups.hpp"
#include "cli/plan_input.hpp"
#include "frameworks/framework.hpp"
#include "inputs/job_export.hpp"
#include "io/versioned.hpp"
#include "plan/advice.hpp"
#include "report/plan_report.hpp"
#include "report/table.hpp"

namespace tutti {
namespace {

constexpr int plan_version = 1;

constexpr OptionSpec plan_specs[] = {
    {"top", "N", "List the N fastest layouts (default 10), or all"},
    {"exhaustive", "", "Simulate every valid layout, without pruning", OptionSpec::Kind::toggle},
    {"tokens", "N",
     "A budget such as 15T: adds days and GPU-hours. With a list for --gpus, the best layout of each count is given"},
    {"why", "LAYOUT", "Say why a layout lost, such as tp=4,pp=8"},
    {"to", "FORMAT",
     "Write the best layout as a job file (job) or for its framework (config, megatron, deepspeed, nanotron, "
     "torchtitan)"},
};

// One plan that holds the best layouts of each GPU count, in the order given.
Plan plan_each_count(const PlanInput& input, Value::Array& without_layout, Invocation& invocation) {
  Plan all;
  for (const Count gpus : input.gpu_counts) {
    Options options = input.options;
    options.set("gpus", std::to_string(gpus));
    Plan plan =
        try_plan(options, input.model, input.cluster, search_settings(options, 1, invocation), invocation.warnings);
    if (plan.layouts.empty()) {
      const std::string reason = plan.nearest              ? "no layout fits."
                                 : plan.rejections.empty() ? "no layout meets the limits."
                                                           : "no layout is valid: " + plan.rejections.front().example;
      without_layout.push_back(Value::object({{"gpus", gpus}, {"reason", reason}}));
    }
    merge_into(all, std::move(plan));
  }
  if (all.layouts.empty() && !all.nearest)
    fail("--gpus {}: {}", input.gpu_counts.back(), without_layout.back().at("reason").as_string());
  return all;
}

Value explain_loser(const PlanInput& input, const Options& rival, const Value& winner, const PlanContext& context) {
  Warnings of_rival;
  return verdict_value(try_plan(rival, input.model, input.cluster, {.top = 1}, of_rival), winner, context)
      .set("flags", *input.options.text("why"));
}

// The command that a layout's GPU count and flags complete.
std::string predict_command_line(const Options& given) {
  std::vector<OptionSpec> specs;
  for (const OptionGroup& group : with_job_and_cluster({}))
    specs.insert(specs.end(), group.options.begin(), group.options.end());
  Options kept;
  for (const Options::Entry& entry : given.entries()) {
    const bool in_flags = entry.name == "gpus" || entry.name == "framework" || is_searched_option(entry.name);
    if (!in_flags && find_spec(specs, entry.name) != nullptr) kept.add(entry.name, entry.value);
  }
  return "tutti predict " + shell_line(command_words(kept, specs));
}

Options with_framework_of_export(Options options) {
  const std::string format = lower(options.text("to").value_or("job"));
  if (!options.has("framework") && !options.has("from_file") && format != "job" && format != "config") {
    options.set("framework", format == "torchtitan" ? "fsdp2" : format);
  }
  return options;
}

Report run_plan(const Options& given, Invocation& invocation) {
  constexpr Count default_top = 10;
  constexpr Count most_drawn = 7000;  // About as many as a page has room for.
  const auto export_format = given.choice("to", job_export_formats());
  PlanInput input = load_plan_input(with_framework_of_export(given), invocation.warnings);
  const bool one_count = input.gpu_counts.size() <= 1;
  if (!one_count && (given.has("why") || export_format))
    given.reject(export_format ? "to" : "why", "needs a single number for --gpus");
  for (const std::string_view report_only : {"html", "why", "tokens"}) {
    if (export_format && given.has(report_only)) given.reject(report_only, "cannot go with --to");
  }
  if (given.has("why") && invocation.format == "csv") given.reject("why", "has no place in CSV; use the table or JSON");
  const Options rival = given.has("why") ? rival_options(input.options) : Options();
  const PlanContext context{input.cluster, given.has("batch_tokens"), given.number("tokens", 1).value_or(0),
                            given.has("from_file")};

  SearchSettings settings = search_settings(given, default_top, invocation);
  const Count listed = one_count ? settings.top : std::numeric_limits<Count>::max();
  if (given.has("html")) settings.top = std::max(settings.top, most_drawn);
  Value::Array without_layout;
  const Plan plan = one_count ? make_plan(input.options, input.model, input.cluster, settings, invocation.warnings)
                              : plan_each_count(input, without_layout, invocation);
  const Job& first = plan.layouts.empty() ? plan.nearest->job : plan.layouts.front().job;
  make_workload(first, invocation.warnings);  // For what the framework has to say of this layout.
  if (export_format && plan.layouts.empty())
    fail<Error>("no layout fits, so there is none to write; leave out --to to see what would help");
  if (export_format)
    return job_export_report(first, job_export_formats()[*export_format], input.options, invocation.warnings);

  Report report{.data = versioned("plan", plan_version, plan_value(plan, listed, context)),
                .status = plan.layouts.empty() ? 1 : 0};
  report.data.set("title", search_title(input, first));
  report.data.set("cluster", describe(input.cluster));
  if (!without_layout.empty()) report.data.set("gpus_without_layout", std::move(without_layout));
  if (plan.layouts.empty()) {
    if (invocation.format == "csv" || given.has("why"))
      invocation.warnings.add("no layout fits, so there is none to list or to compare with");
    input.options.set("gpus", std::to_string(first.layout.gpus()));
    report.data.set("advice", Value::array_of(what_would_help(input.options, input.model, input.cluster)));
  } else if (given.has("why")) {
    report.data.set("why", explain_loser(input, rival, report.data.at("layouts").as_array().front(), context));
  }
  const auto data = std::make_shared<const Value>(report.data);
  report.views = {{"table",
                   [data](std::ostream& out) {
                     print_wrapped(out, data->at("title").as_string(), "  ");
                     print_wrapped(out, data->at("cluster").as_string(), "  ");
                     print_plan(*data, out << '\n');
                   }},
                  {"csv", [data](std::ostream& out) { print_plan_csv(*data, out); }}};
  if (given.has("html")) {
    report.page = plan_value(plan, one_count ? most_drawn : listed, context);
    report.page.set("command", predict_command_line(given)).set("best_of_each_count", !one_count);
  }
  return report;
}

}  // namespace

Command plan_command() {
  return {.name = "plan",
          .summary = "Find the fastest layouts that fit, holding fixed every option given",
          .example = "tutti plan --model llama-3-70b --cluster h100 --gpus 512 --seq-len 8192 --global-batch 1024",
          .groups = with_job_and_cluster({{"Plan", plan_specs}, {"Limits of the search", search_option_specs()}}),
          .formats = {"table", "json", "csv", "html"},
          .run = run_plan};
}

}  // namespace tutti
