#include "model/tensors.hpp"

namespace tutti {
namespace {

struct ModuleNames {
  std::string_view weight;
  std::string_view bias;
};

/// Collects a layer's tensors as its modules register them.
class TensorList {
 public:
  explicit TensorList(const Model& model) : model_(&model) { tensors_.reserve(20); }

  void norm(ModuleNames names, Part part, Count width) {
    tensors_.push_back({.name = names.weight, .part = part, .rows = width});
    if (model_->norm == Norm::layer) {
      tensors_.push_back({.name = names.bias, .part = part, .rows = width, .is_bias = true});
    }
  }

  /// `sharding` is that of the (out, in) matrix, however the model stores it.
  void linear(ModuleNames names, Part part, Count out, Count in, Sharding sharding, bool bias, Count experts = 0) {
    Tensor weight{names.weight, part, out, in, experts, sharding};
    if (model_->module_layout == ModuleLayout::gpt2 && experts == 0) {
      std::swap(weight.rows, weight.columns);
      if (sharding != Sharding::replicated) {
        weight.sharding = sharding == Sharding::rows ? Sharding::columns : Sharding::rows;
      }
    }
    tensors_.push_back(weight);
    if (!bias) return;
    const Sharding bias_sharding = sharding == Sharding::rows ? Sharding::rows : Sharding::replicated;
    tensors_.push_back({names.bias, part, out, 0, experts, bias_sharding, true});
  }

  std::vector<Tensor> release() { return std::move(tensors_); }

