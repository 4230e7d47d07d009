#include "cli/plan_input.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/cluster_file.hpp"
#include "formats/hugging_face.hpp"
#include "formats/job_source.hpp"
#include "frameworks/framework.hpp"
#include "plan/search_space.hpp"

namespace tutti {

PlanInput load_plan_input(const Options& given, Warnings& warnings) {
  Options flags = given;
  if (lower(given.text("framework").value_or("")) == "all") flags.set("framework", "all");
  Options options = with_job_source(flags, warnings);
  Model model = load_model(options, warnings);
  if (given.has("from_file")) {
    // The file may state the GPUs and the batch only through its layout, which the flags beside it must not disturb.
    Options beside = flags;
    for (const std::string_view name : searched_option_names()) beside.erase(name);
    if (given.counts("gpus").size() > 1) beside.erase("gpus");
    if (flags.text("framework") == "all") beside.erase("framework");
    const Options stated = with_job_source(beside, warnings);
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
  return {std::move(options), std::move(model), std::move(cluster)};
}

}  // namespace tutti
