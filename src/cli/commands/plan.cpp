#include <algorithm>
#include <ostream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "cli/option_groups.hpp"
#include "cli/plan_input.hpp"
#include "cli/subject.hpp"
#include "formats/job_export.hpp"
#include "formats/versioned.hpp"
#include "frameworks/framework.hpp"
#include "plan/advice.hpp"
#include "report/job_text.hpp"
#include "report/page.hpp"
#include "report/plan_report.hpp"
#include "report/shell_line.hpp"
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

SearchSettings search_settings(const Options& options, Count default_top, Invocation& invocation) {
  return {.top = options.text("top") == "all" ? std::numeric_limits<Count>::max()
                                              : options.count("top").value_or(default_top),
          .exhaustive = options.toggle("exhaustive").value_or(false),
          .progress = [&invocation](Count done, Count all) {
            invocation.progress(fmt::format("simulated {} of at most {} layouts", done, all));
          }};
}

// Takes "tp=4,pp=8", or flags as `plan` prints them.
Options read_named_layout(const Options& options) {
  const std::string text = replace_all(*options.text("why"), "=", " ");
  std::vector<std::pair<std::string, std::string>> named;
  for (const std::string_view word : split_words(text)) {
    for (const std::string_view piece : split(word, ',')) {
      std::string name = replace_all(piece.substr(std::min(piece.size(), piece.find_first_not_of('-'))), "-", "_");
      const bool negated = name.starts_with("no_");
      if (negated) name.erase(0, 3);
      const auto searched = searched_option_names();
      if (name == "framework" || name == "global_batch" ||
          std::find(searched.begin(), searched.end(), name) != searched.end()) {
        named.emplace_back(name, negated ? "false" : "");
      } else if (named.empty() || (!named.back().second.empty() && named.back().first != "stage_layers")) {
        options.reject("why", fmt::format("{} is not among framework, {}", piece, join(searched, ", ")));
      } else {
        named.back().second.append(named.back().second.empty() ? "" : ",").append(piece);
      }
    }
  }
  if (named.empty()) options.reject("why", "must name a layout, such as tp=4,pp=8");
  Options held;
  for (const auto& [name, value] : named) held.set(name, value.empty() ? "true" : value, "--why " + name);
  return held;
}

// A search in which options that no layout can meet are a rejection and not an error.
Plan try_search(const Options& options, const PlanInput& input, const SearchSettings& settings, Warnings& warnings) {
  try {
    return search_layouts(SearchSpace(options, input.model, input.cluster, warnings), input.cluster, settings);
  } catch (const InputError& error) {
    return {.considered = 1, .rejections = {{"the options do not suit the GPUs", 1, error.what()}}};
  }
}

// The named degrees are held, and all others are free, so that the rival is seen at its best.
Value explain_loser(const PlanInput& input, const Value& winner, const PlanContext& context) {
  Options rest = input.options;
  for (const std::string_view name : {"dp", "tp", "pp", "vpp", "cp", "ep", "etp", "stage_layers"}) rest.erase(name);
  for (const OptionSpec& limit : search_option_specs().subspan(1)) rest.erase(limit.name);
  Options options = read_named_layout(input.options);
  options.fill_from(rest);
  if (options.has("global_batch")) options.erase("batch_tokens");
  Warnings of_rival;
  return verdict_value(try_search(options, input, {.top = 1}, of_rival), winner, context)
      .set("flags", *input.options.text("why"));
}

// One plan that holds the best layouts of each GPU count, in the order given.
Plan plan_each_count(const PlanInput& input, std::span<const Count> counts, Value::Array& without_layout,
                     Invocation& invocation) {
  Plan all;
  for (const Count gpus : counts) {
    Options options = input.options;
    options.set("gpus", std::to_string(gpus));
    Plan plan = try_search(options, input, search_settings(options, 1, invocation), invocation.warnings);
    if (plan.layouts.empty()) {
      const std::string reason = plan.nearest              ? "no layout fits."
                                 : plan.rejections.empty() ? "no layout meets the limits."
                                                           : "no layout is valid: " + plan.rejections.front().example;
      without_layout.push_back(Value::object({{"gpus", gpus}, {"reason", reason}}));
    }
    merge_into(all, std::move(plan));
  }
  if (all.layouts.empty() && !all.nearest)
    fail("--gpus {}: {}", counts.back(), without_layout.back().at("reason").as_string());
  return all;
}

std::string plan_heading(const PlanInput& input, const Job& job, std::span<const Count> counts) {
  const std::string batch = input.options.has("batch_tokens")
                                ? fmt::format("sequences of {} tokens", with_commas(job.seq_len))
                                : batch_text(job);
  return fmt::format("{} under {} on {} GPUs, {}", model_text(input.model),
                     input.options.text("framework") == "all" ? "any framework" : job.framework,
                     counts.size() == 1 ? with_commas(counts.front()) : join_counts(counts, ", "), batch);
}

