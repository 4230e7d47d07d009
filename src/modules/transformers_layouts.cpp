#include "modules/transformers_layouts.hpp"

namespace tutti {

// From each family's modeling file in Transformers 5.17. MPT's is that of LLM Foundry.
TransformersLayout transformers_layout(ModuleLayout layout) {
  using enum op::NormKernel;
  constexpr std::string_view experts_first = "experts gate router shared_experts shared_expert";
  switch (layout) {
    case ModuleLayout::llama:
      return {.shared_expert = "shared_expert"};
    case ModuleLayout::experts_first:
      return {.experts_order = experts_first};
    case ModuleLayout::phi3:
      return {.attention_order = "o_proj qkv_proj", .fused_qkv = true, .fused_gate_up = true, .residual_dropout = true};
    case ModuleLayout::gpt2:
      return {.layer_order = "",
              .attention_order = "c_attn c_proj",
              .fused_qkv = true,
              .fused_gate_up = true,
              .conv1d = true,
              .norm = two_pass,
              .fused_rotary = true,
              .activation = ActivationKernel::eager_tanh};
    case ModuleLayout::mpt:
      return {.norm = two_pass, .fused_rotary = true, .in_place_loss = true};
    case ModuleLayout::gemma:
      return {.late_qk_norms = true, .rotary_for_each_type = true, .scaled_embedding = true, .norm = eager_fp32};
    case ModuleLayout::gemma4:
      return {.attention_order = "q_proj q_norm k_norm k_proj v_proj o_proj",
              .router = "router",
              .rotary_for_each_type = true,
              .scaled_embedding = true,
              .scaled_layers = true,
              .norm = eager_fp32,
              .opaque_experts = false};
    case ModuleLayout::deepseek:
    case ModuleLayout::deepseek_v4:
      return {.experts_order = layout == ModuleLayout::deepseek ? experts_first : "gate experts",
              .opaque_experts = false,
              .shared_expert_first = false};
    case ModuleLayout::gpt_oss:
      return {.router = "router",
              .norm = eager_fp32,
              .activation = ActivationKernel::eager_clamped,
              .opaque_experts = false};
    case ModuleLayout::llama4:
      return {.experts_order = experts_first,
              .mlp = "feed_forward",
              .router = "router",
              .shared_expert = "shared_expert",
              .late_qk_norms = true,
              .opaque_experts = false,
              .shared_expert_first = false,
              .dense_experts = true};
    case ModuleLayout::olmo2:
      return {.rotary_for_each_type = true, .norm = eager_fp32, .opaque_experts = false};
    case ModuleLayout::qwen3_next:
    case ModuleLayout::qwen3_5:
      return {.shared_expert = "shared_expert",
              .split_linear_attention = layout == ModuleLayout::qwen3_5,
              .norm = eager_fp32,
              .opaque_experts = false};
    case ModuleLayout::nemotron_h:
      return {.layer_order = "",
              .experts_order = experts_first,
              .one_mixer = true,
              .has_rotary_module = false,
              .norm = eager_fp32,
              .opaque_experts = false,
              .shared_expert_first = false};
    case ModuleLayout::glm:
      return {.layer_order = "self_attn mlp input_layernorm pre_feedforward_layernorm", .fused_gate_up = true};
    case ModuleLayout::gpt_neox:
      return {.layer_order = "input_layernorm post_attention_layernorm", .attention_order = "", .fused_qkv = true};
    case ModuleLayout::internlm2:
      return {.attention_order = "", .fused_qkv = true};
    case ModuleLayout::olmoe:
      return {.opaque_experts = false};
    case ModuleLayout::cohere:
      return {.late_qk_norms = true, .norm = eager_fp32};
    case ModuleLayout::hunyuan:
      return {.late_qk_norms = true, .opaque_experts = false};
    case ModuleLayout::granite_moe:
    case ModuleLayout::granite_hybrid:
      return {.layer_order = layout == ModuleLayout::granite_moe ? "self_attn input_layernorm post_attention_layernorm"
                                                                 : "input_layernorm post_attention_layernorm mlp",
              .router = "router",
              .fused_gate_up = true,
              .opaque_experts = false,
              .shared_expert_first = false};
    case ModuleLayout::bamba:
      return {.layer_order = "mlp input_layernorm post_attention_layernorm"};
    case ModuleLayout::glm4_moe:
      return {
          .experts_order = experts_first, .late_qk_norms = true, .opaque_experts = false, .shared_expert_first = false};
  }
  return {};
}

}  // namespace tutti
