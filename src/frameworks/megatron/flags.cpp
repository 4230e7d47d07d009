#include "frameworks/megatron/flags.hpp"

#include <algorithm>
#include <tuple>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "frameworks/megatron/constant_flags.hpp"
#include "frameworks/megatron/flag_names.hpp"
#include "frameworks/megatron/patterns.hpp"
#include "frameworks/megatron/settings.hpp"
#include "job/job_options.hpp"

namespace tutti::megatron {
namespace {

constexpr Count largest_count = Count{1} << 30;

struct Counterpart {
  std::string_view flag;
  std::string_view option;
};

constexpr Counterpart counterparts[] = {
    {"num_layers", "layers"},
    {"hidden_size", "hidden"},
    {"ffn_hidden_size", "ffn"},
    {"num_attention_heads", "heads"},
    {"num_query_groups", "kv_heads"},
    {"kv_channels", "head_dim"},
    {"vocab_size", "vocab"},
    {"swiglu", "gated_mlp"},
    {"qk_layernorm", "qk_norm"},
    {"add_bias_linear", "bias"},
    {"add_qkv_bias", "qkv_bias"},
    {"window_attn_skip_freq", "full_attention_period"},
    {"num_experts", "experts"},
    {"moe_router_topk", "top_k"},
    {"moe_ffn_hidden_size", "expert_ffn"},
    {"moe_shared_expert_intermediate_size", "shared_expert_ffn"},
    {"moe_shared_expert_gate", "shared_expert_gate"},
    {"moe_router_enable_expert_bias", "router_bias"},
    {"overlap_moe_expert_parallel_comm", "ep_overlap"},
    {"moe_fb_overlap", "ep_overlap"},
    {"n_dense_layers", "dense_layers"},
    {"q_lora_rank", "q_lora_rank"},
    {"kv_lora_rank", "kv_lora_rank"},
    {"qk_head_dim", "head_dim"},
    {"qk_pos_emb_head_dim", "rope_dim"},
    {"v_head_dim", "v_head_dim"},
    {"mtp_num_layers", "mtp_layers"},
    {"world_size", "gpus"},
    {"seq_length", "seq_len"},
    {"micro_batch_size", "micro_batch"},
    {"global_batch_size", "global_batch"},
    {"tensor_model_parallel_size", "tp"},
    {"pipeline_model_parallel_size", "pp"},
    {"context_parallel_size", "cp"},
    {"expert_model_parallel_size", "ep"},
    {"expert_tensor_parallel_size", "etp"},
    {"num_virtual_stages_per_pipeline_rank", "vpp"},
    {"sequence_parallel", "sequence_parallel"},
    {"zero_stage", "zero_stage"},
    {"recompute_granularity", "recompute"},
    {"dtype", "dtype"},
};

class Translation {
 public:
  Translation(const Options& flags, const Options& known, Warnings& warnings)
      : flags_(flags), known_(known), warnings_(warnings) {}

  Options run() {
    for (const Options::Entry& flag : flags_.entries()) sort_out(flag);
    for (const Counterpart& pair : counterparts) {
      if (const auto value = flags_.text(pair.flag)) put(pair.option, *value, pair.flag);
    }
    architecture();
    positions();
    experts();
    dispatcher();
    pipeline();
    fork_schedule();
    precision();
    kernels();
    recomputed_modules();
    graphs();
    limits();
    translate_constants(flags_, out_);
    return std::move(out_);
  }

 private:
  std::string origin_of(std::string_view flag) const {
    std::string origin;
    for (const Options::Entry& entry : flags_.entries()) {
      if (entry.name == flag) origin = entry.origin;
    }
    return origin;
  }
  void put(std::string_view option, std::string_view value, std::string_view flag) {
    out_.set(option, std::string(value), origin_of(flag));
  }
  void put(std::string_view option, Count value, std::string_view flag) { put(option, std::to_string(value), flag); }
  void put_setting(std::string_view name, std::string_view value, std::string_view flag) {
    add_setting(out_, {std::string(name), std::string(value), origin_of(flag)});
  }
  bool on(std::string_view flag) const { return flags_.toggle(flag).value_or(false); }
  template <std::size_t count>
  std::optional<std::size_t> choice(std::string_view flag, const std::string_view (&choices)[count]) const {
    return flags_.choice(flag, choices);
  }
  std::optional<Count> value_of(std::string_view option) const {
    const bool known_wins = std::ranges::any_of(
        known_.entries(), [&](const Options::Entry& entry) { return entry.name == option && entry.origin.empty(); });
    return (known_wins || !out_.has(option) ? known_ : out_).count(option, 1, largest_count);
  }
  void warn(std::string_view flag, std::string_view text) {
    warnings_.leave_out(origin_of(flag), fmt::format("{} {}: {}", origin_of(flag), *flags_.text(flag), text));
  }