// The command that a layout's GPU count and flags complete.
std::string predict_command_line(const Options& given) {
  std::vector<OptionSpec> specs;
  for (const OptionGroup& group : with_job_and_cluster({}))
    specs.insert(specs.end(), group.options.begin(), group.options.end());
  const auto searched = searched_option_names();
  Options kept;
  for (const Options::Entry& entry : given.entries()) {
    const bool in_flags = entry.name == "gpus" || entry.name == "framework" ||
                          std::find(searched.begin(), searched.end(), entry.name) != searched.end();
    if (!in_flags &&
        std::any_of(specs.begin(), specs.end(), [&](const OptionSpec& spec) { return spec.name == entry.name; }))
      kept.add(entry.name, entry.value);
  }
  return "tutti predict " + shell_line(command_words(kept, specs));
}

// The page draws more layouts than the table lists: all that fit, as far as it stays small enough to mail.
Report::View plan_page(const Options& given, const PlanInput& input, Value page, const PlanContext& context,
                       Invocation& invocation) {
  constexpr Count most_drawn = 7000;
  if (!page.at("layouts").as_array().empty() && input.options.counts("gpus").size() == 1) {
    SearchSettings settings = search_settings(given, most_drawn, invocation);
    settings.top = most_drawn;
    const Value all =
        plan_value(make_plan(input.options, input.model, input.cluster, settings, invocation.warnings), context);
    for (const auto& [key, value] : all.as_object()) page.set(key, value);
  }
  page.set("layouts", brief_layouts(page.at("layouts").as_array()));
  page.set("command", predict_command_line(given));
  return {"html", [page = std::move(page)](std::ostream& out) { write_page(page, out); }};
}

Options with_framework_of_export(Options options) {
  const std::string format = lower(options.text("to").value_or("job"));
  if (!options.has("framework") && !options.has("from_file") && format != "job" && format != "config") {
    options.set("framework", format == "torchtitan" ? "fsdp2" : format);
  }
  return options;
}

// 1,024 is a list of 1 and 24, which nobody means.
std::vector<Count> read_gpu_counts(const Options& options) {
  const std::vector<std::string_view> items = split(options.text("gpus").value_or(""), ',');
  const bool leading_zero = std::any_of(items.begin(), items.end(),
                                        [](std::string_view item) { return item.size() > 1 && item.starts_with('0'); });
  const bool thousands = items.size() == 2 && items[0].size() < 3 && items[1].size() == 3 && items[1] != "128" &&
                         items[1] != "256" && items[1] != "512";
  if (leading_zero || thousands)
    options.reject("gpus", "may be one number or two; write one without the comma, or two with a space after it");
  return options.counts("gpus", 1, max_gpus);
}

Report run_plan(const Options& given, Invocation& invocation) {
  const auto export_format = given.choice("to", job_export_formats());
  PlanInput input = load_plan_input(with_framework_of_export(given), invocation.warnings);
  const std::vector<Count> counts = read_gpu_counts(input.options);
  if (counts.size() > 1 && (given.has("why") || export_format))
    given.reject(export_format ? "to" : "why", "needs a single number for --gpus");
  for (const std::string_view report_only : {"html", "why", "tokens"}) {
    if (export_format && given.has(report_only)) given.reject(report_only, "cannot go with --to");
  }
  if (given.has("why") && given.text("format") == "csv")
    given.reject("why", "has no place in CSV; use the table or JSON");
  const PlanContext context{input.cluster, given.has("batch_tokens"), given.number("tokens", 1).value_or(0),
                            given.has("from_file")};

  Value::Array without_layout;
  const Plan plan = counts.size() > 1 ? plan_each_count(input, counts, without_layout, invocation)
                                      : make_plan(input.options, input.model, input.cluster,
                                                  search_settings(given, 10, invocation), invocation.warnings);
  const Job& first = plan.layouts.empty() ? plan.nearest->job : plan.layouts.front().job;
  make_workload(first, invocation.warnings);  // For what the framework has to say of this layout.
  if (export_format && plan.layouts.empty())
    fail<Error>("no layout fits, so there is none to write; leave out --to to see what would help");
  if (export_format)
    return job_export_report(first, job_export_formats()[*export_format], input.options, invocation.warnings);

  Report report{.data = versioned("plan", plan_version, plan_value(plan, context)),
                .status = plan.layouts.empty() ? 1 : 0};
  report.data.set("title", plan_heading(input, first, counts));
  report.data.set("cluster", describe(input.cluster));
  if (!without_layout.empty()) report.data.set("gpus_without_layout", std::move(without_layout));
  if (plan.layouts.empty()) {
    if (given.text("format") == "csv" || given.has("why"))
      invocation.warnings.add("no layout fits, so there is none to list or to compare with");
    input.options.set("gpus", std::to_string(first.layout.gpus()));
    report.data.set("advice", Value::array_of(what_would_help(input.options, input.model, input.cluster)));
  } else if (given.has("why")) {
    report.data.set("why", explain_loser(input, report.data.at("layouts").as_array().front(), context));
  }
  const auto data = std::make_shared<const Value>(report.data);
  report.views = {{"table",
                   [data](std::ostream& out) {
                     print_wrapped(out, data->at("title").as_string(), "  ");
                     print_wrapped(out, data->at("cluster").as_string(), "  ");
                     print_plan(*data, out << '\n');
                   }},
                  {"csv", [data](std::ostream& out) { print_plan_csv(*data, out); }}};
  if (given.has("html")) report.views.push_back(plan_page(given, input, report.data, context, invocation));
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
