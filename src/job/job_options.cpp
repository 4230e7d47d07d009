#include "job/job_options.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace tutti {
namespace {

using Kind = OptionSpec::Kind;

constexpr Count max_sequences = Count{1} << 36;

// In the order of the enumerations.
constexpr std::string_view recompute_names[] = {"none", "selective", "selective-op", "full"};
constexpr std::string_view precision_names[] = {"fp32", "bf16", "fp16", "fp8", "mxfp8"};
constexpr std::string_view kernel_names[] = {"basic", "fused"};

constexpr OptionSpec job_specs[] = {
    {"from_file", "FILE",
     "Take the job from Megatron's flags or launch script, ds_config.json, nanotron's config.yaml, a job file or a "
     "preset. Flags beside it win"},
    {"framework", "NAME", "megatron (default), deepspeed, fsdp2, ddp or nanotron"},
    {"gpus", "N", "GPUs of the job"},
    {"seq_len", "N", "Tokens in a sequence"},
    {"micro_batch", "N", "Sequences that a replica runs at once (default 1)"},
    {"global_batch", "N", "Sequences in an optimizer step (default: one micro-batch for each replica)"},
    {"micro_batches", "N", "Micro-batches of a replica in a step, instead of --global-batch"},
    {"dp", "N", "Data-parallel replicas (default: the GPUs that remain)"},
    {"tp", "N", "Tensor-parallel degree"},
    {"pp", "N", "Pipeline stages"},
    {"vpp", "N", "Virtual stages: chunks of layers on each stage"},
    {"cp", "N", "Context-parallel degree"},
    {"ep", "N", "Expert-parallel degree"},
    {"etp", "N", "Tensor-parallel degree of the experts (default: tp)"},
    {"stage_layers", "N,N,...",
     "Layers of each of the pp x vpp chunks in the model's order, 'even', or 'best' for the fastest split that fits"},
    {"sequence_parallel", "", "Shard norms and residuals over the tensor-parallel ranks", Kind::toggle},
    {"zero_stage", "N",
     "0 to 3. Under Megatron, 1 is the distributed optimizer; under FSDP2, 2 keeps weights gathered until backward"},
    {"recompute", "KIND", "none (default), selective, selective-op or full"},
    {"flash_attention", "", "Attention without the score matrix (default: on)", Kind::toggle},
    {"kernels", "KIND", "fused (default), or basic for eager norms and element-wise work"},
    {"overlap", "", "Run gradient and parameter traffic beside compute (default: the framework's)", Kind::toggle},
    {"dtype", "TYPE", "Type computed in: bf16 (default), fp16, fp32, fp8 or mxfp8"},
    {"storage_dtype", "TYPE", "Type of the stored weights, where it differs"},
    {"set", "NAME=VALUE", "One of the framework's own options, by the framework's name for it", Kind::repeated},
};

Precision read_precision(const Options& options) {
  const auto text = options.text("dtype");
  if (!text) return Precision::bf16;
  const auto known = std::find(std::begin(precision_names), std::end(precision_names), *text);
  if (known != std::end(precision_names)) return static_cast<Precision>(known - std::begin(precision_names));
  const auto type = find_dtype(*text);
  if (type == DType::fp32) return Precision::fp32;
  if (type == DType::bf16) return Precision::bf16;
  if (type == DType::fp16) return Precision::fp16;
  return static_cast<Precision>(*options.choice("dtype", precision_names));
}

Count read_replicas(const Options& options, const Layout& layout) {
  const Count replica_gpus = checked_product("tp x pp x cp", {layout.tp, layout.pp, layout.cp});
  const auto gpus = options.count("gpus", 1, max_gpus);
  const auto dp = options.count("dp", 1, max_gpus);
  const auto degrees = [&] { return fmt::format("tp {} x pp {} x cp {}", layout.tp, layout.pp, layout.cp); };
  if (!gpus) {
    const Count total = checked_product("dp x tp x pp x cp", {dp.value_or(1), replica_gpus});
    if (total > max_gpus)
      fail("dp {} x {} is {} GPUs, but at most {} are supported", dp.value_or(1), degrees(), total, max_gpus);
    return dp.value_or(1);
  }
  if (*gpus % replica_gpus != 0) {
    const Count above = round_up(*gpus, replica_gpus);
    options.reject("gpus",
                   fmt::format("must be a multiple of {} = {}; nearest valid: --gpus {}{}", degrees(), replica_gpus,
                               above > replica_gpus ? fmt::format("{} or ", above - replica_gpus) : "", above));
  }
  if (dp && *dp != *gpus / replica_gpus) {
    options.reject("dp", fmt::format("times {} must give the {} GPUs; nearest valid: --dp {}, or --gpus {}", degrees(),
                                     *gpus, *gpus / replica_gpus, *dp * replica_gpus));
  }
  return *gpus / replica_gpus;
}

Layout read_layout(const Options& options, const Model& model, const JobDefaults& defaults) {
  const auto degree = [&](std::string_view name) { return options.count(name, 1, max_gpus); };
  Layout layout{.tp = degree("tp").value_or(1),
                .pp = degree("pp").value_or(1),
                .vpp = degree("vpp").value_or(1),
                .cp = degree("cp").value_or(1),
                .ep = degree("ep").value_or(1),
                .zero_stage = static_cast<int>(options.count("zero_stage", 0, 3).value_or(defaults.zero_stage)),
                .stage_layers = options.text("stage_layers") == "even"
                                    ? std::vector<Count>()
                                    : options.counts("stage_layers", 0, model.layers())};
  layout.dp = read_replicas(options, layout);
  const Count etp = degree("etp").value_or(layout.tp);
  // Neither has any bearing where there is nothing to divide.
  layout.etp = model.has_experts() ? etp : layout.tp;
  layout.sequence_parallel = options.toggle("sequence_parallel").value_or(false) && layout.tp > 1;
  return layout;
}

Count read_global_batch(const Options& options, const Job& job) {
  const auto given = options.count("global_batch", 1, max_sequences);
  const auto microbatches = options.count("micro_batches", 1, max_sequences);
  const Count derived =
      checked_product("dp x micro-batch x micro-batches", {job.layout.dp, job.micro_batch, microbatches.value_or(1)});
  if (given && microbatches && *given != derived) {
    options.reject("global_batch", fmt::format("must be dp {} x micro-batch {} x {} micro-batches = {}", job.layout.dp,
                                               job.micro_batch, *microbatches, derived));
  }
  return given.value_or(derived);
}

}  // namespace

