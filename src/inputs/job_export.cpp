#include "inputs/job_export.hpp"

#include <algorithm>
#include <functional>

#include "base/fail.hpp"
#include "frameworks/configs.hpp"
#include "inputs/job_file.hpp"
#include "io/yaml.hpp"

namespace tutti {
namespace {

/// A flag of the job that the format has no place for, or an empty view. DeepSpeed's leaves them to the script.
std::string_view beyond_format(const Job& job, std::string_view format) {
  if (format == "deepspeed" || format == "torchtitan-recipe") return {};
  if (job.finetuning.has_adapters()) return "--lora-rank";
  if (job.finetuning.names_parts()) return "--trainable";
  if (job.fused_loss) return "--fused-loss";
  return job.optimizer != OptimizerKind::adam && format != "megatron" ? "--optimizer" : "";
}

}  // namespace

std::span<const std::string_view> job_export_formats() {
  static constexpr std::string_view formats[] = {"job",      "config",     "megatron",         "deepspeed",
                                                 "nanotron", "torchtitan", "torchtitan-recipe"};
  return formats;
}

std::string export_job(const Job& job, std::string_view format, Warnings& warnings, Count node_gpus) {
  struct Writer {
    std::string_view format;
    std::string_view framework;
    std::function<std::string()> write;
  };
  const Writer writers[] = {{"megatron", "megatron", [&] { return to_megatron_flags(job, node_gpus, warnings); }},
                            {"deepspeed", "deepspeed", [&] { return to_deepspeed_config(job, warnings); }},
                            {"nanotron", "nanotron", [&] { return to_nanotron_config(job, warnings); }},
                            {"torchtitan", "torchtitan", [&] { return to_torchtitan_config(job, warnings); }},
                            {"torchtitan", "fsdp2", [&] { return fsdp2_to_torchtitan_config(job, warnings); }},
                            {"torchtitan-recipe", "torchtitan", [&] { return to_torchtitan_recipe(job, warnings); }}};
  if (format == "job") return to_yaml(to_job_file(job));
  for (const Writer& writer : writers) {
    if (writer.framework == job.framework && (format == writer.format || format == "config")) {
      if (const std::string_view flag = beyond_format(job, writer.format); !flag.empty())
        fail("--to {}: a config of {} has no place for {}; use --to job", format, writer.format, flag);
      return writer.write();
    }
  }
  if (const Writer* writer = std::ranges::find(writers, format, &Writer::format); writer != std::end(writers))
    fail("--to {} needs --framework {}, but the job's is {}", format, writer->framework, job.framework);
  fail("--to {}: {} has no file of settings; use --to job", format, job.framework);
}

}  // namespace tutti
