#include "frameworks/ddp/settings.hpp"

#include <array>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "frameworks/common/setting_rules.hpp"

namespace tutti::ddp {
namespace {

using enum SettingRule::Kind;

constexpr auto specs = std::to_array<OptionSpec>({
    {"bucket_cap_mb", "MIB", "The size at which a bucket closes (default: 1 for the first, then 25)"},
    {"no_sync", "BOOL", "Only the last micro-batch reduces gradients (default: true)"},
    {"broadcast_buffers", "BOOL", "Buffers are broadcast at set-up and before forward (default: true)"},
    {"find_unused_parameters", "BOOL", "Buckets keep the order of registration, and used parameters are counted"},
    {"comm_hook", "NAME", "allreduce_hook, fp16_compress_hook or bf16_compress_hook"},
    {"gradient_as_bucket_view", "BOOL", "Gradients live in the buckets, and not beside them"},
    {"static_graph", "BOOL", "Unused parameters are searched for in the first step only"},
    {"init_sync", "BOOL", "Set-up checks and broadcasts the model (default: true)"},
    {"clip_grad_norm", "X", "Above 0: the gradients' norm is computed and clipped"},
    {"fused", "BOOL", "AdamW's fused implementation"},
    {"foreach", "BOOL", "false: AdamW goes tensor by tensor, as it does by default on a CPU"},
});

constexpr auto rules = std::to_array<SettingRule>({
    {"mixed_precision", refused, "DDP's own mixed precision; --dtype and --storage-dtype describe autocast"},
    {"delay_all_reduce_named_params", refused, "delayed all-reduces"},
    {"bucket_cap_mb_list", refused, "a size for each bucket"},
    {"optimizer", refused, "optimizers other than Adam", "adam adamw"},
    {"device_ids"},
    {"output_device"},
    {"check_reduction"},
    {"lr"},
    {"weight_decay"},
});

}  // namespace

std::span<const OptionSpec> setting_specs() { return specs; }

void normalize(Options& options, Warnings& warnings) { apply_setting_rules(rules, options, warnings); }

DdpOptions settings_of(const Job& job) {
  static constexpr std::array<std::string_view, 4> hooks{"none", "allreduce_hook", "fp16_compress_hook",
                                                         "bf16_compress_hook"};
  const std::array wire_dtypes{job.storage_dtype, job.storage_dtype, DType::fp16, DType::bf16};
  constexpr double largest_cap_mb = 1e9;
  const Options& given = job.settings;
  DdpOptions settings{.buckets = {.cap = 25 * mib, .first_cap = mib}, .overlaps = job.overlap};
  if (const auto cap = given.number("bucket_cap_mb", 0, largest_cap_mb)) {
    settings.buckets = {.cap = static_cast<Count>(*cap * static_cast<double>(mib))};
  }
  settings.wire_dtype = wire_dtypes.at(given.choice("comm_hook", hooks).value_or(0));
  settings.no_sync = given.toggle("no_sync").value_or(true);
  settings.broadcast_buffers = given.toggle("broadcast_buffers").value_or(true);
  const bool static_graph = given.toggle("static_graph").value_or(false);
  settings.find_unused_parameters = given.toggle("find_unused_parameters").value_or(false) && !static_graph;
  settings.gradient_as_bucket_view = given.toggle("gradient_as_bucket_view").value_or(false);
  settings.init_sync = given.toggle("init_sync").value_or(true);
  settings.optimizer =
      torch_adam(job.storage_dtype, optimizer_form_of(given, job.fused_kernels), given.number("clip_grad_norm") > 0);
  return settings;
}

std::optional<Rejection> check(const Job& job) {
  settings_of(job);
  if (job.storage_dtype == DType::fp32 || job.storage_dtype == job.dtype()) return std::nullopt;
  return Rejection{"weights stored in a type that autocast does not start from",
                   fmt::format("under ddp, --storage-dtype {} must be fp32 or the type computed in, {}",
                               name_of(job.storage_dtype), name_of(job.dtype()))};
}

}  // namespace tutti::ddp