std::string_view name_of(Recompute recompute) { return recompute_names[static_cast<std::size_t>(recompute)]; }
std::string_view name_of(Precision precision) { return precision_names[static_cast<std::size_t>(precision)]; }

std::span<const OptionSpec> job_option_specs() { return job_specs; }

Options take_settings(Options& options) {
  Options settings;
  for (const Options::Entry& entry : options.entries()) {
    if (entry.name != "set") continue;
    const std::string_view text = entry.value;
    const std::size_t equals = text.find('=');
    const std::string_view name = trim(text.substr(0, equals));
    if (equals == std::string_view::npos || name.empty()) fail("--set {}: must be NAME=VALUE", shell_quote(text));
    settings.set(name, std::string(trim(text.substr(equals + 1))),
                 entry.origin.empty() ? fmt::format("--set {}", name) : entry.origin);
  }
  options.erase("set");
  return settings;
}

void add_setting(Options& options, const Options::Entry& setting) {
  options.add("set", setting.name + "=" + setting.value, setting.origin);
}

Job read_job_options(Options options, Model model, std::string_view framework, const JobDefaults& defaults) {
  Job job{.model = std::move(model), .framework = std::string(framework)};
  job.layout = read_layout(options, job.model, defaults);
  if (!options.has("seq_len")) fail("--seq-len is missing: give the tokens in a sequence, such as --seq-len 4096");
  job.seq_len = *options.count("seq_len", 1, max_sequences);
  job.micro_batch = options.count("micro_batch", 1, max_sequences).value_or(1);
  job.global_batch = read_global_batch(options, job);
  job.recompute = static_cast<Recompute>(options.choice("recompute", recompute_names).value_or(0));
  job.flash_attention = options.toggle("flash_attention").value_or(true);
  job.fused_kernels = options.choice("kernels", kernel_names).value_or(1) == 1;
  job.overlap = options.toggle("overlap").value_or(defaults.overlap);
  job.precision = read_precision(options);
  job.storage_dtype = options.dtype("storage_dtype").value_or(defaults.fp32_weights ? DType::fp32 : job.dtype());
  if (job.storage_dtype != DType::fp32 && job.storage_dtype != DType::bf16 && job.storage_dtype != DType::fp16) {
    options.reject("storage_dtype", "must be fp32, bf16 or fp16");
  }
  job.settings = take_settings(options);
  return job;
}

Options options_of(const Job& job) {
  const Layout& layout = job.layout;
  Options options{{"framework", job.framework}};
  const auto number = [&](std::string_view name, Count value) { options.add(name, std::to_string(value)); };
  const auto toggle = [&](std::string_view name, bool on) { options.add(name, on ? "true" : "false"); };
  number("gpus", layout.gpus());
  number("seq_len", job.seq_len);
  number("global_batch", job.global_batch);
  number("micro_batch", job.micro_batch);
  number("dp", layout.dp);
  number("tp", layout.tp);
  number("pp", layout.pp);
  number("vpp", layout.vpp);
  number("cp", layout.cp);
  number("ep", layout.ep);
  number("etp", layout.etp);
  if (!layout.stage_layers.empty()) options.add("stage_layers", join_counts(layout.stage_layers, ","));
  toggle("sequence_parallel", layout.sequence_parallel);
  number("zero_stage", layout.zero_stage);
  options.add("recompute", std::string(name_of(job.recompute)));
  toggle("flash_attention", job.flash_attention);
  options.add("kernels", std::string(kernel_names[job.fused_kernels ? 1 : 0]));
  toggle("overlap", job.overlap);
  options.add("dtype", std::string(name_of(job.precision)));
  options.add("storage_dtype", std::string(name_of(job.storage_dtype)));
  for (const Options::Entry& setting : job.settings.entries()) options.add("set", setting.name + "=" + setting.value);
  return options;
}

std::vector<std::string> command_words(const Options& options, std::span<const OptionSpec> specs) {
  std::vector<std::string> words;
  for (const Options::Entry& entry : options.entries()) {
    const auto is_switch = [&](const OptionSpec& spec) { return spec.name == entry.name && spec.kind == Kind::toggle; };
    if (std::any_of(specs.begin(), specs.end(), is_switch)) {
      words.push_back(flag_of(*options.toggle(entry.name) ? entry.name : "no_" + entry.name));
    } else {
      words.push_back(flag_of(entry.name));
      words.push_back(entry.value);
    }
  }
  return words;
}

}  // namespace tutti