  void sort_out(const Options::Entry& flag);
  void architecture();
  void positions();
  void experts();
  void expert_layers(std::string_view pattern);
  void dispatcher();
  void fork_schedule();
  void pipeline();
  void virtual_stages(Count chunk_layers);
  void precision();
  void kernels();
  void recomputed_modules();
  void graphs();
  void limits();

  const Options& flags_;
  const Options& known_;
  Warnings& warnings_;
  Options out_;
};

void Translation::sort_out(const Options::Entry& flag) {
  const FlagKind kind = kind_of_flag(flag.name);
  const bool off = parse_bool(flag.value) == false;
  if (kind == FlagKind::refused && !off) {
    fail("{}: tutti does not model this, and every figure would be wrong{}", flag.origin,
         flag.name.find("fsdp") != std::string::npos ? "; see --framework fsdp2" : "");
  }
  if (kind == FlagKind::approximated && flag.value != "0") {
    warnings_.leave_out(flag.origin,
                        fmt::format("{} is not modelled; the figures are for the job without it", flag.origin));
  }
  if (kind == FlagKind::unknown) {
    const std::string_view nearest = nearest_flag(flag.name);
    warnings_.leave_out(flag.origin,
                        fmt::format("{} is not a flag that tutti knows, and is left out{}", flag.origin,
                                    nearest.empty() ? "" : fmt::format("; did you mean {}?", flag_of(nearest))));
  }
  const bool names_precision = flag.name == "fp8_recipe" && flag.value == "mxfp8";
  const bool is_translated = flag.name == "recompute_modules" || flag.name.starts_with("cuda_graph_");
  if (kind == FlagKind::setting && !names_precision && !is_translated) add_setting(out_, flag);
}

void Translation::architecture() {
  if (flags_.toggle("group_query_attention") == false) out_.erase("kv_heads");
  if (flags_.toggle("multi_latent_attention") == false) put("kv_lora_rank", 0, "multi_latent_attention");
  if (on("multi_latent_attention")) out_.erase("kv_heads");
  if (on("quick_geglu")) put("gated_mlp", "true", "quick_geglu");
  if (const auto padded = flags_.text("padded_vocab_size")) {
    put("vocab", *padded, "padded_vocab_size");
    out_.add("set", "make_vocab_size_divisible_by=1", origin_of("padded_vocab_size"));
  }
  if (const auto norm = choice("normalization", {"LayerNorm", "RMSNorm"})) {
    put("norm", *norm == 0 ? "layer" : "rms", "normalization");
  }
  if (const auto untied = flags_.toggle("untie_embeddings_and_output_weights")) {
    put("tied_embeddings", *untied ? "false" : "true", "untie_embeddings_and_output_weights");
  }
  if (on("add_bias_linear")) put("qkv_bias", "true", "add_bias_linear");
  if (const auto window = flags_.text("window_size")) {
    const std::string bare = replace_all(replace_all(*window, "(", ""), "[", "");
    const auto before = parse_count(trim(split(bare, ',').front()));
    if (!before || *before < -1 || *before > largest_count)
      flags_.reject("window_size", "must be a pair such as 4095,0");
    put("sliding_window", *before + 1, "window_size");
  }
}

void Translation::positions() {
  const auto type = choice("position_embedding_type", {"learned_absolute", "rope", "yarn", "mrope", "none", "alibi"});
  const bool other =
      type.value_or(0) > 0 || on("use_rotary_position_embeddings") || flags_.toggle("position_embedding") == false;
  if (other) {
    put("positions", 0, "position_embedding_type");
  } else if (type) {
    if (!flags_.has("max_position_embeddings")) {
      flags_.reject("position_embedding_type", "needs --max-position-embeddings");
    }
    put("positions", *flags_.text("max_position_embeddings"), "max_position_embeddings");
  }
}

void Translation::expert_layers(std::string_view pattern) {
  const auto digits = expand_layer_pattern(pattern);
  if (!digits) flags_.reject("moe_layer_freq", "must be a number or a list such as ([0]*3+[1]*58)");
  if (value_of("layers").value_or(std::ssize(*digits)) != std::ssize(*digits)) {
    flags_.reject("moe_layer_freq",
                  fmt::format("lists {} layers, but the model has {}", digits->size(), *value_of("layers")));
  }
  const auto rule = find_expert_rule(*digits);
  if (!rule) {
    flags_.reject("moe_layer_freq",
                  "--set takes leading dense layers, and then experts in one of every N; list other layers with "
                  "--layer-types and --layer-pattern");
  }
  put("dense_layers", rule->dense_layers, "moe_layer_freq");
  put("expert_period", rule->period, "moe_layer_freq");
  put("expert_shift", rule->shift, "moe_layer_freq");
}

void Translation::experts() {
  if (flags_.toggle("moe_enable") == false) put("experts", 0, "moe_enable");
  if (const auto shared = flags_.count("n_shared_expert", 0, largest_count)) {
    const auto width = value_of("expert_ffn") ? value_of("expert_ffn") : value_of("ffn");
    if (!width) flags_.reject("n_shared_expert", "needs --ffn_hidden_size");
    put("shared_expert_ffn", *shared * *width, "n_shared_expert");
  }
  if (const auto frequency = flags_.text("moe_layer_freq")) {
    if (parse_count(*frequency)) {
      // The first of every so many layers has experts.
      const Count period = *flags_.count("moe_layer_freq");
      put("expert_period", period, "moe_layer_freq");
      put("expert_shift", period - 1, "moe_layer_freq");
    } else {
      expert_layers(*frequency);
    }
  }
  if (const auto top_groups = flags_.text("moe_router_group_topk")) {
    if (!flags_.has("moe_router_num_groups")) flags_.reject("moe_router_group_topk", "needs --moe-router-num-groups");
    put("router_groups", *flags_.text("moe_router_num_groups"), "moe_router_num_groups");
    put("top_groups", *top_groups, "moe_router_group_topk");
  }
}

void Translation::dispatcher() {
  constexpr std::string_view flag = "moe_token_dispatcher_type";
  constexpr std::string_view backend_flag = "moe_flex_dispatcher_backend";
  const auto type = choice(flag, {"allgather", "alltoall", "alltoall_seq", "flex"});
  const auto backend = choice(backend_flag, {"deepep", "hybridep", "ncclep"});
  if (type == 2) warn(flag, "is not modelled; the figures are for alltoall");
  if (type == 3 && backend == 2) warn(backend_flag, "is not modelled; the figures are for hybridep");
  if (type)
    put("dispatcher", type == 0 ? "allgather" : type < 3 ? "alltoall" : backend > 0 ? "hybridep" : "deepep", flag);
  if (type != 3 && on("moe_enable_deepep"))
    flags_.reject("moe_enable_deepep", "needs --moe-token-dispatcher-type flex");
  if (type != 3 && backend) warn(backend_flag, "has no effect without --moe-token-dispatcher-type flex");
  const std::string own_flag = fmt::format("moe_{}_num_sms", (type ? out_ : known_).text("dispatcher").value_or(""));
  if (flags_.has(own_flag) && !flags_.has("moe_flex_dispatcher_num_sms"))
    put_setting("moe_flex_dispatcher_num_sms", *flags_.text(own_flag), own_flag);
}

void Translation::virtual_stages(Count chunk_layers) {
  constexpr std::string_view flag = "num_layers_per_virtual_pipeline_stage";
  const auto layers = value_of("layers");
  if (!layers) flags_.reject(flag, "needs the number of layers beside it; give --vpp instead");
  const Count slots = *layers + (on("account_for_embedding_in_pipeline_split") ? 1 : 0) +
                      (on("account_for_loss_in_pipeline_split") ? 1 : 0);
  const Count pp = value_of("pp").value_or(1);
  if (slots % (pp * chunk_layers) != 0) {
    flags_.reject(flag, fmt::format("times pp {} must divide the {} layers", pp, slots));
  }
  put("vpp", slots / (pp * chunk_layers), flag);
}

void Translation::pipeline() {
  if (known_.has("vpp") && !flags_.has("pipeline_model_parallel_layout") &&
      std::ranges::find(known_.entries(), "vpp", &Options::Entry::name)->origin.empty()) {
    return;
  }
  if (const auto layers = flags_.count("num_layers_per_virtual_pipeline_stage", 1, largest_count))
    virtual_stages(*layers);
  constexpr std::string_view flag = "pipeline_model_parallel_layout";
  const auto text = flags_.text(flag);
  if (!text) return;
  const auto layout = read_pipeline_layout(*text);
  if (!layout) {
    flags_.reject(flag,
                  "must be E, then t for each layer with | between chunks, then m for each layer of multi-token "
                  "prediction, then L, as in Et*3|t*4L");
  }
  if (layout->chunks_after_mtp > 1)
    flags_.reject(flag,
                  "tutti models multi-token prediction in the loss's chunk or the one before, as in t|mL or t|m|L");
  if (layout->chunks_after_mtp == 1) put_setting("mtp_standalone", "true", flag);
  const Count mtp_layers = (flags_.has("mtp_num_layers") ? out_ : known_).count("mtp_layers", 0).value_or(0);
  if (layout->mtp_layers > 0 && layout->mtp_layers != mtp_layers) {
    flags_.reject(flag, fmt::format("has {} m, but --mtp-num-layers is {}", layout->mtp_layers, mtp_layers));
  }
  const std::vector<Count>& layers = layout->chunk_layers;
  const Count pp = value_of("pp").value_or(1);
  if (std::ssize(layers) % pp != 0) {
    flags_.reject(flag, fmt::format("has {} chunks, which pp {} does not divide", layers.size(), pp));
  }
  put("vpp", std::ssize(layers) / pp, flag);
  put("stage_layers", join_counts(layers, ","), flag);
}

// MindSpeed's and Sea AI Lab's. The latter searches for the best list that holds no more than so many micro-batches.
void Translation::fork_schedule() {
  constexpr std::string_view limit_flag = "zero_bubble_max_pending_backward";
  if (choice("schedules_method", {"dualpipev"})) return put("schedule", "dualpipev", "schedules_method");
  if (on("zero_bubble_v_schedule")) return put("schedule", "zbv", "zero_bubble_v_schedule");
  if (!on("enable_zero_bubble")) return;
  const Count pp = value_of("pp").value_or(1);
  const Count limit = flags_.text(limit_flag).value_or("auto") == "auto" ? 0 : flags_.count(limit_flag).value_or(0);
  const bool is_deep = limit >= 2 * pp - 1 && on("enable_optimizer_post_validation");
  if (!is_deep && limit != pp)
    warn("enable_zero_bubble",
         "the figures are for ZB-H1, which holds pp micro-batches; the fork's own list may hold more");
  put("schedule", is_deep ? "zb-h2" : "zb-h1", "enable_zero_bubble");
}

void Translation::precision() {
  if (on("bf16") && on("fp16")) flags_.reject("fp16", "and --bf16 exclude each other");
  for (const std::string_view type : {"bf16", "fp16"}) {
    if (on(type)) put("dtype", type, type);
  }
  const bool fp8 = choice("fp8_format", {"hybrid", "e4m3"}).has_value();
  if (fp8) put("dtype", "fp8", "fp8_format");
  if (fp8 && on("fp16")) warn("fp8_format", "tutti runs FP8 beside bf16, not fp16");
  if (flags_.text("fp8_recipe") == "mxfp8" && (fp8 || known_.text("dtype") == "fp8"))
    put("dtype", "mxfp8", "fp8_recipe");
  if (!choice("fp4_format", {"e2m1"})) return;
  if (fp8) flags_.reject("fp4_format", "and --fp8-format exclude each other");
  choice("fp4_recipe", {"nvfp4"});
  put("dtype", "nvfp4", "fp4_format");
}

void Translation::kernels() {
  const auto implementation = choice("transformer_impl", {"transformer_engine", "local"});
  if (implementation || on("use_legacy_models")) {
    const bool local = implementation == 1 || on("use_legacy_models");
    put("kernels", local ? "basic" : "fused", "transformer_impl");
    if (local) put("flash_attention", "false", "transformer_impl");
  }
  const std::size_t backend = choice("attention_backend", {"auto", "flash", "fused", "unfused", "local"}).value_or(0);
  if (backend > 2) put("flash_attention", "false", "attention_backend");
  if (const auto stated = flags_.text("use_flash_attn")) put("flash_attention", *stated, "use_flash_attn");
  const bool flash = known_.toggle("flash_attention").value_or(out_.toggle("flash_attention").value_or(true));
  if (flash && (backend == 1 || backend == 2)) {
    const std::size_t version = choice("flash_attention_version", {"2", "3", "4"}).value_or(0);
    if (backend == 1 && version == 2)
      warn("flash_attention_version", "is not modelled, and counts as cuDNN's attention");
    put("attention_kernel",
        backend == 2 || version == 2 ? "cudnn"
        : version == 1               ? "flash3"
                                     : "flash2",
        "attention_backend");
  }
  if (on("recompute_activations")) put("recompute", "selective", "recompute_activations");
  if (on("checkpoint_activations")) put("recompute", "full", "checkpoint_activations");
  if (const auto distributed = flags_.toggle("use_distributed_optimizer")) {
    put("zero_stage", *distributed ? "1" : "0", "use_distributed_optimizer");
  }
}

void Translation::recomputed_modules() {
  const bool is_deprecated = on("moe_layer_recompute");
  const std::string_view flag = is_deprecated ? "moe_layer_recompute" : "recompute_modules";
  if (!flags_.has(flag)) return;
  const std::string listed = replace_all(flags_.text("recompute_modules").value_or("core_attn"), ",", " ");
  std::vector<std::string_view> names = split_words(listed);
  const auto is_left_out = [](std::string_view name) { return name.starts_with("gd") || name == "mhc"; };
  if (std::erase_if(names, is_left_out) > 0)
    warn("recompute_modules", "the figures are without recomputing linear attention and hyper-connections");
  if (is_deprecated) {
    names.emplace_back("moe");
    put("recompute", "selective", flag);
  }
  const std::string text = join(names, " ");
  if (out_.text("recompute") == "selective" && !known_.has("recompute") &&
      (names.empty() || read_recomputed_modules(text) == experts_and_norms)) {
    put("recompute", names.empty() ? "none" : "moe", flag);
  } else if (text != "core_attn") {
    put_setting("recompute_modules", text, flag);
  }
}

void Translation::graphs() {
  std::string_view flag = "cuda_graph_impl";
  std::string_view impl = graph_impl_names[choice(flag, graph_impl_names).value_or(0)];
  for (const auto& [old_flag, name] :
       {std::pair("enable_cuda_graph", "local"), {"external_cuda_graph", "transformer_engine"}}) {
    if (on(old_flag)) std::tie(flag, impl) = std::pair(old_flag, name);
  }
  const auto modules = flags_.text("cuda_graph_modules");
  if (impl != "none" && modules == "full_iteration") impl = *modules;
  if (flags_.has(flag)) put("cuda_graphs", impl == "none" ? "false" : "true", flag);
  if (impl != "none") put_setting("cuda_graph_impl", impl, flag);
  if (modules && impl != "full_iteration") put_setting("cuda_graph_modules", *modules, "cuda_graph_modules");
}

void Translation::limits() {
  if (const auto optimizer = choice("optimizer", {"adam", "sgd", "muon", "dist_muon"}))
    put("optimizer", *optimizer == 0 ? "adam" : *optimizer == 1 ? "sgd" : "muon", "optimizer");
  if (on("optimizer_cpu_offload")) {
    put("offload", "optimizer", "optimizer_cpu_offload");
    if (flags_.number("optimizer_offload_fraction").value_or(1) != 1)
      flags_.reject("optimizer_offload_fraction", "tutti models offloading only the whole optimizer");
  }
  if (choice("frame", {"Megatron", "DeepSeek", "DeepSpeed", "collective_test"}).value_or(0) > 1) {
    flags_.reject("frame", "is no job of Megatron's; see --framework deepspeed, or tutti bench");
  }
}

}  // namespace

Options translate_flags(const Options& flags, const Options& known, Warnings& warnings) {
  return Translation(flags, known, warnings).run();
}

std::string_view option_of_flag(std::string_view name) {
  const auto* pair = std::ranges::find(counterparts, name, &Counterpart::flag);
  return pair != std::end(counterparts) ? pair->option : std::string_view();
}

void normalize(Options& options, Warnings& warnings) {
  if (!options.has("set")) return;
  const Options settings = take_settings(options);
  Options flags;
  for (const Options::Entry& setting : settings.entries()) {
    Options::Entry flag = canonical_flag(setting);
    if (kind_of_flag(flag.name) == FlagKind::unknown) {
      add_setting(options, setting);  // To be refused with the names that would do.
    } else {
      flags.set(flag.name, std::move(flag.value), std::move(flag.origin));
    }
  }
  const Options translated = translate_flags(flags, options, warnings);
  if (flags.has("max_position_embeddings") && !translated.has("positions")) {
    warnings.add(
        "--set max_position_embeddings has no effect without position_embedding_type; --positions sets a learned "
        "table");
  }
  for (const Options::Entry& entry : translated.entries()) {
    if (entry.name == "set") {
      options.add(entry.name, entry.value, entry.origin);
      continue;
    }
    const auto own = std::ranges::find(options.entries(), entry.name, &Options::Entry::name);
    const bool same = own == options.entries().end() || own->value == entry.value || entry.value == "mxfp8" ||
                      (parse_bool(own->value) && parse_bool(own->value) == parse_bool(entry.value));
    if (!same && own->origin.empty()) {
      fail("{} means {} {}, but {} {} is given too", entry.origin, flag_of(entry.name), entry.value,
           flag_of(entry.name), own->value);
    }
    options.set(entry.name, entry.value, entry.origin);
  }
}

}  // namespace tutti::megatron
