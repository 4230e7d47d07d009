#include "frameworks/common/transformer.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "frameworks/common/decoder/modules.hpp"

namespace tutti {
namespace {

constexpr int input_section_key = -1;
constexpr int output_section_key = -2;

}  // namespace

Transformer::Transformer(Workload& workload, const Job& job, const LayerGroups& groups, const LayerRules& rules)
    : workload_(&workload), job_(&job), groups_(groups), rules_(rules) {
  if (rules_.vocab == 0) rules_.vocab = job.model.vocab;
  if (rules_.separate_projections) rules_.stack = LayerRules::Stack::pytorch;
}

template <typename Write>
const Section& Transformer::section(int key, Recompute recompute, Write write) {
  for (const Made& made : made_) {
    if (made.key == key) return made.section;
  }
  decoder::SectionWriter writer(*workload_, decoder::make_setting(*job_, groups_, rules_), recompute);
  write(writer);
  return made_.emplace_back(Made{key, writer.finish()}).section;
}

const Section& Transformer::input() { return section(input_section_key, Recompute::none, decoder::write_embeddings); }

const Section& Transformer::layer(Count index, Recompute recompute) {
  const Model& model = job_->model;
  const int key = layer_kind(model, index) + layer_kinds * static_cast<int>(recompute);
  return section(key, recompute, [&](decoder::SectionWriter& out) {
    decoder::write_input_norm(out, Part::attention_norm);
    decoder::write_attention(out, attention_window(model, index));
    if (model.sandwich_norms) decoder::write_output_norm(out, Part::attention_output_norm);
    decoder::write_input_norm(out, Part::mlp_norm);
    if (has_experts(model, index)) {
      decoder::write_experts(out);
    } else {
      decoder::write_mlp(out);
    }
    if (model.sandwich_norms) decoder::write_output_norm(out, Part::mlp_output_norm);
  });
}

const Section& Transformer::output() {
  return section(output_section_key, Recompute::none, [](decoder::SectionWriter& out) {
    decoder::write_input_norm(out, Part::final_norm);
    decoder::write_head_and_loss(out);
  });
}

Count Transformer::hidden_state_elems() const { return decoder::make_setting(*job_, groups_, rules_).state_elems(); }

Count Transformer::workspace_bytes() const {
  constexpr Count cublas_workspaces = 2 * (32 * mib);  // One for the forward's thread and one for the backward's.
  const decoder::Setting setting = decoder::make_setting(*job_, groups_, rules_);
  // Inputs are gathered into one buffer that all linears share, and the all-gather dispatcher too.
  Count gathered_tokens = setting.sequence_parallel && rules_.regather_inputs ? setting.tokens : 0;
  if (const Count ranks = job_->layout.ep * job_->layout.etp;
      job_->model.experts > 0 && rules_.gathers_tokens && ranks > 1) {
    gathered_tokens = std::max(gathered_tokens, ranks * setting.own_tokens);
  }
  Count elems = gathered_tokens * job_->model.hidden;
  // Where the product adds to the fp32 gradient itself, Transformer Engine hands autograd a stand-in, and keeps one of
  // each shape.
  if (rules_.fused_accumulation && job_->fused_kernels) {
    // The last layer, or the last with experts, stands for all.
    Count layer = job_->model.layers - 1;
    while (job_->model.experts > 0 && layer > 0 && !has_experts(job_->model, layer)) --layer;
    for (const Tensor& tensor : layer_tensors(job_->model, layer)) {
      const Count shards = tensor.experts > 0 ? job_->layout.etp : setting.tp;
      elems += tensor.rows * tensor.columns / (tensor.sharding == Sharding::replicated ? 1 : shards);
    }
  }
  return cublas_workspaces + elems * setting.width;
}

}  // namespace tutti
