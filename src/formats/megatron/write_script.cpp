#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/text.hpp"
#include "formats/configs/configs.hpp"
#include "frameworks/megatron/patterns.hpp"
#include "frameworks/megatron/settings.hpp"
#include "frameworks/megatron/split.hpp"

namespace tutti::megatron {
namespace {

class ScriptWriter {
 public:
  ScriptWriter(const Job& job, Warnings& warnings)
      : job_(job), model_(job.model), settings_(read_settings(job)), warnings_(warnings) {}

  std::string write(Count node_gpus) {
    shape();
    architecture();
    experts();
    layout();
    split();
    arithmetic();
    defaulted_settings();
    given_settings();
    const Count gpus = job_.layout.gpus();
    const Count per_node = gpus <= node_gpus ? gpus : std::gcd(gpus, node_gpus);
    if (per_node < std::min(gpus, node_gpus)) {
      warnings_.add(
          fmt::format("{} GPUs do not fill nodes of {}: the script starts {} on each node, but tutti predicts full "
                      "nodes and a last one partly used",
                      gpus, node_gpus, per_node));
    }
    // Megatron insists on this before Blackwell, so that calls start in the order in which they were posted.
    const std::string_view environment =
        job_.layout.tp * job_.layout.cp > 1 ? "export CUDA_DEVICE_MAX_CONNECTIONS=1\n" : "";
    return fmt::format(
        "#!/bin/bash\n"
        "# Add the tokenizer, the data, the learning rate and the launcher's rendezvous.\n"
        "{}MEGATRON_ARGS=(\n{})\n"
        "torchrun --nnodes {} --nproc-per-node {} pretrain_gpt.py \"${{MEGATRON_ARGS[@]}}\"\n",
        environment, lines_, gpus / per_node, per_node);
  }

 private:
  void text(std::string_view flag, std::string_view value) {
    lines_ += fmt::format("  --{} {}\n", flag, shell_quote(value));
  }
  void count(std::string_view flag, Count value) { text(flag, std::to_string(value)); }
  void toggle(std::string_view flag, bool on) {
    if (on) lines_ += fmt::format("  --{}\n", flag);
  }
  void cannot_hold(std::string_view what) { warnings_.add(fmt::format("Megatron's flags cannot hold {}", what)); }

  void shape();
  void architecture();
  void experts();
  void layout();
  void split();
  void arithmetic();
  void defaulted_settings();
  void given_settings();

