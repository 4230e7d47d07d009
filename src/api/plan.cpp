#include "api/plan.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "api/plan_clusters.hpp"
#include "api/rival.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "frameworks/framework.hpp"
#include "frameworks/planned_job.hpp"
#include "inputs/cluster_file.hpp"
#include "inputs/job_export.hpp"
#include "inputs/megatron_patch.hpp"
#include "plan/advice.hpp"
#include "predict/cluster_warnings.hpp"

namespace tutti::api {
namespace {

PlanSettings read_plan_settings(OptionReader& in) {
  PlanSettings settings;
  settings.top =
      read_top(in, "List the N fastest layouts, or all (default: 10, or 1 for each of several clusters or GPU counts)");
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

std::vector<OptionSpec> with_help(std::span<const OptionSpec> specs, std::string_view name, std::string_view help) {
  std::vector<OptionSpec> changed(specs.begin(), specs.end());
  std::ranges::find(changed, name, &OptionSpec::name)->help = help;
  return changed;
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

/// `own` is what was given for this cluster, and `spelled` what the first cluster's options became beneath their file.
PlannedCluster read_planned_cluster(const Options& own, Options spelled, Warnings& warnings) {
  bool is_object = false;
  for (const Options::Entry& entry : own.entries()) {
    if (entry.name != "cluster" && entry.name != "gpu_hour_price") continue;
    is_object = is_object || entry.object.has_value();
    spelled.erase(entry.name);
    spelled.add(entry);
  }
  PlannedCluster planned{.predict_command = predict_command_line(own), .is_object = is_object};
  OptionReader in(spelled);
  planned.budget = read_budget(in);
  in.attempt([&] { planned.cluster = load_cluster(spelled, warnings); });
  in.finish();
  planned.name = is_object ? planned.cluster.name : own.text("cluster").value_or(planned.cluster.name);
  return planned;
}

void read_clusters(std::span<const Options> each, PlanRequest& request, OptionReader& in, Warnings& warnings) {
  const Options& spelled = request.input.spelled;
  for (const Options& own : each) {
    in.attempt([&] {
      PlannedCluster planned = read_planned_cluster(own, spelled.entries().empty() ? own : spelled, warnings);
      if (std::ranges::count(request.clusters, planned.name, &PlannedCluster::name) > 0)
        planned.name += fmt::format(" #{}", request.clusters.size() + 1);
      request.clusters.push_back(std::move(planned));
    });
  }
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
Plan plan_for_budget(const auto& search, SearchSettings settings, const PlannedCluster& question) {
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

std::string why_without_layout(const Plan& plan) {
  if (plan.nearest) return "no layout fits.";
  return plan.rejections.empty() ? "no layout meets the limits."
                                 : "no layout is valid: " + plan.rejections.front().example;
}

/// For what the framework and the cluster have to say of it.
void warn_of_layout(const PlannedLayout& layout, const Cluster& cluster, Warnings& warnings) {
  warn_of_planned_job(layout.job, warnings);
  warn_of_cluster(layout.prediction, cluster, warnings);
}

void plan_side_by_side(const SearchInput& input, const SearchSettings& settings, PlanResult& result,
                       Warnings& warnings) {
  SearchOptions search = input.search;
  for (std::size_t place = 0; place < result.clusters.size(); ++place) {
    const PlannedCluster& on = result.clusters[place];
    for (const Count gpus : input.gpu_counts) {
      search.set_gpus(gpus);
      Plan plan = plan_for_budget(
          [&](const SearchSettings& each) { return try_plan(search, input.model, on.cluster, each, warnings); },
          settings, on);
      for (PlannedLayout& layout : plan.layouts) layout.cluster = place;
      if (plan.nearest) plan.nearest->cluster = place;
      if (plan.layouts.empty()) {
        result.without_layout.push_back({gpus, why_without_layout(plan), place});
      } else {
        warn_of_layout(plan.layouts.front(), on.cluster, warnings);
      }
      merge_into(result.plan, std::move(plan));
    }
  }
  if (!result.plan.layouts.empty()) return;
  if (!result.plan.nearest) fail("--gpus {}: {}", input.gpu_counts.back(), result.without_layout.back().reason);
  warn_of_layout(result.first(), result.clusters[result.first().cluster].cluster, warnings);
}

PlanResult search_layouts(const PlanRequest& request, Context& context) {
  constexpr Count default_top = 10;
  const SearchInput& input = request.input;
  const PlanSettings& asked = request.settings;
  PlanResult result{.clusters = request.clusters,
                    .gpu_counts = input.gpu_counts,
                    .any_framework = input.search.any_framework,
                    .batch_searched = input.search.limits.batch_tokens.has_value(),
                    .beside_file = request.beside_file,
                    .is_finetune = input.search.is_finetune(),
                    .why = asked.why};
  SearchSettings settings = showing_progress(
      {.top = asked.top.value_or(result.compares() ? 1 : default_top), .exhaustive = asked.exhaustive}, context);
  if (result.compares()) {
    plan_side_by_side(input, settings, result, context.warnings);
    result.listed = std::ssize(result.plan.layouts);
    return result;
  }
  result.listed = settings.top;
  // A layout of experts has many variants to simulate, so that 300 would take several times as long as the plan itself.
  constexpr Count drawn_with_experts = 30;
  if (request.for_page)
    settings.top = std::max(settings.top, input.model.has_experts() ? drawn_with_experts : most_drawn_layouts);
  result.plan = plan_for_budget(
      [&](const SearchSettings& each) {
        return make_plan(input.search, input.model, input.cluster, each, context.warnings);
      },
      settings, result.clusters.front());
  warn_of_layout(result.first(), input.cluster, context.warnings);
  return result;
}

/// A file is for one version of its framework, which may lack what the first layout uses.
Exported export_best(const Export& to, const PlanResult& result, Warnings& warnings) {
  std::string lack;
  for (const PlannedLayout& layout : result.plan.layouts) {
    try {
      Exported file = export_to(to, layout.job, result.clusters.front().cluster, warnings);
      if (!lack.empty()) {
        warn_of_layout(layout, result.clusters.front().cluster, warnings);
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
  static const std::vector<OptionSpec> budget = with_help(
      specs_of<read_budget>(), "gpu_hour_price",
      "The price of one GPU for an hour, in any currency, or one for each cluster, such as 2.5,4: adds the cost");
  static const std::vector<OptionSpec> cluster =
      with_help(cluster_option_specs(), "cluster",
                "A preset, such as h100, a100, h200, b200 or gb200, or a cluster file; or several to compare, such as "
                "h100,b200");
  static const OptionGroups groups = [] {
    OptionGroups all =
        with_search({{"Plan", specs_of<read_plan_settings>()}, {"Time and cost", budget}, serving_limit_group()});
    std::ranges::find(all, cluster_option_group().title, &OptionGroup::title)->options = cluster;
    return all;
  }();
  return groups;
}

PlanRequest read_plan(const Options& listed, Warnings& warnings) {
  const std::vector<Options> each_cluster = options_for_each_cluster(listed);
  const Options& given = each_cluster.front();
  OptionReader in(given);
  check_values(in, plan_options());
  PlanRequest request{.settings = read_plan_settings(in), .given = given, .beside_file = given.has("from_file")};
  const Options options = with_framework_of_export(given, request.settings.to.format.value_or("job"));
  in.attempt([&] { request.input = load_search_input(options, warnings, true); });
  if (const Options& spelled = request.input.spelled; serves(spelled)) {
    if (each_cluster.size() > 1) in.note(listed.cite("cluster") + ": must be one cluster in a plan for serving");
    in.attempt(
        [&] { request.serving = read_serving_plan(given, spelled, plan_options(), request.settings.to, warnings); });
    in.finish();
    return request;
  }
  in.refuse_group(serving_limit_group().options, "is an option of inference; use --framework vllm");
  read_clusters(each_cluster, request, in, warnings);
  if (each_cluster.size() > 1) in.refuse_any({"to", "why"}, "needs a single --cluster");
  if (request.input.gpu_counts.size() > 1) in.refuse_any({"to", "why"}, "needs a single number for --gpus");
  if (request.input.gpu_counts.size() == 1 && given.has("why")) in.attempt([&] { read_rival(request); });
  in.finish();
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
    result.advice = what_would_help(nearest, input.model, result.clusters[result.first().cluster].cluster);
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
