#include "lowering/layer_writer.hpp"

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>

namespace tutti {
namespace {

RankBatch batch_of(const Job& job, const LoweringOptions& options) {
  const Layout& layout = job.layout;
  const bool sequence_parallel = layout.sequence_parallel && layout.tp > 1;
  const Count tokens = options.step ? options.step->tokens() : ceil_div(job.seq_len, layout.cp) * job.micro_batch;
  const Count own_tokens = sequence_parallel ? ceil_div(tokens, layout.tp) : tokens;
  return {.dtype = job.dtype(),
          .width = bytes_of(job.dtype()),
          .state_width = options.autocast ? fp32_width : bytes_of(job.dtype()),
          .tp = layout.tp,
          .sequence_parallel = sequence_parallel,
          .tokens = tokens,
          .own_tokens = own_tokens,
          .state_elems = own_tokens * job.model.hidden,
          .etp = layout.etp};
}

}  // namespace

Count RankBatch::rows(op::Domain domain) const {
  if (domain == op::Domain::experts) return experts * expert_rows;
  return domain == op::Domain::sequence ? own_tokens : tokens;
}

Count RankBatch::units(const op::Extent& extent) const {
  if (extent.domain == op::Domain::experts) return ceil_div(extent.units, etp);
  return extent.domain == op::Domain::heads ? shard(extent.units) : extent.units;
}

LayerWriter::LayerWriter(Workload& workload, const Job& job, const LayerGroups& groups, const LoweringOptions& options,
                         const LayerModule& layer, Recompute recompute)
    : workload_(workload),
      job_(job),
      groups_(groups),
      options_(options),
      recompute_(recompute == Recompute::selective && !options.selective_attention ? Recompute::moe : recompute),
      batch_(batch_of(job, options)),
      layer_{.module = &layer,
             .input_dtype = layer.fp32_input || options.autocast ? DType::fp32 : job.dtype(),
             .input_elems = batch_.elems(layer.input)},
      kept_(layer_.input_elems * batch_.state_width) {
  const std::size_t usual_ops = layer.is_decoder ? 24 : 4;
  layer_.ops.reserve(usual_ops);
  books_.reserve(usual_ops);
}

void LayerWriter::write(const ElementwiseWork& work) {
  forward([&](BlockBuilder& block) { write_kernel(block, work.label, work.forward); });
  write_kernel(backward_, work.label, work.backward);
  save(work.saved_bytes);
}

void LayerWriter::write_expert_traffic(BlockBuilder& block,
                                       std::initializer_list<std::pair<std::string_view, Comm>> calls) {
  BlockBuilder apart(workload_);
  for (const auto& [label, call] : calls) (job_.ep_overlap ? apart : block).comm(label, call);
  block.run(apart.finish(expert_traffic_block));
}

void LayerWriter::backward_scratch(Count bytes) {
  if (bytes <= op_.backward_scratch) return;
  backward_.allocate(MemoryKind::buffers, bytes - op_.backward_scratch);
  op_.backward_scratch = bytes;
}

void LayerWriter::enter_experts(Count experts, Count rows) {
  batch_.experts = ceil_div(experts, job_.layout.ep);
  batch_.expert_rows = ceil_div(rows, batch_.experts);
}

void LayerWriter::begin_op(const Module& leaf, bool no_grad) {
  op_ = {.leaf = &leaf, .no_grad = no_grad, .saved = std::exchange(for_next_, 0)};
  first_block_ = workload_.blocks.size();
}

void LayerWriter::set_tokens(Count tokens) {
  batch_.tokens = batch_.own_tokens = tokens;
  batch_.state_elems = tokens * job_.model.hidden;
}

void LayerWriter::end_op() {
  if (op_.no_grad) op_.saved = op_.held = 0;
  forward_.allocate(MemoryKind::activations, op_.saved);
  forward_.allocate(MemoryKind::buffers, op_.forward_scratch);
  forward_.free(MemoryKind::buffers, op_.forward_scratch);
  backward_.free(MemoryKind::buffers, op_.backward_scratch);
  backward_.free(MemoryKind::activations, op_.saved - op_.held);
  weight_gradient_.free(MemoryKind::activations, op_.held);
  if (op_.no_grad) backward_ = weight_gradient_ = BlockBuilder(workload_);
  BlockId weight_gradient = weight_gradient_.finish(job_.ep_overlap ? weight_gradient_block : "");
  if (!options_.split_backward) backward_.run(std::exchange(weight_gradient, no_block));
  LoweredOp& op = layer_.ops.emplace_back(
      LoweredOp{op_.leaf, forward_.finish(), backward_.finish(), weight_gradient, extra_.finish()});
  if (op_.leaf->in_graph) {
    for (Block& block : std::span(workload_.blocks).subspan(first_block_)) {
      for (Op& each : block.ops) each.in_graph = !std::holds_alternative<Repeat>(each.action);
    }
    if (books_.empty() || !books_.back().leaf->in_graph) {
      for (BlockId* pass : {&op.forward, &op.backward}) {
        if (pass == &op.backward && !layer_.has_backward()) continue;
        forward_.compute("launch graph", ElementwiseKernel{0, 1});
        forward_.run(*pass);
        *pass = forward_.finish();
      }
    }
  }
  layer_.saved_bytes += op_.saved;
  layer_.held_bytes += op_.held;
  books_.push_back(op_);
}

void LayerWriter::write_full_recomputation(bool lazily) {
  LoweredLayer::Recomputation plan{.last_op = books_.size() - 1};
  // A linear saves its weight, if nothing else.
  const auto saves = [](const OpBooks& op) { return op.saved > 0 || (op.saves_only_inputs && !op.no_grad); };
  while (lazily && plan.last_op > 0 && !saves(books_[plan.last_op])) --plan.last_op;
  plan.runs_last_op = !lazily || !books_[plan.last_op].saves_only_inputs;
  BlockBuilder block(workload_);
  block.free(MemoryKind::activations, kept_);  // The first operator saves the input again.
  plan.before = block.finish();
  if (!plan.runs_last_op) block.allocate(MemoryKind::activations, books_[plan.last_op].saved);
  plan.after = block.finish();

  again_.run(plan.before);
  for (std::size_t op = 0; op < plan.last_op + (plan.runs_last_op ? 1 : 0); ++op) {
    again_.run(layer_.ops[op].before_recomputed);
    again_.run(layer_.ops[op].forward);
  }
  again_.run(plan.after);
  layer_.recomputation = plan;
}

// The last operator's forward frees what all of them drop, and its backward begins by making that again.
void LayerWriter::recompute_modules(std::size_t first, std::size_t last) {
  Count dropped = 0;
  for (std::size_t index = first; index <= last; ++index) {
    const OpBooks& books = books_[index];
    const Recomputed& part = books.leaf->recomputed;
    const Count input = part.keeps_input ? batch_.state_elems * batch_.state_width : 0;
    const Count own = !part.drops_saved ? 0 : books.saved - (part.runs_again ? 0 : books.beside_inputs);
    dropped += own - input;
    if (part.runs_again) {
      backward_.run(layer_.ops[index].before_recomputed);
      backward_.run(layer_.ops[index].forward);
    }
    backward_.allocate(MemoryKind::activations, own - input - (part.runs_again ? books.saved : 0));
  }
  LoweredOp& op = layer_.ops[last];
  backward_.run(op.backward);
  op.backward = backward_.finish();
  forward_.run(op.forward);
  forward_.free(MemoryKind::activations, dropped);
  op.forward = forward_.finish();
  layer_.saved_bytes -= dropped;
}

LoweredLayer LayerWriter::finish(bool recomputes_lazily) {
  const auto drops = [&](std::size_t op) { return op < books_.size() && books_[op].leaf->recomputed.drops_saved; };
  for (std::size_t first = 0, last = 0; by_module() && last < books_.size(); ++last) {
    if (drops(last) && !drops(last + 1)) recompute_modules(std::exchange(first, last + 1), last);
  }
  if (recompute_ == Recompute::full || recompute_ == Recompute::selective_op) {
    if (recompute_ == Recompute::full) {
      write_full_recomputation(recomputes_lazily);
    } else {
      again_.allocate(MemoryKind::activations, layer_.saved_bytes - kept_);
    }
    layer_.before_backward = again_.finish();
    if (layer_.module->recomputes_on_demand) {
      const auto saves = [](const OpBooks& op) { return op.saved > 0 || op.saves_only_inputs; };
      layer_.ops_before_recomputation = std::find_if(books_.rbegin(), books_.rend(), saves) - books_.rbegin();
    }
    forward_.free(MemoryKind::activations, std::exchange(layer_.saved_bytes, kept_) - kept_);
    layer_.after_forward = forward_.finish();
  }
  layer_.join_blocks(workload_);
  if (job_.ep_overlap && options_.split_backward && layer_.before_backward == no_block) {
    for (const LoweredOp& op : layer_.ops | std::views::reverse) {
      backward_.run(op.backward);
      backward_.run(op.weight_gradient);
    }
    layer_.whole_backward = backward_.finish();
  }
  return std::move(layer_);
}

}  // namespace tutti
