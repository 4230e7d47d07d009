#include "api/input.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "frameworks/framework.hpp"
#include "inputs/job_source.hpp"
#include "traces/workload_formats.hpp"
#include "workload/check.hpp"

namespace tutti::api {

Options with_source(const Options& given, Warnings& warnings) {
  return given.has("workload") ? given : with_job_source(given, warnings);
}

bool describes_job(const Options& options) {
  const auto is_given = [&](const OptionSpec& spec) { return options.has(spec.name); };
  return options.has("from_file") || std::ranges::any_of(model_option_specs(), is_given);
}

Options without_import_options(Options options) {
  for (const OptionSpec& spec : import_option_specs()) options.erase(spec.name);
  return options;
}

LoadedWorkload load_input(const Options& options, Warnings& warnings) {
  if (const auto loaded = options.object<LoadedWorkload>("workload")) {
    OptionReader in(options);
    for (const auto specs : {job_option_specs(), model_option_specs(), import_option_specs()}) {
      in.refuse_group(specs, "cannot change a workload that is already made");
    }
    in.finish();
    return *loaded;
  }
  if (const auto path = options.text("workload")) {
    const auto workload = std::make_shared<const Workload>(load_workload(options, warnings));
    if (const auto fault = find_fault(*workload)) fail("{}: {}", *path, *fault);
    return {.path = std::string(*path), .workload = workload};
  }
  LoadedWorkload input{.job = load_job(options, warnings)};
  input.workload = std::make_shared<const Workload>(make_workload(*input.job, warnings));
  return input;
}

}  // namespace tutti::api
