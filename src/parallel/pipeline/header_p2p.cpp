#include "parallel/pipeline/p2p.hpp"

namespace tutti {
namespace {

class HeaderP2p final : public P2p {
 public:
  HeaderP2p(Workload& workload, const Stages& stages, GroupId pp, Count mask_elems)
      : workload_(workload), stages_(stages.all()), pp_(pp), mask_{DType::boolean, mask_elems, 2} {}

  void add_to(StageScript& script) override {
    const Count index = script.stage.index;
    exchange_on_demand(script, [&](P2pSet transfers) {
      const bool with_previous = (transfers & (recv_forward | send_backward)) != 0;
      return exchange(transfers, first_layer(with_previous ? index : index + 1));
    });
    // A gradient that waits to be sent, and one that has been received.
    for (const Count stage : {index, index + 1}) {
      if (stage == 0 || stage == std::ssize(stages_)) continue;
      script.buffer_bytes += first_layer(stage).input_elems * bytes_of(first_layer(stage).input_dtype);
    }
  }

 private:
  struct Payload {
    DType dtype = DType::bf16;
    Count elems = 0;
    Count dimensions = 3;
  };

  const LoweredLayer& first_layer(Count stage) const {
    return *stages_[stage].only_chunk("a pipeline that sends headers").layers.front();
  }

  // Neighbours both send before they receive, so sends are buffered. The host reads the header on either side, and so
  // waits for the device.
  void transfer(BlockBuilder& block, std::string_view label, bool sends, Count offset, const Payload& tensor) const {
    constexpr Count header_elems = 7;
    const auto message = [&](std::string_view what, DType dtype, Count elems) {
      block.comm(what, {.op = sends ? Collective::send : Collective::recv,
                        .dtype = dtype,
                        .buffered = sends,
                        .group = pp_,
                        .peer = offset,
                        .in_elems = sends ? elems : 0,
                        .out_elems = sends ? 0 : elems});
    };
    message("tensor header", DType::int64, header_elems);
    message("tensor header", DType::int64, 2 * tensor.dimensions);
    block.synchronize();
    message(label, tensor.dtype, tensor.elems);
  }

  /// Across the boundary before `layer`. In steady 1F1B a gradient leaves between the next activations and their mask.
  BlockId exchange(P2pSet transfers, const LoweredLayer& layer) {
    const auto [known, is_new] = blocks_.try_emplace({transfers, &layer}, no_block);
    if (!is_new) return known->second;
    const Payload tensor{layer.input_dtype, layer.input_elems};
    const bool has_mask = layer.module->is_decoder;
    const auto has = [&](P2pSet transfer) { return (transfers & transfer) != 0; };
    BlockBuilder block(workload_);
    if (has(recv_forward)) transfer(block, "activations", false, -1, tensor);
    if (has(send_backward)) transfer(block, "activation gradients", true, -1, tensor);
    if (has(recv_forward) && has_mask) transfer(block, "sequence mask", false, -1, mask_);
    if (has(send_forward)) transfer(block, "activations", true, 1, tensor);
    if (has(send_forward) && has_mask) transfer(block, "sequence mask", true, 1, mask_);
    if (has(recv_backward)) transfer(block, "activation gradients", false, 1, tensor);
    return known->second = block.finish();
  }

  Workload& workload_;
  const std::vector<Stage>& stages_;
  GroupId pp_;
  Payload mask_;
  std::map<std::pair<P2pSet, const LoweredLayer*>, BlockId> blocks_;
};

}  // namespace

std::unique_ptr<P2p> header_p2p(Workload& workload, const Stages& stages, GroupId pp, Count mask_elems) {
  return std::make_unique<HeaderP2p>(workload, stages, pp, mask_elems);
}

}  // namespace tutti
