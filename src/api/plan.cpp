#include "api/plan.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "api/rival.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "frameworks/framework.hpp"
#include "inputs/job_export.hpp"
#include "inputs/megatron_patch.hpp"
#include "plan/advice.hpp"
#include "predict/cluster_warnings.hpp"

namespace tutti::api {
namespace {

PlanSettings read_plan_settings(OptionReader& in) {
  PlanSettings settings;
  settings.top = read_top(in, "List the N fastest layouts, or all (default: 10, or 1 for each of several GPU counts)");
  settings.exhaustive = in.toggle({"exhaustive", "", "Simulate every valid layout, without pruning"}, false);
  settings.why = in.text({"why", "LAYOUT", "Say why a layout lost, such as tp=4,pp=8"}).value_or("");
  if (const auto to =
          in.choice({"to", "FORMAT",
                     "Write the best layout as a job file (job), for its framework or into a fine-tune's own "
                     "file (config), or for megatron, deepspeed, nanotron, torchtitan or torchtitan-recipe"},
                    job_export_formats())) {
    settings.to = {.format = {job_export_formats()[*to], to.citation()},
                   .of_job = true,
                   .path = std::string(in.options().text("output").value_or(""))};
    in.refuse_any({"html", "why"}, "cannot go with --to");
    if (!in.has("mean_length")) in.refuse_any({"tokens", "samples"}, "cannot go with --to");
  }
  if (in.has("mean_length")) in.refuse_any({"why"}, "compares full sequences, and cannot go with --mean-length");
  return settings;
}

Options with_framework_of_export(Options options, std::string_view format) {
  if (!options.has("framework") && !options.has("from_file") && format != "job" && format != "config")
    options.set("framework", std::string(format == "torchtitan" ? "fsdp2" : text_before(format, "-")));
  return options;
}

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

void read_rival(PlanRequest& request) {
  const SearchOptions& asked = request.input.search;
  Options spelled = request.input.spelled;
  if (asked.program) spelled.erase("set");  // The program gives each framework its own.
  if (asked.any_framework) spelled.set("framework", "all");
  const Options options = rival_options(spelled);
  read_options(options, read_job_options);  // A bad value is the user's slip, and not a layout that lost.
  try {
    Warnings of_rival;
    request.rival = read_search(options, of_rival);
    request.rival->of_finetuning_file = asked.is_finetune();
    request.rival->program = asked.program;
  } catch (const OptionErrors& errors) {
    request.rival_fault = errors.problems().front();
  }
}

/// What pays at the full length, such as offload for a larger micro-batch, may not at a padded one. So with a mean
/// length, all layouts that fit are ranked by the time to train.
Plan plan_for_budget(const auto& search, SearchSettings settings, const PlanResult& question) {
  if (!question.budget.mean_length) return search(settings);
  const Count top = std::exchange(settings.top, std::numeric_limits<Count>::max());
  Plan plan = search(settings);
  std::multimap<double, PlannedLayout> by_hours;
  for (PlannedLayout& layout : std::exchange(plan.layouts, {})) {
    const double hours = training_time(question.budget, &layout.job, layout.prediction, question.cluster).hours;
    by_hours.emplace(hours, std::move(layout));
  }
  for (auto& [hours, layout] : by_hours) {
    if (std::ssize(plan.layouts) < top) plan.layouts.push_back(std::move(layout));
  }
  plan.outranked += std::ssize(by_hours) - std::ssize(plan.layouts);
  return plan;
}

void plan_each_count(const SearchInput& input, const SearchSettings& settings, PlanResult& result, Warnings& warnings) {
  SearchOptions search = input.search;
  for (const Count gpus : input.gpu_counts) {
    search.set_gpus(gpus);
    Plan plan = plan_for_budget(
        [&](const SearchSettings& each) { return try_plan(search, input.model, input.cluster, each, warnings); },
        settings, result);
    if (plan.layouts.empty()) {
      result.without_layout.push_back({gpus, plan.nearest ? "no layout fits."
                                             : plan.rejections.empty()
                                                 ? "no layout meets the limits."
                                                 : "no layout is valid: " + plan.rejections.front().example});
    }
    merge_into(result.plan, std::move(plan));
  }
  if (result.plan.layouts.empty() && !result.plan.nearest)
    fail("--gpus {}: {}", input.gpu_counts.back(), result.without_layout.back().reason);
}

PlanResult search_layouts(const PlanRequest& request, Context& context) {
  constexpr Count default_top = 10;
  const SearchInput& input = request.input;
  const PlanSettings& asked = request.settings;
  const bool one_count = input.gpu_counts.size() == 1;
  PlanResult result{.cluster = input.cluster,
                    .gpu_counts = input.gpu_counts,
                    .any_framework = input.search.any_framework,
                    .batch_searched = input.search.limits.batch_tokens.has_value(),
                    .beside_file = request.beside_file,
                    .is_finetune = input.search.is_finetune(),
                    .budget = request.budget,
                    .predict_command = request.predict_command,
                    .why = asked.why};
  SearchSettings settings = showing_progress(
      {.top = asked.top.value_or(one_count ? default_top : 1), .exhaustive = asked.exhaustive}, context);
  if (one_count) {
    result.listed = settings.top;
    settings.top = std::max(settings.top, request.least_kept);
    result.plan = plan_for_budget(
        [&](const SearchSettings& each) {
          return make_plan(input.search, input.model, input.cluster, each, context.warnings);
        },
        settings, result);
  } else {
    plan_each_count(input, settings, result, context.warnings);
    result.listed = std::ssize(result.plan.layouts);
  }
  make_workload(result.first().job, context.warnings);  // For what the framework has to say of this layout.
  warn_of_cluster(result.first().prediction, input.cluster, context.warnings);
  return result;
}

/// A file is for one version of its framework, which may lack what the first layout uses.
Exported export_best(const Export& to, const PlanResult& result, Warnings& warnings) {
  std::string lack;
  for (const PlannedLayout& layout : result.plan.layouts) {
    try {
      Exported file = export_to(to, layout.job, result.cluster, warnings);
      if (!lack.empty()) {
        warnings.add(fmt::format("this is layout {} of the plan, since the first cannot be written: {}",
                                 &layout - result.plan.layouts.data() + 1, lack));
      }
      return file;
    } catch (const InputError& error) {
      if (lack.empty()) lack = error.what();
    }
  }
  throw InputError(lack);
}

}  // namespace

const OptionGroups& plan_options() {
  static const OptionGroups groups = with_search(
      {{"Plan", specs_of<read_plan_settings>()}, {"Time and cost", specs_of<read_budget>()}, serving_limit_group()});
  return groups;
}

PlanRequest read_plan(const Options& given, Warnings& warnings) {
  OptionReader in(given);
  check_values(in, plan_options());
  PlanRequest request{.settings = read_plan_settings(in), .given = given, .beside_file = given.has("from_file")};
  const Options options = with_framework_of_export(given, request.settings.to.format.value_or("job"));
  in.attempt([&] { request.input = load_search_input(options, warnings, true); });
  if (const Options& spelled = request.input.spelled; serves(spelled)) {
    in.attempt(
        [&] { request.serving = read_serving_plan(given, spelled, plan_options(), request.settings.to, warnings); });
    in.finish();
    return request;
  }
  for (const OptionSpec& spec : serving_limit_group().options)
    in.refuse_any({spec.name}, "is an option of inference; use --framework vllm");
  in.attempt([&] {
    request.budget = read_options(request.input.spelled.entries().empty() ? given : request.input.spelled, read_budget);
  });
  if (request.input.gpu_counts.size() > 1) in.refuse_any({"to", "why"}, "needs a single number for --gpus");
  if (request.input.gpu_counts.size() == 1 && given.has("why")) in.attempt([&] { read_rival(request); });
  in.finish();
  request.predict_command = predict_command_line(given);
  return request;
}

PlanOutcome plan(const PlanRequest& request, Context& context) {
  if (request.serving)
    return std::visit([](auto held) -> PlanOutcome { return held; }, plan(*request.serving, context));
  const SearchInput& input = request.input;
  PlanResult result = search_layouts(request, context);
  const Job& first = result.first().job;
  const bool fits = !result.plan.layouts.empty();
  if (const Export& to = request.settings.to; to.format) {
    if (!fits) fail<Error>("no layout fits, so there is none to write; leave out --to to see what would help");
    if (input.file && to.format == "config") return write_back(*input.file, first, to.path, context.warnings);
    if (to.format == "config" || to.format == "megatron") {
      if (auto script = patch_megatron_script(*input.source, request.given, first, context.warnings))
        return Exported{.text = std::move(*script)};
    }
    return export_best(to, result, context.warnings);
  }
  if (!fits) {
    if (!result.why.empty()) context.warnings.add("no layout fits, so there is none to compare with");
    SearchOptions nearest = input.search;
    nearest.set_gpus(first.layout.gpus());
    result.advice = what_would_help(nearest, input.model, input.cluster);
  } else if (request.rival) {
    Warnings of_rival;
    result.rival =
        compare_with_winner(try_plan(*request.rival, input.model, input.cluster, {.top = 1}, of_rival), result.first());
  } else if (!result.why.empty()) {
    result.rival = LayoutComparison{.fault = request.rival_fault};
  }
  return result;
}

}  // namespace tutti::api
