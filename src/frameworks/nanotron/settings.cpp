#include "frameworks/nanotron/settings.hpp"

#include <array>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "job/job_options.hpp"

namespace tutti::nanotron {
namespace {

constexpr auto specs = std::to_array<OptionSpec>({
    {"version", "NAME", "main (default) or 0.5"},
    {"pp_engine", "NAME", "1f1b (default) or afab"},
    {"tp_recompute_allgather", "BOOL", "Backward gathers a linear's input again, and forward keeps only a shard"},
    {"accumulate_grad_in_fp32", "BOOL", "Keep gradients, master weights and Adam's state as fp32 (default: true)"},
    {"torch_adam_is_fused", "BOOL", "One pass over Adam's state"},
    {"clip_grad", "X", "null: the gradients' norm is not taken"},
    {"ddp_bucket_cap_mb", "N", "MiB of gradients at which a bucket closes (default 25)"},
    {"make_vocab_size_divisible_by", "N", "The vocabulary is padded to a multiple of this times tp (default 1)"},
    {"iteration_step_info_interval", "N", "Steps between logs, each of which has a barrier (default 1)"},
});

using Rule = SettingRule::Kind;

constexpr SettingRule rules[] = {
    {"dp", Rule::option, "dp"},
    {"tp", Rule::option, "tp"},
    {"pp", Rule::option, "pp"},
    {"context_parallel_size", Rule::option, "cp"},
    {"expert_parallel_size", Rule::option, "ep"},
    {"zero_stage", Rule::option, "zero_stage"},
    {"dtype", Rule::option, "dtype"},
    {"sequence_length", Rule::option, "seq_len"},
    {"micro_batch_size", Rule::option, "micro_batch"},
    {"batch_accumulation_per_replica", Rule::option, "micro_batches"},
    {"tp_linear_async_communication", Rule::option, "overlap"},
    {"tp_mode", Rule::option, "sequence_parallel"},
    {"recompute_layer", Rule::option, "recompute"},
    {"_attn_implementation", Rule::warned, "this kind of attention", "flash_attention_2"},
    {"z_loss_enabled", Rule::warned, "the z-loss"},
    {"flex_attention_mask", Rule::warned, "this attention mask"},
    {"_use_doc_masking", Rule::warned, "masks between documents"},
    {"moe_layer_recompute", Rule::warned, "recomputing experts"},
};

/// Two keys have other values than the options that they stand for.
std::string respelled_value(std::string_view key, const Options& settings, const Options::Entry& setting) {
  constexpr std::string_view modes[] = {"ALL_REDUCE", "REDUCE_SCATTER"};
  if (key == "recompute_layer") return *settings.toggle(setting.name) ? "full" : "none";
  if (key == "tp_mode") return settings.choice(setting.name, modes) == 1 ? "true" : "false";
  return setting.value;
}

}  // namespace

std::span<const OptionSpec> setting_specs() { return specs; }
std::span<const SettingRule> setting_rules() { return rules; }

void normalize(Options& options, Warnings& warnings) {
  const Options settings = take_settings(options);
  for (const Options::Entry& setting : settings.entries()) {
    const std::string key(split(setting.name, '.').back());
    add_setting(options, {key, respelled_value(key, settings, setting), setting.origin});
  }
  apply_setting_rules(rules, options, warnings);
}

Settings read_settings(const Job& job) {
  constexpr std::string_view versions[] = {"main", "0.5", "v0.5"};
  constexpr std::string_view engines[] = {"1f1b", "afab"};
  const Options& set = job.settings;
  Settings out;
  out.version_0_5 = set.choice("version", versions).value_or(0) > 0;
  out.all_forward_all_backward = set.choice("pp_engine", engines) == 1;
  // nanotron's linears refuse to be asynchronous in ALL_REDUCE mode.
  out.async_tp = job.overlap && job.layout.sequence_parallel;
  // A config.yaml that is silent means true. The default here is what the memory of published runs shows.
  const bool regathers = set.toggle("tp_recompute_allgather").value_or(false);
  out.regather_inputs = out.version_0_5 ? out.async_tp : regathers;  // 0.5 has no such key.
  out.accumulates_in_fp32 = set.toggle("accumulate_grad_in_fp32").value_or(true) && job.dtype() != DType::fp32;
  out.fused_adam = set.toggle("torch_adam_is_fused").value_or(job.fused_kernels);
  out.clips_gradients = set.text("clip_grad") != "null" && set.number("clip_grad").value_or(1) >= 0;
  out.logs_every_step = set.count("iteration_step_info_interval").value_or(1) == 1;
  out.bucket_bytes = static_cast<Count>(set.number("ddp_bucket_cap_mb", 0, 1e9).value_or(25) * mib);
  const Count multiple = set.count("make_vocab_size_divisible_by", 1, Count{1} << 20).value_or(1);
  out.padded_vocab = round_up(job.model.vocab, multiple * job.layout.tp);
  return out;
}

}  // namespace tutti::nanotron
