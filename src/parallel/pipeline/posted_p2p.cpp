#include <algorithm>
#include <bit>

#include "parallel/pipeline/action_steps.hpp"
#include "parallel/pipeline/p2p.hpp"
#include "parallel/slots.hpp"

namespace tutti {
namespace {

/// One tensor's way between two stages.
struct Transfer {
  Count offset = 0;  ///< To the peer.
  bool forward = true;
  Slot slot = no_slot;

  auto operator<=>(const Transfer&) const = default;
};

/// What surrounds one action.
struct Exchange {
  std::vector<Transfer> receives;  ///< Posted before it.
  Slot input = no_slot;            ///< Waited for before it.
  std::vector<Transfer> sends;
};

/// The stages take turns. Each places its next action if the input of that has been sent, and a send is placed together
/// with the peer's receive. So all calls have one order, and cannot deadlock.
class Placer {
 public:
  explicit Placer(const Pipeline& pipeline)
      : shape_(pipeline.shape),
        stages_(shape_.stages),
        inputs_(2 * shape_.stages * shape_.chunks * shape_.microbatches, unsent) {
    for (Count chunk = 0; chunk < shape_.stages * shape_.chunks; ++chunk)
      stages_[stage_of_.emplace_back(pipeline.schedule->stage_of(shape_, chunk))].chunks.push_back(chunk);
    for (Count stage = 0; stage < shape_.stages; ++stage) {
      stages_[stage].actions = with_sharding_steps(*pipeline.schedule, shape_, stage);
      stages_[stage].exchanges.resize(stages_[stage].actions.size());
    }
    for (bool moved = true; std::exchange(moved, false);) {
      for (Count stage = 0; stage < shape_.stages; ++stage) moved = place_next(stage) || moved;
    }
  }

  const std::vector<Exchange>& exchanges(Count stage) const { return stages_[stage].exchanges; }
  Count most_receives(Count stage) const { return stages_[stage].most_waiting; }

 private:
  static constexpr Slot unsent = no_slot - 1;

  struct OnStage {
    std::vector<Count> chunks;
    std::vector<Action> actions;
    std::vector<Exchange> exchanges;
    std::size_t next = 0;
    std::uint64_t busy_slots = 0;
    Count waiting = 0;
    Count most_waiting = 0;
  };

  /// Of the chunk's input, or of its output's gradient: `unsent`, its slot, or no_slot if it came from the same stage.
  Slot& input_of(Count chunk, const Action& action) {
    return inputs_[2 * (chunk * shape_.microbatches + action.microbatch) + (action.is_forward() ? 0 : 1)];
  }
  bool has_chunk(Count chunk) const { return chunk >= 0 && chunk < std::ssize(stage_of_); }
  static bool exchanges_tensors(const Action& action) { return action.is_forward() || action.finds_input_gradient(); }
  static Count direction_of(const Action& action) { return action.is_forward() ? 1 : -1; }

  Slot awaited(const OnStage& own, const Action& action) {
    const Count chunk = own.chunks[action.chunk];
    return exchanges_tensors(action) && has_chunk(chunk - direction_of(action)) ? input_of(chunk, action) : no_slot;
  }

  bool place_next(Count stage) {
    OnStage& own = stages_[stage];
    if (own.next == own.actions.size()) return false;
    const std::size_t last = own.next + (own.actions[own.next].paired ? 1 : 0);
    if (awaited(own, own.actions[own.next]) == unsent || awaited(own, own.actions[last]) == unsent) return false;
    for (; own.next <= last; ++own.next) {
      const Action& action = own.actions[own.next];
      const Slot input = own.exchanges[own.next].input = awaited(own, action);
      if (input != no_slot) {
        own.busy_slots &= ~(std::uint64_t{1} << (input - first_receive_slot));
        --own.waiting;
      }
      if (exchanges_tensors(action)) send(stage, action, own.exchanges[last]);
    }
    return true;
  }

  // Receives share the last slot if there are too many, which makes a stage wait for more than it needs.
  void send(Count stage, const Action& action, Exchange& exchange) {
    const Count chunk = stages_[stage].chunks[action.chunk] + direction_of(action);
    if (!has_chunk(chunk)) return;
    const Count offset = stage_of_[chunk] - stage;
    Slot& slot = input_of(chunk, action) = no_slot;
    if (offset == 0) return;
    OnStage& peer = stages_[stage + offset];
    const int free = std::min(std::countr_one(peer.busy_slots), slot_count - first_receive_slot - 1);
    peer.busy_slots |= std::uint64_t{1} << free;
    peer.most_waiting = std::max(peer.most_waiting, ++peer.waiting);
    slot = static_cast<Slot>(first_receive_slot + free);
    peer.exchanges[peer.next].receives.push_back({-offset, action.is_forward(), slot});
    exchange.sends.push_back({offset, action.is_forward(), send_forward_slot});
  }

