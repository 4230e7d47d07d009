#include "frameworks/megatron/parameters.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace tutti::megatron {
namespace {

/// Registers modules as Megatron's layers do.
class Modules {
 public:
  explicit Modules(const Context& context) : context_(context), model_(context.job.model) {}

  void add(const Parameter& parameter) {
    constexpr std::size_t usual_count = 16;
    if (section_.list.empty()) section_.list.reserve(usual_count);
    section_.list.push_back(parameter);
    SectionParameters::Total& total = section_.totals[parameter.buffer];
    total.aligned_elems += round_up(parameter.elems, parameter_alignment(context_));
    total.first_use = std::min(total.first_use, parameter.use);
    section_.has_one_alone |= parameter.stands_alone;
  }

  /// Held whole by every tensor-parallel rank.
  void replicated(Use use, Count elems, Buffer buffer = dense_buffer) {
    add({elems, use, buffer});
    if (context_.sequence_parallel() || use.part == Part::qk_norm) section_.summed_over_tp_elems += elems;
  }

  void norm(Part part, Count width) {
    replicated({part}, width);
    if (model_.norm == Norm::layer) replicated({part}, width);
  }

  void matrix(Part part, Count elems, Buffer buffer = dense_buffer) {
    add({elems, {part}, context_.settings.fp8_param_gather ? static_cast<Buffer>(buffer + 1) : buffer});
    if (context_.job.uses_fp8()) {
      section_.fp8_matrix_elems += elems;
      ++section_.fp8_matrices;
    }
  }

  /// `width` is this rank's share.
  void widen(Part part, Count width, Buffer buffer = dense_buffer) {
    const Count rows = model_.gated_mlp ? 2 * width : width;
    matrix(part, rows * model_.hidden, buffer);
    if (model_.mlp_bias) add({rows, {part, part == Part::up}, buffer});
  }

  void narrow(Part part, Count width, Buffer buffer = dense_buffer) {
    matrix(part, width * model_.hidden, buffer);
    if (model_.mlp_bias) replicated({part, part == Part::down}, model_.hidden, buffer);
  }

  void attention();
  void experts();

  SectionParameters release() { return std::move(section_); }

 private:
  void latent_projections(Count heads);

  const Context& context_;
  const Model& model_;
  SectionParameters section_;
};

void Modules::latent_projections(Count heads) {
  const auto project_down = [&](Part part, Count rank) {
    matrix(part, rank * model_.hidden);
    if (context_.sequence_parallel()) section_.summed_over_tp_elems += rank * model_.hidden;
  };
  if (model_.q_lora_rank > 0) {
    project_down(Part::query_down, model_.q_lora_rank);
    norm(Part::query_down, model_.q_lora_rank);
  }
  matrix(Part::query, heads * model_.qk_dim() * (model_.q_lora_rank > 0 ? model_.q_lora_rank : model_.hidden));
  project_down(Part::kv_down, model_.kv_lora_rank + model_.rope_dim);
  norm(Part::kv_down, model_.kv_lora_rank);
  matrix(Part::key, heads * (model_.head_dim + model_.v_head_dim) * model_.kv_lora_rank);
}

// The output projection belongs to attention's base class, and so comes before query, key and value. Transformer
// Engine folds the norm into the latter.
void Modules::attention() {
  const Count tp = context_.job.layout.tp;
  const bool folded_norm = context_.job.fused_kernels && !model_.latent_attention();
  if (!folded_norm) norm(Part::attention_norm, model_.hidden);
  matrix(Part::projection, model_.heads * model_.v_dim() / tp * model_.hidden);
  if (model_.bias) replicated({Part::projection, true}, model_.hidden);
  if (folded_norm) norm(Part::attention_norm, model_.hidden);
  if (model_.latent_attention()) {
    latent_projections(model_.heads / tp);
    return;
  }
  const Count rows = (model_.heads + 2 * model_.kv_heads) * model_.head_dim / tp;
  matrix(Part::query, rows * model_.hidden);
  if (model_.qkv_bias) add({rows, {Part::query}});
  if (model_.qk_norm) {
    norm(Part::qk_norm, model_.head_dim);
    norm(Part::qk_norm, model_.head_dim);
  }
}

void Modules::experts() {
  const Layout& layout = context_.job.layout;
  replicated({Part::router}, model_.experts * model_.hidden);
  if (model_.mlp_bias) replicated({Part::router}, model_.experts);

  const Buffer buffer = experts_apart(context_.job) ? expert_buffer : dense_buffer;
  const Count held = model_.experts / layout.ep;
  const Count width = model_.expert_ffn / layout.etp;
  const bool grouped = context_.settings.layers.grouped_experts;
  for (Count expert = 0; expert < held; ++expert) {
    widen(Part::experts_up, width, buffer);
    // Experts that run one after another all begin within the first of the two pieces.
    if (!grouped) narrow(Part::experts_up, width, buffer);
  }
  for (Count expert = 0; grouped && expert < held; ++expert) narrow(Part::experts_down, width, buffer);

  if (model_.shared_expert_ffn == 0) return;
  if (model_.shared_expert_gate) replicated(shared_gate_use, model_.hidden);
  widen(Part::shared_expert, model_.shared_expert_ffn / layout.tp);
  narrow(Part::shared_down, model_.shared_expert_ffn / layout.tp);
}

/// The end stages sum the two copies of a tied embedding, so the optimizer must shard both alike.
bool embedding_stands_alone(const Context& context) {
  return context.job.model.tied_embeddings && context.job.layout.pp > 1 && context.distributed_optimizer();
}

}  // namespace

SectionParameters input_parameters(const Context& context) {
  const Model& model = context.job.model;
  Modules modules(context);
  modules.add({context.embedding_elems(), {Part::embedding}, dense_buffer, embedding_stands_alone(context)});
  if (model.positions > 0) modules.add({model.positions * model.hidden, {Part::position_embedding}});
  return modules.release();
}

SectionParameters layer_parameters(const Context& context, Count layer) {
  const Model& model = context.job.model;
  Modules modules(context);
  modules.attention();
  if (model.sandwich_norms) modules.norm(Part::attention_output_norm, model.hidden);
  modules.norm(Part::mlp_norm, model.hidden);
  if (has_experts(model, layer)) {
    modules.experts();
  } else {
    modules.widen(Part::up, model.ffn / context.job.layout.tp);
    modules.narrow(Part::down, model.ffn / context.job.layout.tp);
  }
  if (model.sandwich_norms) modules.norm(Part::mlp_output_norm, model.hidden);
  return modules.release();
}

SectionParameters output_parameters(const Context& context) {
  const Job& job = context.job;
  Modules modules(context);
  modules.norm(Part::final_norm, job.model.hidden);
  if (!job.model.tied_embeddings || job.layout.pp > 1) {
    modules.add({context.embedding_elems(), {Part::head}, dense_buffer, embedding_stands_alone(context)});
  }
  return modules.release();
}

}  // namespace tutti::megatron