  const Job& job_;
  const Model& model_;
  Settings settings_;
  Warnings& warnings_;
  std::string lines_;
};

void ScriptWriter::shape() {
  count("num-layers", model_.layers);
  count("hidden-size", model_.hidden);
  count("ffn-hidden-size", model_.ffn);
  count("num-attention-heads", model_.heads);
  count("vocab-size", model_.vocab);
  if (model_.latent_attention()) {
    toggle("multi-latent-attention", true);
    toggle("qk-layernorm", true);
    if (model_.q_lora_rank > 0) count("q-lora-rank", model_.q_lora_rank);
    count("kv-lora-rank", model_.kv_lora_rank);
    count("qk-head-dim", model_.head_dim);
    count("qk-pos-emb-head-dim", model_.rope_dim);
    count("v-head-dim", model_.v_head_dim);
    return;
  }
  count("kv-channels", model_.head_dim);
  toggle("group-query-attention", model_.kv_heads != model_.heads);
  if (model_.kv_heads != model_.heads) count("num-query-groups", model_.kv_heads);
}

void ScriptWriter::architecture() {
  toggle("swiglu", model_.gated_mlp);
  text("normalization", model_.norm == Norm::rms ? "RMSNorm" : "LayerNorm");
  text("position-embedding-type", model_.positions > 0 ? "learned_absolute" : "rope");
  count("max-position-embeddings", model_.positions > 0 ? model_.positions : job_.seq_len);
  toggle("untie-embeddings-and-output-weights", !model_.tied_embeddings);
  toggle("disable-bias-linear", !model_.bias);
  toggle("add-qkv-bias", model_.qkv_bias && !model_.bias);
  toggle("qk-layernorm", model_.qk_norm);
  if (model_.sliding_window > 0) text("window-size", fmt::format("{},0", model_.sliding_window - 1));
  if (model_.full_attention_period > 0) count("window-attn-skip-freq", model_.full_attention_period);
  if (model_.bias != model_.mlp_bias || (model_.bias && !model_.qkv_bias)) cannot_hold("biases on only some matrices");
  if (model_.sandwich_norms) cannot_hold("norms on the outputs of attention and the MLP");
  if (model_.full_attention_layers > 0) cannot_hold("leading layers without the sliding window");
}

void ScriptWriter::experts() {
  if (model_.experts == 0) return;
  count("num-experts", model_.experts);
  count("moe-router-topk", model_.top_k);
  count("moe-ffn-hidden-size", model_.expert_ffn);
  if (model_.shared_expert_ffn > 0) count("moe-shared-expert-intermediate-size", model_.shared_expert_ffn);
  toggle("moe-shared-expert-gate", model_.shared_expert_gate);
  toggle("moe-router-enable-expert-bias", model_.router_bias);
  if (model_.router_bias) text("moe-router-score-function", "sigmoid");
  if (model_.expert_period > 1) {
    std::vector<std::string_view> digits;
    digits.reserve(static_cast<std::size_t>(model_.layers));
    for (Count layer = 0; layer < model_.layers; ++layer) digits.emplace_back(has_experts(model_, layer) ? "1" : "0");
    text("moe-layer-freq", "[" + join(digits, ",") + "]");
  } else if (model_.dense_layers > 0) {
    text("moe-layer-freq", fmt::format("([0]*{}+[1]*{})", model_.dense_layers, model_.layers - model_.dense_layers));
  }
  text("moe-token-dispatcher-type", job_.settings.text("moe_token_dispatcher_type").value_or("alltoall"));
  toggle("moe-grouped-gemm", settings_.layers.grouped_experts);
  toggle("moe-pad-expert-input-to-capacity", settings_.layers.expert_capacity_factor > 0);
  count("expert-model-parallel-size", job_.layout.ep);
  count("expert-tensor-parallel-size", job_.layout.etp);
}

void ScriptWriter::layout() {
  count("seq-length", job_.seq_len);
  count("micro-batch-size", job_.micro_batch);
  count("global-batch-size", job_.global_batch);
  count("tensor-model-parallel-size", job_.layout.tp);
  count("pipeline-model-parallel-size", job_.layout.pp);
  count("context-parallel-size", job_.layout.cp);
  toggle("sequence-parallel", job_.layout.sequence_parallel);
  toggle("use-distributed-optimizer", job_.layout.zero_stage == 1);
}

// The oldest flags that can say it, so that the script suits as many versions as possible.
void ScriptWriter::split() {
  const Layout& layout = job_.layout;
  const std::vector<Count> layers = chunk_layers(job_);
  const bool even = std::ranges::count(layers, layers.front()) == std::ssize(layers);
  const bool ends_fill_slots =
      (model_.layers + 2) % layout.chunks() == 0 && layers == even_split(model_.layers, layout.chunks());
  if (!even && !ends_fill_slots) {
    text("pipeline-model-parallel-layout", spell_pipeline_layout(layers));
    return;
  }
  toggle("account-for-embedding-in-pipeline-split", !even);
  toggle("account-for-loss-in-pipeline-split", !even);
  if (layout.vpp > 1) count("num-layers-per-virtual-pipeline-stage", layers[1]);
}

void ScriptWriter::arithmetic() {
  toggle("bf16", job_.dtype() == DType::bf16);
  toggle("fp16", job_.dtype() == DType::fp16);
  if (job_.uses_fp8()) {
    text("fp8-format", "hybrid");
    text("fp8-recipe",
         job_.precision == Precision::mxfp8 ? "mxfp8" : job_.settings.text("fp8_recipe").value_or("tensorwise"));
  }
  text("transformer-impl", job_.fused_kernels ? "transformer_engine" : "local");
  if (job_.fused_kernels && !job_.flash_attention) text("attention-backend", "unfused");
  toggle("use-flash-attn", !job_.fused_kernels && job_.flash_attention);
  if (job_.recompute != Recompute::none) text("recompute-granularity", name_of(job_.recompute));
  if (job_.recompute == Recompute::full) {
    text("recompute-method", settings_.recompute_by_block ? "block" : "uniform");
    count("recompute-num-layers", settings_.recompute_layers);
  }
}

// Those whose default in tutti is not Megatron's.
void ScriptWriter::defaulted_settings() {
  toggle("overlap-grad-reduce", settings_.overlap_grad_reduce);
  toggle("overlap-param-gather", settings_.overlap_param_gather);
  toggle("fp8-param-gather", settings_.fp8_param_gather);
  toggle("grad-reduce-in-bf16", settings_.gradient_dtype == DType::bf16);
  toggle("tp-comm-overlap", settings_.layers.overlap_tp);
  toggle("no-gradient-accumulation-fusion", !settings_.layers.fused_accumulation);
  toggle("no-create-attention-mask-in-dataloader", !settings_.attention_mask);
  toggle("cross-entropy-loss-fusion", settings_.layers.loss != LayerRules::Loss::parallel);
  const std::string dropout = fmt::format("{}", settings_.layers.dropout);
  text("hidden-dropout", job_.settings.text("hidden_dropout").value_or(dropout));
  text("attention-dropout", job_.settings.text("attention_dropout").value_or(dropout));
}

void ScriptWriter::given_settings() {
  const auto among = [](std::string_view names, std::string_view name) {
    return std::ranges::count(split_words(names), name) > 0;
  };
  constexpr std::string_view written =
      "overlap_grad_reduce overlap_param_gather tp_comm_overlap gradient_accumulation_fusion cross_entropy_loss_fusion "
      "create_attention_mask_in_dataloader hidden_dropout attention_dropout fp8_recipe recompute_method "
      "grad_reduce_in_bf16 fp8_param_gather recompute_num_layers moe_grouped_gemm moe_pad_expert_input_to_capacity "
      "moe_token_dispatcher_type decoder_first_pipeline_num_layers "
      "decoder_last_pipeline_num_layers account_for_embedding_in_pipeline_split account_for_loss_in_pipeline_split";
  constexpr std::string_view on_by_default = "align_grad_reduce align_param_gather check_for_nan_in_loss_and_grad";
  for (const OptionSpec& spec : setting_specs()) {
    const auto value = job_.settings.text(spec.name);
    if (!value || among(written, spec.name)) continue;
    const std::string flag = replace_all(spec.name, "_", "-");
    if (among("moe_imbalance moe_imbalance_seed deallocate_pipeline_outputs", spec.name)) {
      cannot_hold(fmt::format("--set {}", spec.name));
    } else if (spec.name == "overlap_p2p_comm") {
      toggle("no-overlap-p2p-communication", !*job_.settings.toggle(spec.name));
    } else if (spec.name == "microbatch_group_size_per_vp_stage") {
      count("microbatch-group-size-per-virtual-pipeline-stage", settings_.microbatch_group);
    } else if (among(on_by_default, spec.name)) {
      toggle("no-" + flag, !*job_.settings.toggle(spec.name));
    } else if (spec.kind == OptionSpec::Kind::toggle) {
      toggle(flag, *job_.settings.toggle(spec.name));
    } else if (spec.value_name == "N") {
      count(flag, *job_.settings.count(spec.name, 0));
    } else {
      text(flag, *value);
    }
  }
}

}  // namespace
}  // namespace tutti::megatron

namespace tutti {

std::string to_megatron_flags(const Job& job, Count node_gpus, Warnings& warnings) {
  return megatron::ScriptWriter(job, warnings).write(node_gpus);
}

}  // namespace tutti
