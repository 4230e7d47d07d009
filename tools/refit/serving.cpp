#include "serving.hpp"

#include <iostream>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "inputs/job_source.hpp"
#include "problem.hpp"
#include "serving/load.hpp"

namespace tutti::refit {
namespace {

struct ServingFigure {
  std::string_view column;
  double LoadFigures::* predicted;
  double unit;
  double weight;  ///< The first token's time depends on how requests arrive, which no source states.
  MeasuredError ServingErrors::* error;
};

constexpr ServingFigure serving_figures[] = {
    {"ttft_ms", &LoadFigures::ttft_s, 1e-3, 0.25, &ServingErrors::ttft},
    {"tpot_ms", &LoadFigures::tpot_s, 1e-3, 1, &ServingErrors::tpot},
    {"output_tokens_per_s", &LoadFigures::output_tokens_per_s, 1, 1, &ServingErrors::throughput}};

/// Every engine is taken for vLLM. A row without a time per token is one batch.
Job served_job(Options options) {
  options.set("framework", "vllm");
  options.set("one_batch", options.has("tpot_ms") ? "false" : "true");
  if (options.count("ep") > 1)
    options.set("ep", std::to_string(*options.count("gpus") / options.count("pp").value_or(1)));
  Warnings unheard;
  return load_job(options, unheard);
}

/// One for each figure of each row, with the figure as its `stack`.
Samples read_serving(const std::string& path, Warnings& warnings) {
  Samples samples;
  RowClusters clusters;
  for (const TableRow& row : read_run_table(path, {}, warnings)) {
    const Job job = served_job(row.options);
    Cluster cluster = clusters.of(row, warnings);
    cluster.constants.engine = prior_constants().engine;
    for (const ServingFigure& figure : serving_figures) {
      const std::optional<double> measured = row.options.number(figure.column, 1e-6);
      if (!measured) continue;
      const auto predict = [job, &figure](const Cluster& adjusted) {
        Engine engine(job, adjusted);
        return predict_load(engine).*figure.predicted;
      };
      // Other engines' servers schedule prompts otherwise, or stream several tokens at a time.
      const bool is_fitted = figure.column != "ttft_ms" || row.options.text("engine").value_or("vllm") == "vllm";
      const std::string id = fmt::format("{} {}", row.id, figure.column);
      samples.push_back(
          {id,
           id,
           std::string(row.options.text("source").value_or("unnamed")),
           std::string(figure.column),
           {cluster, job.framework, predict, *measured * figure.unit, figure.weight * (is_fitted ? 1 : 0)}});
    }
  }
  return samples;
}

ServingErrors print_serving_errors(const Samples& samples, const Scores& scores) {
  Table table({"serving", "source", "rows", "fitted", "p90", "left out", "p90"});
  ServingErrors left_out = serving_errors();
  for (const ServingFigure& figure : serving_figures) {
    std::map<std::string, std::vector<double>> fitted;
    std::map<std::string, std::vector<double>> unseen;
    for (std::size_t i = 0; i < samples.size(); ++i) {
      if (samples[i].stack != figure.column) continue;
      for (const std::string& source : {samples[i].source, std::string("all")}) {
        fitted[source].push_back(*scores.fitted[i]);
        if (scores.left_out[i]) unseen[source].push_back(*scores.left_out[i]);
      }
    }
    for (const auto& [source, errors] : fitted) {
      const auto text = [](const std::vector<double>& of, double share) {
        return of.empty() ? "-" : percent(error_quantile(of, share));
      };
      table.add_row({std::string(figure.column), source, std::to_string(errors.size()), text(errors, 0.5),
                     text(errors, 0.9), text(unseen[source], 0.5), text(unseen[source], 0.9)});
    }
    if (!unseen["all"].empty())
      left_out.*figure.error = {error_quantile(unseen["all"], 0.5), error_quantile(unseen["all"], 0.9)};
  }
  table.print(std::cout);
  return left_out;
}

}  // namespace

std::string refit_serving(const std::string& path, bool leave_out, Table& errors, Warnings& warnings) {
  constexpr std::size_t every_row = 1000;
  // Two of the four sources are small and of old engines, so rows count alike, and not sources.
  constexpr double row_weight = 0.25;
  const Problem problem(read_serving(path, warnings),
                        {{"engine.step_ms", 1},
                         {"engine.operation_us", 1},
                         {"engine.graph_saving_us", 0.5},
                         {"engine.all_reduce_us", 0.5},
                         {"engine.request_ms", 1}},
                        every_row, 0.03, {.of_row = row_weight});
  const std::vector<Estimate> estimates = problem.estimates();
  print_estimates("constant of serving", estimates);
  const Scores scores = score(problem, leave_out, false);
  add_error_rows(problem.samples, scores, errors);
  const ServingErrors left_out = print_serving_errors(problem.samples, scores);

  std::string values;
  for (const Estimate& estimate : estimates)
    values += fmt::format("    {{\"\", \"{}\", {:.3g}}},\n", estimate.key, estimate.value);
  const auto spelled = [](MeasuredError error) { return fmt::format("{{{:.3f}, {:.3f}}}", error.median, error.p90); };
  return fmt::format(R"(// Written by scripts/refit. constants.cpp says what each constant means.

#include "cluster/presets.hpp"

namespace tutti {{
namespace {{

constexpr ScopedValue serving_table[] = {{
{}}};

}}  // namespace

std::span<const ScopedValue> fitted_serving_values() {{ return serving_table; }}

ServingErrors serving_errors() {{ return {{{}, {}, {}}}; }}

}}  // namespace tutti
)",
                     values, spelled(left_out.ttft), spelled(left_out.tpot), spelled(left_out.throughput));
}

}  // namespace tutti::refit
