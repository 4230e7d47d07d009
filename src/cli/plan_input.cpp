#include "cli/plan_input.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "frameworks/framework.hpp"
#include "inputs/cluster_file.hpp"
#include "inputs/job_source.hpp"
#include "report/job_text.hpp"

namespace tutti {
namespace {

// 1,024 is a list of 1 and 24, which nobody means.
std::vector<Count> read_gpu_counts(const Options& options) {
  const std::vector<std::string_view> items = split(options.text("gpus").value_or(""), ',');
  const bool leading_zero =
      std::ranges::any_of(items, [](std::string_view item) { return item.size() > 1 && item.starts_with('0'); });
  const bool thousands = items.size() == 2 && items[0].size() < 3 && items[1].size() == 3 &&
                         !items[1].starts_with(' ') && items[1] != "128" && items[1] != "256" && items[1] != "512";
  if (leading_zero || thousands)
    options.reject("gpus", "may be one number or two; write one without the comma, or two with a space after it");
  return options.counts("gpus", 1, max_gpus);
}

// Takes "tp=4,pp=8", or flags as `plan` prints them.
Options read_named_layout(const Options& options) {
  const std::string text = replace_all(replace_all(*options.text("why"), "=", " "), ",", " ");
  std::vector<std::pair<std::string, std::string>> named;
  for (const std::string_view word : split_words(text)) {
    if (word == "\\") continue;
    std::string name = replace_all(word.substr(std::min(word.size(), word.find_first_not_of('-'))), "-", "_");
    const bool negated = name.starts_with("no_");
    if (negated) name.erase(0, 3);
    if (name == "framework" || name == "global_batch" || is_searched_option(name)) {
      named.emplace_back(name, negated ? "false" : "");
    } else if (named.empty() || (!named.back().second.empty() && named.back().first != "stage_layers")) {
      options.reject("why", fmt::format("{} is not among framework, {}", word, join(searched_option_names(), ", ")));
    } else {
      named.back().second.append(named.back().second.empty() ? "" : ",").append(word);
    }
  }
  if (named.empty()) options.reject("why", "must name a layout, such as tp=4,pp=8");
  Options held;
  for (const auto& [name, value] : named) held.set(name, value.empty() ? "true" : value, "--why " + name);
  return held;
}

}  // namespace

PlanInput load_plan_input(const Options& given, Warnings& warnings) {
  Options flags = given;
  if (lower(given.text("framework").value_or("")) == "all") flags.set("framework", "all");
  const JobSource source(given);
  Options options = source.beneath(flags, warnings);
  Model model = load_model(options, warnings);
  if (given.has("from_file")) {
    // The file may state the GPUs and the batch only through its layout, which the flags beside it must not disturb.
    Options beside = flags;
    for (const std::string_view name : searched_option_names()) beside.erase(name);
    if (given.counts("gpus").size() > 1) beside.erase("gpus");
    if (flags.text("framework") == "all") beside.erase("framework");
    const Options stated = source.beneath(beside, warnings);
    const bool lacks_batch =
        !options.has("global_batch") && !options.has("batch_tokens") && stated.has("micro_batches");
    const bool lacks_gpus = !given.has("gpus") && (stated.has("gpus") || stated.has("dp"));
    if (lacks_batch && !stated.has("gpus") && !stated.has("dp"))
      fail("--global-batch is missing: the file's batch depends on the GPU count");
    if (lacks_batch || lacks_gpus) {
      const Job job = draft_job(stated, model, warnings);
      if (lacks_gpus) options.set("gpus", std::to_string(job.layout.gpus()));
      if (lacks_batch) options.set("global_batch", std::to_string(job.global_batch));
    }
    if (given.has("batch_tokens") && !given.has("global_batch")) options.erase("global_batch");
    for (const std::string_view name : searched_option_names()) {
      if (!given.has(name)) erase_with_refinements(options, name);
    }
    for (const std::string& setting : given.all("set")) options.add("set", setting);
  }
  Cluster cluster = load_cluster(options, warnings);
  std::vector<Count> gpu_counts = read_gpu_counts(options);
  return {std::move(options), std::move(model), std::move(cluster), std::move(gpu_counts)};
}

SearchSettings search_settings(const Options& options, Count default_top, Invocation& invocation) {
  return {.top = options.text("top") == "all" ? std::numeric_limits<Count>::max()
                                              : options.count("top").value_or(default_top),
          .exhaustive = options.toggle("exhaustive").value_or(false),
          .progress = [&invocation](Count done, Count all) {
            invocation.progress(fmt::format("simulated {} of at most {} layouts", done, all));
          }};
}

std::string search_title(const PlanInput& input, const Job& found) {
  const std::string batch = input.options.has("batch_tokens")
                                ? fmt::format("sequences of {} tokens", with_commas(found.seq_len))
                                : batch_text(found);
  const std::string framework = input.options.text("framework") == "all" ? "any framework" : found.framework;
  return job_title(input.model, framework, input.gpu_counts, batch);
}

Options rival_options(const Options& options) {
  Options rest = options;
  for (const std::string_view name : {"dp", "tp", "pp", "vpp", "cp", "ep", "etp", "stage_layers"}) rest.erase(name);
  for (const OptionSpec& limit : search_option_specs().subspan(1)) rest.erase(limit.name);
  Options rival = read_named_layout(options);
  rival.fill_from(rest);
  if (rival.has("global_batch")) rival.erase("batch_tokens");
  return rival;
}

}  // namespace tutti
