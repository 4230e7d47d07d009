#include "formats/job_export.hpp"

#include "base/fail.hpp"
#include "formats/framework_configs.hpp"
#include "formats/job_file.hpp"
#include "formats/yaml.hpp"

namespace tutti {

std::span<const std::string_view> job_export_formats() {
  static constexpr std::string_view formats[] = {"job", "config", "megatron", "deepspeed", "nanotron", "torchtitan"};
  return formats;
}

std::string export_job(const Job& job, std::string_view format, Warnings& warnings, Count node_gpus) {
  struct Writer {
    std::string_view format;
    std::string_view framework;
    std::string (*write)(const Job&, Warnings&);
  };
  static constexpr Writer writers[] = {{"deepspeed", "deepspeed", to_deepspeed_config},
                                       {"nanotron", "nanotron", to_nanotron_config},
                                       {"torchtitan", "fsdp2", to_torchtitan_config}};
  if (format == "job") return to_yaml(to_job_file(job));
  if (format == "megatron" || (format == "config" && job.framework == "megatron"))
    return to_megatron_flags(job, warnings, node_gpus);
  for (const Writer& writer : writers) {
    if (writer.framework == job.framework && (format == writer.format || format == "config"))
      return writer.write(job, warnings);
    if (format == writer.format)
      fail("--to {} needs --framework {}, but the job's is {}", format, writer.framework, job.framework);
  }
  fail("--to {}: {} has no file of settings; use --to job", format, job.framework);
}

}  // namespace tutti
