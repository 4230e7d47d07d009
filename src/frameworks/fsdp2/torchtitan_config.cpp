#include <fmt/core.h>

#include "frameworks/configs.hpp"
#include "frameworks/fsdp2/settings.hpp"
#include "frameworks/torchtitan/settings.hpp"

namespace tutti {
namespace {

void warn_of_titan_differences(const Job& job, const fsdp2::Settings& settings, Warnings& warnings) {
  if (!settings.torchtitan) {
    warnings.add(
        "the job describes plain fully_shard; torchtitan groups parameters differently, reduces in fp32 and clips "
        "gradients. For its figures, add --set recipe=torchtitan");
  }
  const auto lacks = [&](bool asked, std::string_view what) {
    if (asked) warnings.add(fmt::format("torchtitan has no setting for {}; the file leaves it out", what));
  };
  lacks(settings.torchtitan && settings.reduce_dtype != DType::fp32, "a reduce_dtype other than fp32");
  lacks(settings.torchtitan && settings.clip_grad_norm == 0, "not clipping gradients");
  lacks(settings.backward_shards != settings.shards, "resharding to fewer ranks");
  lacks(!settings.sync_every_microbatch, "set_requires_gradient_sync");
  lacks(!settings.all_reduce_every_microbatch, "set_requires_all_reduce");
  lacks(!job.overlap, "--no-overlap");
  if (settings.async_tp && !job.fused_kernels) {
    warnings.add("torchtitan's enable_async_tensor_parallel needs the compiler, which --kernels basic turns off");
  }
}

}  // namespace

std::string fsdp2_to_torchtitan_config(const Job& job, Warnings& warnings) {
  const fsdp2::Settings settings = fsdp2::settings_of(job);
  warn_of_titan_differences(job, settings, warnings);
  torchtitan::StatedSettings set = read_options({}, torchtitan::read_settings);
  set.chunked_loss = false;
  set.replicate_degree = settings.replicas;
  set.reshard = settings.reshard_last ? torchtitan::Reshard::always : torchtitan::Reshard::by_default;
  set.async_tensor_parallel = settings.async_tp;
  set.disable_loss_parallel = !settings.loss_parallel;
  set.rotate_method = settings.context_exchange;
  set.optimizer_form = settings.optimizer.form;
  set.max_norm = settings.clip_grad_norm > 0 ? settings.clip_grad_norm : 1;
  set.float8_all_gather = settings.fp8_all_gather;
  Job as_torchtitan = job;
  as_torchtitan.parsed_settings = set;
  return to_torchtitan_config(as_torchtitan, warnings);
}

}  // namespace tutti
