#include <algorithm>

#include "parallel/pipeline/p2p.hpp"
#include "parallel/slots.hpp"

namespace tutti {
namespace {

constexpr P2pSet forward_transfers = send_forward | recv_forward;

constexpr bool is_send(P2pSet transfer) { return transfer == send_forward || transfer == send_backward; }

constexpr Slot slot_of(P2pSet transfer) {
  if (transfer == send_forward) return send_forward_slot;
  if (transfer == recv_forward) return recv_forward_slot;
  return transfer == send_backward ? send_backward_slot : recv_backward_slot;
}

class TensorP2p final : public P2p {
 public:
  TensorP2p(Workload& workload, const Stages& stages, GroupId pp, GroupId world, const TensorP2pOptions& options)
      : workload_(workload), pp_(pp), world_(world), options_(options), stages_(stages.pipeline().shape.stages) {
    const PassedTensor tensor = stages.passed_tensor();
    dtype_ = tensor.dtype;
    elems_ = tensor.elems;
  }

  void add_to(StageScript& script) override {
    if (stages_ == 1) return;
    const bool interleaved = script.shape.chunks > 1;
    // A gradient on its way in and one on its way out; overlapped traffic adds activations both ways.
    script.buffer_bytes = (interleaved && options_.overlaps ? 4 : 2) * elems_ * bytes_of(dtype_);
    if (!interleaved) {
      exchange_on_demand(script, [&](P2pSet transfers) { return block_of(Call::batch, transfers); });
    } else if (options_.overlaps) {
      add_overlapped(script, transfers_around_ring(script));
    } else {
      add_batched(script, transfers_around_ring(script));
    }
  }

 private:
  enum class Call : std::uint8_t {
    batch,           ///< After which the host waits for the device.
    batch_and_sync,  ///< The same, with reductions in flight, which that wait covers too.
    singly,          ///< All are waited for at once.
    warm_up,         ///< Activations singly, and then a gradient is posted.
    wait,
    count,
  };

  // An interleaved action ends by sending its result and receiving the input of the next in its direction. The stage
  // that leads a direction hears from the one that ends it, which runs pp - 1 turns behind, and hears nothing once a
  // micro-batch has passed the last chunk.
  static std::vector<P2pSet> transfers_around_ring(const StageScript& script) {
    const std::vector<Action>& actions = script.list.actions;
    const PipelineShape& shape = script.shape;
    std::vector<P2pSet> transfers(actions.size());
    for (const bool forward : {true, false}) {
      const std::vector<std::size_t> places =
          script.places_of(forward ? Action::Kind::forward : Action::Kind::backward);
      const bool leads = script.stage.index == (forward ? 0 : shape.stages - 1);
      for (Count turn = 0; turn < std::ssize(places); ++turn) {
        const Chunk& chunk = *script.stage.chunks[actions[places[turn]].chunk];
        const Count sender = turn - (shape.stages - 1);
        const bool is_sent = sender >= 0 && actions[places[sender]].chunk != (forward ? shape.chunks - 1 : 0);
        P2pSet& own = transfers[places[turn]];
        if (!(forward ? chunk.has_output : chunk.has_input)) own |= forward ? send_forward : send_backward;
        if (turn + 1 < std::ssize(places) && (!leads || is_sent)) own |= forward ? recv_forward : recv_backward;
      }
    }
    // The last forward of the warm-up receives the first gradient.
    const auto steady = std::ranges::find_if(actions, &Action::paired);
    if (steady != actions.end() && !script.stage.has_output()) transfers[steady - actions.begin() - 1] |= recv_backward;
    return transfers;
  }

  static bool starts_cool_down(const std::vector<Action>& actions, std::size_t place) {
    if (actions[place].is_forward() || actions[place - 1].paired) return false;

    return actions[place - 1].is_forward() || actions[place - 2].paired;
  }

  void add_batched(StageScript& script, const std::vector<P2pSet>& transfers) {
    const std::vector<Action>& actions = script.list.actions;
    if (!script.stage.has_input()) script.lines.front().receive = block_of(Call::batch, recv_forward);
    for (std::size_t place = 0; place < actions.size(); ++place) {
      if (actions[place].paired) continue;
      StageScript::Line& line = script.lines[place];
      const P2pSet all = transfers[place] | (place > 0 && actions[place - 1].paired ? transfers[place - 1] : 0);
      if (starts_cool_down(actions, place) && actions[place - 1].is_forward()) {
        line.receive = block_of(Call::batch, recv_backward);
      }
      line.send = block_of(line.reduce == no_block ? Call::batch : Call::batch_and_sync, all);
    }
  }