  const PipelineShape& shape_;
  std::vector<Count> stage_of_;
  std::vector<OnStage> stages_;
  std::vector<Slot> inputs_;
};

class PostedP2p final : public P2p {
 public:
  PostedP2p(Workload& workload, const Stages& stages, GroupId pp, bool keeps_tensors)
      : workload_(workload),
        pp_(pp),
        keeps_tensors_(keeps_tensors),
        tensor_(stages.passed_tensor()),
        placer_(stages.pipeline()) {}

  bool needs_every_action() const override { return true; }

  void add_to(StageScript& script) override {
    const std::vector<Exchange>& exchanges = placer_.exchanges(script.stage.index);
    Count receives = 0;
    for (std::size_t place = 0; place < exchanges.size(); ++place) {
      const Exchange& exchange = exchanges[place];
      receives += std::ssize(exchange.receives);
      script.lines[place].receive = block_of(exchange.receives, exchange.input);
      script.lines[place].send = block_of(exchange.sends, no_slot);
    }
    // A stage sends as many tensors as it receives.
    const Count tensors = keeps_tensors_ ? 2 * receives : placer_.most_receives(script.stage.index) + 2;
    script.buffer_bytes = tensors * tensor_.bytes();
    BlockBuilder block(workload_);
    block.wait(send_forward_slot);
    script.closing.insert(script.closing.begin(), block.finish());
  }

 private:
  BlockId block_of(const std::vector<Transfer>& transfers, Slot awaited) {
    if (transfers.empty() && awaited == no_slot) return no_block;
    const auto [known, is_new] = blocks_[awaited].try_emplace(transfers);
    if (!is_new) return known->second;
    BlockBuilder block(workload_);
    for (const auto& [offset, forward, slot] : transfers) {
      const std::string_view label = forward ? "activations" : "activation gradients";
      if (slot == send_forward_slot) {
        block.send(label, pp_, offset, tensor_.dtype, tensor_.elems, slot);
      } else {
        block.recv(label, pp_, offset, tensor_.dtype, tensor_.elems, slot);
      }
    }
    block.wait(awaited);
    return known->second = block.finish();
  }

  Workload& workload_;
  GroupId pp_;
  bool keeps_tensors_;
  PassedTensor tensor_;
  Placer placer_;
  std::map<Slot, std::map<std::vector<Transfer>, BlockId>> blocks_;
};

/// A lone send runs beside compute, and waits for the one before it. A lone receive, or a batch, holds the stage.
class OnDemandP2p final : public P2p {
 public:
  OnDemandP2p(Workload& workload, const Stages& stages, GroupId pp)
      : workload_(workload), pp_(pp), tensor_(stages.passed_tensor()) {}

  void add_to(StageScript& script) override {
    if (script.shape.stages == 1) return;
    exchange_on_demand(script, [&](P2pSet transfers) { return block_of(transfers); });
    const Count neighbours = (script.stage.has_input() ? 0 : 1) + (script.stage.has_output() ? 0 : 1);
    script.buffer_bytes = neighbours * script.shape.microbatches * tensor_.bytes();
    BlockBuilder block(workload_);
    block.wait(send_forward_slot);
    script.closing.insert(script.closing.begin(), block.finish());
  }

 private:
  BlockId block_of(P2pSet transfers) {
    const auto [known, is_new] = blocks_.try_emplace(transfers);
    if (!is_new) return known->second;
    const Slot slot = transfers == send_forward || transfers == send_backward ? send_forward_slot : no_slot;
    const auto [dtype, elems] = tensor_;
    BlockBuilder block(workload_);
    block.wait(slot);
    block.begin_batch();
    if ((transfers & send_forward) != 0) block.send("activations", pp_, 1, dtype, elems, slot);
    if ((transfers & send_backward) != 0) block.send("activation gradients", pp_, -1, dtype, elems, slot);
    if ((transfers & recv_forward) != 0) block.recv("activations", pp_, -1, dtype, elems);
    if ((transfers & recv_backward) != 0) block.recv("activation gradients", pp_, 1, dtype, elems);
    block.end_batch();
    return known->second = block.finish();
  }

  Workload& workload_;
  GroupId pp_;
  PassedTensor tensor_;
  std::map<P2pSet, BlockId> blocks_;
};

}  // namespace

std::unique_ptr<P2p> posted_p2p(Workload& workload, const Stages& stages, GroupId pp, bool keeps_tensors) {
  return std::make_unique<PostedP2p>(workload, stages, pp, keeps_tensors);
}

std::unique_ptr<P2p> on_demand_p2p(Workload& workload, const Stages& stages, GroupId pp) {
  return std::make_unique<OnDemandP2p>(workload, stages, pp);
}

}  // namespace tutti
