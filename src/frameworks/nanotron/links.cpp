#include "frameworks/nanotron/links.hpp"

namespace tutti::nanotron {
namespace {

constexpr std::string_view activations_label = "activations";
constexpr std::string_view gradients_label = "activation gradients";
constexpr std::string_view mask_label = "sequence mask";

}  // namespace

LinkWriter::Input LinkWriter::input_of(const StageBlocks& stage) {
  if (stage.layers > 0) return Input::states_and_mask;
  if (stage.holds(Tail::final_norm) || stage.holds(Tail::head)) return Input::states;
  return stage.holds(Tail::cast) ? Input::logits : Input::fp32_logits;
}

LinkWriter::Payload LinkWriter::payload(Input input) const {
  const Job& job = context_.job;
  if (input == Input::states_and_mask || input == Input::states) return {job.dtype(), hidden_state_elems_};
  return {input == Input::logits ? job.dtype() : DType::fp32,
          job.seq_len * job.micro_batch * (context_.settings.padded_vocab / job.layout.tp)};
}

Count LinkWriter::input_bytes(const StageBlocks& stage) const {
  const Payload tensor = payload(input_of(stage));
  return tensor.elems * bytes_of(tensor.dtype);
}

// The host reads the header on either side, and so waits for the device.
void LinkWriter::transfer(BlockBuilder& block, std::string_view label, bool sends, Count offset,
                          const Payload& tensor) const {
  constexpr Count header_elems = 7;
  const auto message = [&](std::string_view what, DType dtype, Count elems) {
    block.comm(what, {.op = sends ? Collective::send : Collective::recv,
                      .dtype = dtype,
                      .buffered = sends,
                      .group = context_.groups.pp,
                      .peer = offset,
                      .in_elems = sends ? elems : 0,
                      .out_elems = sends ? 0 : elems});
  };
  message("tensor header", DType::int64, header_elems);
  message("tensor header", DType::int64, 2 * tensor.dimensions);
  block.synchronize();
  message(label, tensor.dtype, tensor.elems);
}

// In steady 1F1B a gradient leaves between the next activations and their mask.
void LinkWriter::write_towards_previous(StageLinks& links, Input input) const {
  const Payload tensor = payload(input);
  const Payload mask{DType::boolean, context_.job.seq_len * context_.job.micro_batch, 2};
  const auto write = [&](bool receives, bool sends) {
    BlockBuilder block(context_.workload);
    if (receives) transfer(block, activations_label, false, -1, tensor);
    if (sends) transfer(block, gradients_label, true, -1, tensor);
    if (receives && input == Input::states_and_mask) transfer(block, mask_label, false, -1, mask);
    return block.finish();
  };
  links.recv_forward = write(true, false);
  links.send_backward = write(false, true);
  links.send_backward_recv_forward = write(true, true);
}

void LinkWriter::write_towards_next(StageLinks& links, Input input) const {
  const Payload tensor = payload(input);
  const Payload mask{DType::boolean, context_.job.seq_len * context_.job.micro_batch, 2};
  BlockBuilder block(context_.workload);
  transfer(block, activations_label, true, 1, tensor);
  if (input == Input::states_and_mask) transfer(block, mask_label, true, 1, mask);
  links.send_forward = block.finish();
  transfer(block, gradients_label, false, 1, tensor);
  links.recv_backward = block.finish();
  block.run(links.send_forward);
  block.run(links.recv_backward);
  links.send_forward_recv_backward = block.finish();
}

StageLinks LinkWriter::links(Count stage, const StageBlocks& own, const StageBlocks* next) {
  StageLinks links;
  if (stage > 0) {
    const auto [known, is_new] = towards_previous_.try_emplace(input_of(own));
    if (is_new) write_towards_previous(known->second, known->first);
    links = known->second;
  }
  if (next != nullptr) {
    const auto [known, is_new] = towards_next_.try_emplace(input_of(*next));
    if (is_new) write_towards_next(known->second, known->first);
    links.send_forward = known->second.send_forward;
    links.recv_backward = known->second.recv_backward;
    links.send_forward_recv_backward = known->second.send_forward_recv_backward;
  }
  return links;
}

}  // namespace tutti::nanotron