 private:
  const Model* model_;
  std::vector<Tensor> tensors_;
};

// Only the preprocessor joins literals, and the names must stay literals so that listing tensors allocates no strings.
#define TUTTI_MODULE(name) ModuleNames{name ".weight", name ".bias"}

void list_projection(TensorList& list, const Model& model, ModuleNames names) {
  list.linear(names, Part::projection, model.hidden, model.heads * model.v_dim(), Sharding::columns, model.bias);
}

void list_fused_qkv(TensorList& list, const Model& model, ModuleNames names) {
  const Count width = (model.heads + 2 * model.kv_heads) * model.head_dim;
  list.linear(names, Part::query, width, model.hidden, Sharding::rows, model.qkv_bias);
}

void list_latent_attention(TensorList& list, const Model& model) {
  const Count queries = model.heads * model.qk_dim();
  if (model.q_lora_rank > 0) {
    list.linear(TUTTI_MODULE("self_attn.q_a_proj"), Part::query_down, model.q_lora_rank, model.hidden,
                Sharding::replicated, model.qkv_bias);
    list.norm(TUTTI_MODULE("self_attn.q_a_layernorm"), Part::query_down, model.q_lora_rank);
    list.linear(TUTTI_MODULE("self_attn.q_b_proj"), Part::query, queries, model.q_lora_rank, Sharding::rows, false);
  } else {
    list.linear(TUTTI_MODULE("self_attn.q_proj"), Part::query, queries, model.hidden, Sharding::rows, false);
  }
  list.linear(TUTTI_MODULE("self_attn.kv_a_proj_with_mqa"), Part::kv_down, model.kv_lora_rank + model.rope_dim,
              model.hidden, Sharding::replicated, model.qkv_bias);
  list.norm(TUTTI_MODULE("self_attn.kv_a_layernorm"), Part::kv_down, model.kv_lora_rank);
  list.linear(TUTTI_MODULE("self_attn.kv_b_proj"), Part::key, model.heads * (model.head_dim + model.v_head_dim),
              model.kv_lora_rank, Sharding::rows, false);
  list_projection(list, model, TUTTI_MODULE("self_attn.o_proj"));
}

void list_attention(TensorList& list, const Model& model) {
  if (model.latent_attention()) {
    list_latent_attention(list, model);
    return;
  }
  if (model.module_layout == ModuleLayout::gpt2) {
    list_fused_qkv(list, model, TUTTI_MODULE("attn.c_attn"));
    list_projection(list, model, TUTTI_MODULE("attn.c_proj"));
  } else if (model.module_layout == ModuleLayout::phi3) {
    list_projection(list, model, TUTTI_MODULE("self_attn.o_proj"));
    list_fused_qkv(list, model, TUTTI_MODULE("self_attn.qkv_proj"));
  } else {
    const auto project = [&](ModuleNames names, Part part, Count heads) {
      list.linear(names, part, heads * model.head_dim, model.hidden, Sharding::rows, model.qkv_bias);
    };
    project(TUTTI_MODULE("self_attn.q_proj"), Part::query, model.heads);
    project(TUTTI_MODULE("self_attn.k_proj"), Part::key, model.kv_heads);
    project(TUTTI_MODULE("self_attn.v_proj"), Part::value, model.kv_heads);
    list_projection(list, model, TUTTI_MODULE("self_attn.o_proj"));
  }
  if (model.qk_norm) {
    list.norm(TUTTI_MODULE("self_attn.q_norm"), Part::qk_norm, model.head_dim);
    list.norm(TUTTI_MODULE("self_attn.k_norm"), Part::qk_norm, model.head_dim);
  }
}

void list_mlp(TensorList& list, const Model& model) {
  const auto widen = [&](ModuleNames names, Part part, Count width) {
    list.linear(names, part, width, model.hidden, Sharding::rows, model.mlp_bias);
  };
  const bool gpt2 = model.module_layout == ModuleLayout::gpt2;
  if (gpt2 || model.module_layout == ModuleLayout::phi3) {
    widen(gpt2 ? TUTTI_MODULE("mlp.c_fc") : TUTTI_MODULE("mlp.gate_up_proj"), Part::up,
          model.ffn * (model.gated_mlp ? 2 : 1));
  } else {
    if (model.gated_mlp) widen(TUTTI_MODULE("mlp.gate_proj"), Part::gate, model.ffn);
    widen(TUTTI_MODULE("mlp.up_proj"), Part::up, model.ffn);
  }
  list.linear(gpt2 ? TUTTI_MODULE("mlp.c_proj") : TUTTI_MODULE("mlp.down_proj"), Part::down, model.hidden, model.ffn,
              Sharding::columns, model.mlp_bias);
}

void list_shared_expert(TensorList& list, const Model& model) {
  const Count width = model.shared_expert_ffn;
  if (model.gated_mlp) {
    list.linear(TUTTI_MODULE("mlp.shared_experts.gate_proj"), Part::shared_expert, width, model.hidden, Sharding::rows,
                model.mlp_bias);
  }
  list.linear(TUTTI_MODULE("mlp.shared_experts.up_proj"), Part::shared_expert, width, model.hidden, Sharding::rows,
              model.mlp_bias);
  list.linear(TUTTI_MODULE("mlp.shared_experts.down_proj"), Part::shared_expert, model.hidden, width, Sharding::columns,
              model.mlp_bias);
  if (model.shared_expert_gate) {
    list.linear(TUTTI_MODULE("mlp.shared_expert_gate"), Part::shared_expert, 1, model.hidden, Sharding::replicated,
                false);
  }
}

void list_experts(TensorList& list, const Model& model) {
  const auto router = [&] {
    list.linear(TUTTI_MODULE("mlp.gate"), Part::router, model.experts, model.hidden, Sharding::replicated, false);
  };
  const bool router_first = model.module_layout != ModuleLayout::experts_first;
  if (router_first) router();
  list.linear({"mlp.experts.gate_up_proj", "mlp.experts.gate_up_proj_bias"}, Part::experts_up,
              model.expert_ffn * (model.gated_mlp ? 2 : 1), model.hidden, Sharding::rows, model.mlp_bias,
              model.experts);
  list.linear({"mlp.experts.down_proj", "mlp.experts.down_proj_bias"}, Part::experts_down, model.hidden,
              model.expert_ffn, Sharding::columns, model.mlp_bias, model.experts);
  if (!router_first) router();
  if (model.shared_expert_ffn > 0) list_shared_expert(list, model);
}

void list_sandwich_norms(TensorList& list, const Model& model) {
  list.norm(TUTTI_MODULE("input_layernorm"), Part::attention_norm, model.hidden);
  list.norm(TUTTI_MODULE("post_attention_layernorm"), Part::attention_output_norm, model.hidden);
  list.norm(TUTTI_MODULE("pre_feedforward_layernorm"), Part::mlp_norm, model.hidden);
  list.norm(TUTTI_MODULE("post_feedforward_layernorm"), Part::mlp_output_norm, model.hidden);
}

}  // namespace

std::vector<Tensor> input_tensors(const Model& model) {
  const bool gpt2 = model.module_layout == ModuleLayout::gpt2;
  std::vector<Tensor> tensors{
      {gpt2 ? "wte.weight" : "embed_tokens.weight", Part::embedding, model.vocab, model.hidden, 0, Sharding::rows}};
  if (model.positions > 0) {
    tensors.push_back(
        {gpt2 ? "wpe.weight" : "embed_positions.weight", Part::position_embedding, model.positions, model.hidden});
  }
  return tensors;
}

std::vector<Tensor> layer_tensors(const Model& model, Count layer) {
  TensorList list(model);
  const bool norms_first = model.module_layout == ModuleLayout::gpt2 && !model.sandwich_norms;
  if (norms_first) list.norm(TUTTI_MODULE("ln_1"), Part::attention_norm, model.hidden);
  list_attention(list, model);
  if (norms_first) list.norm(TUTTI_MODULE("ln_2"), Part::mlp_norm, model.hidden);
  if (has_experts(model, layer)) {
    list_experts(list, model);
  } else {
    list_mlp(list, model);
  }
  if (model.sandwich_norms) {
    list_sandwich_norms(list, model);
  } else if (!norms_first) {
    list.norm(TUTTI_MODULE("input_layernorm"), Part::attention_norm, model.hidden);
    list.norm(TUTTI_MODULE("post_attention_layernorm"), Part::mlp_norm, model.hidden);
  }
  return list.release();
}

std::vector<Tensor> output_tensors(const Model& model) {
  TensorList list(model);
  const bool gpt2 = model.module_layout == ModuleLayout::gpt2;
  list.norm(gpt2 ? TUTTI_MODULE("ln_f") : TUTTI_MODULE("norm"), Part::final_norm, model.hidden);
  std::vector<Tensor> tensors = list.release();
  if (!model.tied_embeddings) {
    tensors.push_back({"lm_head.weight", Part::head, model.vocab, model.hidden, 0, Sharding::rows});
  }
  return tensors;
}

#undef TUTTI_MODULE

Count buffer_elems(const Model& model) {
  // The rotary module keeps its frequencies, one for each pair of dimensions, and a copy of them.
  const Count rotated = model.latent_attention() ? model.rope_dim : model.head_dim;
  Count elems = model.positions > 0 ? 0 : 2 * ((rotated + 1) / 2);
  for (Count layer = 0; model.router_bias && layer < model.layers; ++layer) {
    if (has_experts(model, layer)) elems += model.experts;
  }
  return elems;
}

}  // namespace tutti
