#include "frameworks/common/decoder/section_writer.hpp"

#include <algorithm>

namespace tutti::decoder {

Setting make_setting(const Job& job, const LayerGroups& groups, const LayerRules& rules) {
  const Layout& layout = job.layout;
  const bool sequence_parallel = layout.sequence_parallel && layout.tp > 1;
  const Count tokens = ceil_div(job.seq_len, layout.cp) * job.micro_batch;
  return {.job = &job,
          .model = &job.model,
          .groups = &groups,
          .rules = &rules,
          .dtype = job.dtype(),
          .width = bytes_of(job.dtype()),
          .state_width = rules.autocast ? fp32_width : bytes_of(job.dtype()),
          .tp = layout.tp,
          .sequence_parallel = sequence_parallel,
          .tokens = tokens,
          .own_tokens = sequence_parallel ? ceil_div(tokens, layout.tp) : tokens};
}

SectionWriter::SectionWriter(Workload& workload, const Setting& setting, Recompute recompute)
    : workload_(&workload),
      setting_(setting),
      recompute_(recompute),
      forward_(workload),
      backward_(workload),
      again_(workload) {
  constexpr std::size_t usual_pieces = 12;
  section_.pieces.reserve(usual_pieces);
  if (recompute == Recompute::full) {
    kept_ = setting.state_elems() * setting.state_width;
    again_.free(MemoryKind::activations, kept_);
    section_.before_recompute = again_.finish();
    again_.run(section_.before_recompute);
  } else if (recompute == Recompute::selective_op) {
    kept_ = setting.state_elems() * setting.state_width;
  }
}

void SectionWriter::forward(const Elementwise& work) {
  forward([&](BlockBuilder& block) { write_pass(block, work.label, work.forward); });
  save(work.saved_bytes);
}

void SectionWriter::backward(const Elementwise& work) { write_pass(backward_, work.label, work.backward); }

void SectionWriter::both(const Elementwise& work) {
  forward(work);
  backward(work);
}

void SectionWriter::forward_scratch(Count bytes) { forward_scratch_ = std::max(forward_scratch_, bytes); }

void SectionWriter::backward_scratch(Count bytes) {
  if (bytes <= backward_scratch_) return;
  backward_.allocate(MemoryKind::buffers, bytes - backward_scratch_);
  backward_scratch_ = bytes;
}

void SectionWriter::end_piece(Part part, bool ends_layer) {
  forward_.allocate(MemoryKind::activations, piece_saved_);
  forward_.allocate(MemoryKind::buffers, forward_scratch_);
  forward_.free(MemoryKind::buffers, forward_scratch_);
  backward_.free(MemoryKind::buffers, backward_scratch_);
  backward_.free(MemoryKind::activations, piece_saved_);
  const Piece piece{part, forward_.finish(), backward_.finish()};
  section_.pieces.push_back(piece);
  if (recompute_ == Recompute::full) {
    if (ends_layer && setting_.runs(Stack::pytorch)) {
      again_.allocate(MemoryKind::activations, piece_saved_);
    } else {
      again_.run(piece.forward);
    }
  }
  saved_ += piece_saved_;
  piece_saved_ = forward_scratch_ = backward_scratch_ = 0;
}

void SectionWriter::finish_recomputation() {
  if (recompute_ == Recompute::selective_op) again_.allocate(MemoryKind::activations, saved_ - kept_);
  section_.before_backward = again_.finish();
  forward_.free(MemoryKind::activations, saved_ - kept_);
  section_.after_forward = forward_.finish();
}

Section SectionWriter::finish() {
  if (recompute_ == Recompute::full || recompute_ == Recompute::selective_op) finish_recomputation();
  for (const Piece& piece : section_.pieces) forward_.run(piece.forward);
  forward_.run(section_.after_forward);
  section_.forward = forward_.finish();
  backward_.run(section_.before_backward);
  for (auto piece = section_.pieces.rbegin(); piece != section_.pieces.rend(); ++piece) backward_.run(piece->backward);
  section_.backward = backward_.finish();
  return std::move(section_);
}

}  // namespace tutti::decoder
