#include "parallel/experts/overlap.hpp"

#include <algorithm>
#include <map>

#include "workload/builder.hpp"

// The order is that of DeepSeek's DualPipe and of Megatron Core's combined 1F1B.

namespace tutti {
namespace {

constexpr Slot forward_traffic_slot = first_free_slot - 2;
constexpr Slot backward_traffic_slot = first_free_slot - 1;

/// At each turn the host changes streams, records and awaits events, detaches tensors and enters autograd anew.
constexpr HostOperations turn_operations{30};

/// A pass from the end of one dispatch or combine to the start of the next.
struct Turn {
  std::vector<Op> work;
  BlockId traffic = no_block;  ///< None in the last turn.
  std::vector<Op> put_off;
};

/// Cuts a pass into turns, and enters only the blocks that it must.
class TurnCutter {
 public:
  explicit TurnCutter(const Workload& workload) : workload_(workload) {}

  std::vector<Turn> cut(BlockId pass) {
    turns_.assign(1, {});
    if (pass != no_block) add({Repeat{pass}});
    return std::move(turns_);
  }

 private:
  bool must_enter(BlockId id) {
    if (const auto known = entered_.find(id); known != entered_.end()) return known->second;
    const Block& block = workload_.blocks[id];
    const auto leads_there = [&](const Op& op) {
      const auto* repeat = std::get_if<Repeat>(&op.action);
      return repeat != nullptr && must_enter(repeat->block);
    };
    return entered_[id] = block.name == expert_traffic_block || block.name == weight_gradient_block ||
                          std::ranges::any_of(block.ops, leads_there);
  }

  void add(const Op& op) {
    const auto* repeat = std::get_if<Repeat>(&op.action);
    if (repeat == nullptr || !must_enter(repeat->block)) return turns_.back().work.push_back(op);
    const Block& block = workload_.blocks[repeat->block];
    if (block.name == weight_gradient_block) return turns_.back().put_off.push_back(op);
    for (Count run = 0; run < repeat->times; ++run) {
      if (block.name == expert_traffic_block) {
        turns_.back().traffic = repeat->block;
        turns_.emplace_back();
      } else {
        for (const Op& inner : block.ops) add(inner);
      }
    }
  }

  const Workload& workload_;
  std::map<BlockId, bool> entered_;
  std::vector<Turn> turns_;
};

/// Whether `test` holds for one of the operations, or of those in the blocks that they run.
bool any_within(const Workload& workload, const std::vector<Op>& ops, bool (*test)(const Op&)) {
  return std::ranges::any_of(ops, [&](const Op& op) {
    const auto* repeat = std::get_if<Repeat>(&op.action);
    return repeat != nullptr ? any_within(workload, workload.blocks[repeat->block].ops, test) : test(op);
  });
}

bool is_matmul(const Op& op) {
  const auto* kernel = std::get_if<Kernel>(&op.action);
  return kernel != nullptr && std::holds_alternative<Matmul>(*kernel);
}

bool is_posted(const Op& op) {
  const auto* comm = std::get_if<Comm>(&op.action);
  return comm != nullptr && comm->slot != no_slot;
}

/// Whether the block only posts calls, once it has waited for earlier ones.
bool only_posts(const Block& block) {
  const auto waits = [](const Op& op) { return std::holds_alternative<Wait>(op.action); };
  return std::all_of(std::ranges::find_if_not(block.ops, waits), block.ops.end(), is_posted);
}

class PairWriter {
 public:
  explicit PairWriter(Workload& workload) : workload_(workload), block_(workload) {}

  BlockId write(PassAndSend forward, PassAndSend backward) {
    TurnCutter cutter(workload_);
    const std::vector<Turn> forwards = cutter.cut(forward.pass);
    const std::vector<Turn> backwards = cutter.cut(backward.pass);
    // Where only a residual follows the last combine, the send is queued behind that combine.
    const bool sends_early = forward.send != no_block && forwards.size() > 1 &&
                             only_posts(workload_.blocks[forward.send]) &&
                             !any_within(workload_, forwards.back().work, is_matmul);
    const std::size_t turns = std::max(forwards.size(), backwards.size());
    for (std::size_t turn = 0; turn < turns; ++turn) {
      const bool backward_posts = turn + 1 < backwards.size();
      if (turn < backwards.size()) work(backwards, turn, backward_traffic_slot);
      if (backward_posts) post(backwards[turn].traffic, backward_traffic_slot);
      if (backward_posts) append(backwards[turn].put_off);
      if (turn < forwards.size()) work(forwards, turn, forward_traffic_slot);
      if (turn + 1 >= forwards.size()) continue;
      const bool sends_next = sends_early && turn + 2 == forwards.size();
      if (sends_next) close_block(backward_posts);
      post(forwards[turn].traffic, forward_traffic_slot);
      if (sends_next) send_after_traffic(forward.send);
    }
    if (!sends_early) close_block(false);
    if (!sends_early) block_.run(forward.send);
    block_.run(backward.send);
    append(backwards.back().put_off);
    return block_.finish("forward and backward");
  }

 private:
  /// The work between two calls becomes a block of its own, which the simulator need not walk. After `close_block`
  /// each pair of passes walks what follows, so there the calls go into that block too.
  void append(const std::vector<Op>& ops) {
    BlockBuilder work(workload_);
    for (const Op& op : ops) {
      const bool stands_alone = !is_closed_ && std::holds_alternative<Comm>(op.action);
      if (stands_alone) block_.run(work.finish());
      (stands_alone ? block_ : work).append(op);
    }
    block_.run(work.finish());
  }

  /// Makes all so far a block that leaves no call in flight, which the simulator times only once. To wait here for the
  /// backward's traffic costs nothing: the forward's would queue behind it, and the next work needs it.
  void close_block(bool backward_has_posted) {
    if (backward_has_posted) block_.wait(backward_traffic_slot);
    block_.run(block_.finish());
    is_closed_ = true;
  }

  void work(const std::vector<Turn>& turns, std::size_t turn, Slot slot) {
    if (turn > 0) block_.wait(slot);
    append(turns[turn].work);
  }

  void post(BlockId traffic, Slot slot) {
    if (!workload_.blocks[traffic].ops.front().in_graph) block_.compute("switch passes", turn_operations);
    for (Op op : workload_.blocks[traffic].ops) {
      std::get<Comm>(op.action).slot = slot;
      block_.append(op);
    }
  }

  void send_after_traffic(BlockId send) {
    for (Op op : workload_.blocks[send].ops) {
      auto* comm = std::get_if<Comm>(&op.action);
      if (comm != nullptr && comm->op == Collective::send) comm->after = forward_traffic_slot;
      block_.append(op);
    }
  }

  Workload& workload_;
  BlockBuilder block_;
  bool is_closed_ = false;
};

}  // namespace

BlockId overlap_passes(Workload& workload, PassAndSend forward, PassAndSend backward) {
  return PairWriter(workload).write(forward, backward);
}

BlockId without_expert_traffic(Workload& workload, BlockId pass) {
  BlockBuilder block(workload);
  for (const Turn& turn : TurnCutter(workload).cut(pass)) {
    for (const std::vector<Op>* ops : {&turn.work, &turn.put_off}) {
      for (const Op& op : *ops) {
        const auto* wait = std::get_if<Wait>(&op.action);
        if (wait == nullptr || !wait->host) block.append(op);
      }
    }
  }
  return block.finish();
}

}  // namespace tutti
