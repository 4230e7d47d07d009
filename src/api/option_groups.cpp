#include "api/option_groups.hpp"

#include "cluster/cluster.hpp"
#include "inputs/cluster_file.hpp"
#include "inputs/job_source.hpp"
#include "job/job_options.hpp"
#include "traces/workload_formats.hpp"

namespace tutti::api {

void check_values(OptionReader& in, const OptionGroups& groups) {
  for (const OptionGroup& group : groups) in.check(group.options);
}

void check_what_is_given(OptionReader& in, const OptionGroups& groups) {
  check_values(in, groups);
  const Options& given = in.options();
  Warnings unheard;
  if (given.has("model")) in.attempt([&] { load_model(given, unheard); });
  if (names_cluster(given)) in.attempt([&] { load_cluster(given, unheard); });
}

OptionGroup cluster_option_group() { return {"Cluster", cluster_option_specs()}; }

OptionGroup workload_source_group() {
  static const std::vector<OptionSpec> specs = [] {
    std::vector<OptionSpec> all = describe_options([](OptionReader& in) {
      in.path({"workload", "FILE", "A workload file, a trace or a folder of per-rank files, instead of a job",
               OptionSpec::Kind::positional});
    });
    all.insert(all.end(), import_option_specs().begin(), import_option_specs().end());
    return all;
  }();
  return {"Input", specs};
}

OptionGroups with_job_and_cluster(OptionGroups own) {
  own.insert(own.end(), {{"Job", job_option_specs()}, {"Model", model_option_specs()}, cluster_option_group()});
  return own;
}

}  // namespace tutti::api
