#include <iostream>

#include "base/fail.hpp"
#include "cluster/presets.hpp"
#include "inputs/run_table.hpp"
#include "io/files.hpp"
#include "kernels.hpp"
#include "links.hpp"
#include "problem.hpp"
#include "ranges.hpp"
#include "report/table.hpp"
#include "serving.hpp"

namespace tutti::refit {
namespace {

constexpr std::string_view usage =
    R"(usage: scripts/refit KERNELS.csv COLLECTIVES.csv RUNS.csv... [--only LAYER] [--quick] [--write FOLDER] [--errors FILE]
       scripts/refit SERVING.csv --only serving [--quick] [--write FOLDER] [--errors FILE]
  --only LAYER    Fit only kernels, links, steps or serving. The other layers stay as they are in the presets.
  --quick         Leave nothing out. The errors written are then those of the presets as they are.
  --write FOLDER  Write each layer's constants, as src/cluster holds them
  --errors FILE   Write each row's error as CSV
)";

constexpr std::size_t most_rows_of_source = 60;
/// Whole steps differ more between sources than collectives do.
constexpr double runs_of_source = 14;

/// A part that differs from its relative only in its links, as the H800 does from the H100, shares its constants.
void fit_as_its_twin(DeviceSpec& device) {
  const auto chip = [](const DeviceSpec& each) {
    return std::tuple(each.peak_tflops, each.multiprocessors, each.memory_gb_per_s, each.power_w);
  };
  if (const DeviceSpec& relative = kernel_reference(device); chip(device) == chip(relative))
    device.name = relative.name;
}

Samples read_runs(std::span<const std::string> paths, Warnings& warnings) {
  Samples samples;
  RowClusters clusters;
  for (const std::string& path : paths) {
    const std::size_t before = samples.size();
    for (const TableRow& row : read_run_table(path, {}, warnings)) {
      if (!row.options.has("step_time_s")) continue;
      Warnings of_job;
      samples.push_back(sample_of(row, observe_run_rows({&row, 1}, clusters, of_job).front()));
      fit_as_its_twin(samples.back().observation.cluster.device);
    }
    if (samples.size() == before) fail("{}: no row has a step_time_s", path);
  }
  return samples;
}

Options read_arguments(std::span<char*> words) {
  Options options;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (word == "--quick") {
      options.set("quick", "true");
    } else if ((word == "--only" || word == "--write" || word == "--errors") && i + 1 < words.size()) {
      options.set(word.substr(2), words[++i]);
    } else if (word.starts_with('-')) {
      fail("{} is not understood\n{}", word, usage);
    } else {
      options.add("tables", std::string(word));
    }
  }
  const std::size_t tables = options.all("tables").size();
  if (options.text("only") == "serving" ? tables != 1 : tables < 3) fail("{}", usage);
  return options;
}

/// Prints the constants and the errors, and gives the text of src/cluster/fitted.cpp.
std::string refit_steps(Samples runs, bool leave_out, Table& errors) {
  const Problem steps(std::move(runs), step_unknowns(), most_rows_of_source, 0.03,
                      {.of_source = runs_of_source, .most_of_job = 1});
  const std::vector<Estimate> estimates = steps.estimates();
  print_estimates("constant of steps", estimates);
  const Scores scores = score(steps, leave_out, leave_out);
  print_scores("step times", steps.samples, scores);
  add_error_rows(steps.samples, scores, errors);
  return fitted_source(estimates, trait_sources(steps.samples),
                       leave_out ? fit_unit_error(steps.samples, scores.left_out) : unit_error(),
                       mean_over_sources(steps.samples, scores.calibrated).value_or(calibrated_error()));
}

void run(const Options& options) {
  constexpr std::array<std::string_view, 4> layers{"kernels", "links", "steps", "serving"};
  const std::vector<std::string> tables = options.all("tables");
  const bool leave_out = !options.has("quick");
  const auto only = options.choice("only", layers);
  const auto fits = [&](std::string_view layer) { return !only || layers[*only] == layer; };
  const auto write = [&](std::string_view name, const std::string& source) {
    if (const auto folder = options.text("write")) write_atomically(fmt::format("{}/{}", *folder, name), source);
  };
  Warnings warnings;
  Table errors({"id", "fitted", "left_out", "calibrated"});

  std::optional<KernelFit> kernels;
  if (fits("kernels")) {
    kernels = refit_kernels(tables[0], leave_out, errors, warnings);
    write("fitted_kernels.cpp", kernels->source);
  }
  std::optional<LinkFit> links;
  if (fits("links")) {
    links = refit_links(tables[1], leave_out, errors, warnings);
    write("fitted_links.cpp", links->source);
  }
  if (fits("steps")) {
    Samples runs = read_runs(std::span(tables).subspan(2), warnings);
    for (Sample& run : runs) {
      Cluster& cluster = run.observation.cluster;
      if (kernels) kernels->apply_to(cluster, kernel_reference(cluster.device));
      if (links) links->apply_to(cluster);
    }
    write("fitted.cpp", refit_steps(std::move(runs), leave_out, errors));
  }
  if (only && fits("serving")) write("fitted_serving.cpp", refit_serving(tables[0], leave_out, errors, warnings));

  for (const std::string& message : warnings.messages()) std::cerr << "warning: " << message << '\n';
  if (const auto path = options.text("errors"))
    write_atomically(std::string(*path), [&](std::ostream& out) { errors.print_csv(out); });
}

}  // namespace
}  // namespace tutti::refit

int main(int count, char** words) {
  try {
    tutti::refit::run(tutti::refit::read_arguments(std::span(words, count).subspan(1)));
    return 0;
  } catch (const tutti::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
