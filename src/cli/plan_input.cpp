#include "cli/plan_input.hpp"

#include "formats/cluster_file.hpp"
#include "formats/hugging_face.hpp"
#include "formats/job_source.hpp"
#include "frameworks/framework.hpp"
#include "plan/search_space.hpp"

namespace tutti {

PlanInput load_plan_input(const Options& given, Warnings& warnings) {
  Options options = with_job_source(given, warnings);
  Model model = load_model(options, warnings);
  if (given.has("from_file")) {
    // The file may state the GPUs and the batch only through its layout.
    const bool lacks_batch =
        !options.has("global_batch") && !options.has("batch_tokens") && options.has("micro_batches");
    if (lacks_batch || (!options.has("gpus") && options.has("dp"))) {
      const Job job = draft_job(options, model, warnings);
      options.set("gpus", std::to_string(job.layout.gpus()));
      if (lacks_batch) options.set("global_batch", std::to_string(job.global_batch));
    }
    if (given.has("batch_tokens") && !given.has("global_batch")) options.erase("global_batch");
    for (const std::string_view name : searched_option_names()) {
      if (!given.has(name)) options.erase(name);
    }
  }
  Cluster cluster = load_cluster(options, warnings);
  return {std::move(options), std::move(model), std::move(cluster)};
}

}  // namespace tutti