  // Only the steady state runs its traffic beside compute.
  void add_overlapped(StageScript& script, const std::vector<P2pSet>& transfers) {
    const std::vector<Action>& actions = script.list.actions;
    odd_ = script.stage.index % 2 == 1;
    if (!script.stage.has_input()) script.lines.front().receive = block_of(Call::singly, recv_forward);
    for (std::size_t place = 0; place < actions.size(); ++place) {
      const Action& action = actions[place];
      const Chunk& chunk = *script.stage.chunks[action.chunk];
      StageScript::Line& line = script.lines[place];
      if (action.is_forward()) {
        if (action.paired && !chunk.has_input) line.receive = block_of(Call::wait, recv_forward);
        line.send = action.paired ? steady_post(transfers[place], true) : block_of(Call::warm_up, transfers[place]);
        continue;
      }
      if (!chunk.has_output) line.receive = block_of(Call::wait, recv_backward);
      if (starts_cool_down(actions, place)) {
        BlockBuilder block(workload_);
        if (actions[place - 1].is_forward()) block.run(block_of(Call::singly, recv_backward));
        block.wait(send_backward_slot);
        block.run(line.receive);
        line.receive = block.finish();
      }
      const bool steady = actions[place - 1].paired;
      line.send = steady ? steady_post(transfers[place], false) : block_of(Call::singly, transfers[place]);
    }
    script.closing.insert(script.closing.begin(), block_of(Call::wait, send_forward));
  }

  /// A send waits for the one before it in its direction, unless that was waited for at once.
  BlockId steady_post(P2pSet transfers, bool forward) {
    std::optional<BlockId>& known = steady_posts_[odd_ ? 1 : 0][forward ? 1 : 0][transfers];
    if (known) return *known;
    const Slot slot = forward ? send_forward_slot : send_backward_slot;
    const bool waits_at_once = forward && options_.waits_for_send;
    BlockBuilder block(workload_);
    if (!waits_at_once) block.wait(slot);
    write_singly(block, transfers, no_slot);
    if (waits_at_once) block.wait(slot);
    return known.emplace(block.finish());
  }

  BlockId block_of(Call call, P2pSet transfers) {
    if (transfers == 0) return no_block;
    std::optional<BlockId>& known = blocks_[odd_ ? 1 : 0][static_cast<std::size_t>(call)][transfers];
    if (known) return *known;
    BlockBuilder block(workload_);
    if (call == Call::batch || call == Call::batch_and_sync) {
      write_batch(block, transfers);
      if (call == Call::batch_and_sync) block.wait(gradient_slot);
    } else if (call == Call::wait) {
      block.wait(slot_of(transfers));
    } else {
      const P2pSet awaited = call == Call::warm_up ? transfers & forward_transfers : transfers;
      write_singly(block, awaited, exchange_slot);
      if (awaited != 0) block.wait(exchange_slot);
      write_singly(block, transfers & ~awaited, no_slot);
    }
    return known.emplace(block.finish());
  }

  void write_batch(BlockBuilder& block, P2pSet transfers) const {
    block.begin_batch();
    for (const P2pSet transfer : {send_backward, recv_forward, send_forward, recv_backward}) {
      if ((transfers & transfer) != 0) write(block, transfer, false, no_slot);
    }
    block.end_batch();
    block.synchronize();
  }

  // Even stages send first and odd ones receive first. With two stages both directions would share one stream, so what
  // the second sends to the first goes over the world's communicator.
  void write_singly(BlockBuilder& block, P2pSet transfers, Slot shared_slot) const {
    constexpr std::array even_order{send_forward, recv_forward, send_backward, recv_backward};
    constexpr std::array odd_order{recv_forward, send_forward, recv_backward, send_backward};
    for (const P2pSet transfer : odd_ ? odd_order : even_order) {
      if ((transfers & transfer) == 0) continue;
      write(block, transfer, stages_ == 2 && is_send(transfer) == odd_,
            shared_slot != no_slot ? shared_slot : slot_of(transfer));
    }
  }

  void write(BlockBuilder& block, P2pSet transfer, bool on_world, Slot slot) const {
    const std::string_view label = (transfer & forward_transfers) != 0 ? "activations" : "activation gradients";
    const Count stride = workload_.groups[pp_].axes.front().stride;
    const Count towards_next = transfer == send_forward || transfer == recv_backward ? 1 : -1;
    const Count offset = on_world ? (is_send(transfer) ? -stride : stride) : towards_next;
    if (is_send(transfer)) {
      block.send(label, on_world ? world_ : pp_, offset, dtype_, elems_, slot);
    } else {
      block.recv(label, on_world ? world_ : pp_, offset, dtype_, elems_, slot);
    }
  }

  using BySet = std::array<std::optional<BlockId>, 16>;

  Workload& workload_;
  GroupId pp_;
  GroupId world_;
  TensorP2pOptions options_;
  Count stages_;
  DType dtype_ = DType::bf16;
  Count elems_ = 0;
  bool odd_ = false;  ///< Of the stage being written, where that matters.
  std::array<std::array<BySet, static_cast<std::size_t>(Call::count)>, 2> blocks_;
  std::array<std::array<BySet, 2>, 2> steady_posts_;
};

}  // namespace

std::unique_ptr<P2p> tensor_p2p(Workload& workload, const Stages& stages, GroupId pp, GroupId world,
                                const TensorP2pOptions& options) {
  return std::make_unique<TensorP2p>(workload, stages, pp, world, options);
}

}  // namespace tutti
