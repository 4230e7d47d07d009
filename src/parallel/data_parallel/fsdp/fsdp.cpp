#include <algorithm>
#include <ranges>

#include "parallel/data_parallel/fsdp/shards.hpp"

namespace tutti {
namespace {

using Layers = FsdpUnits::Layers;
using Member = FsdpUnits::Member;

class Fsdp final : public FsdpShards {
 public:
  Fsdp(Workload& workload, const Job& job, const Stage& stage, const FsdpMesh& mesh, const FsdpOptions& options)
      : FsdpShards(workload, job, stage, mesh, options) {}

  BlockId forward(std::size_t /*chunk*/, Position /*position*/) override {
    if (!forward_) forward_ = write_forward();
    return *forward_;
  }

  BlockId backward(std::size_t /*chunk*/, Position position) override {
    const bool syncs = position.last || (options_.sync_every_microbatch && options_.all_reduce_every_microbatch);
    std::optional<BlockId>& known = backward_[syncs ? 1 : 0];
    if (!known) {
      known = write_backward(syncs ? FsdpSync{}
                                   : FsdpSync{options_.sync_every_microbatch, options_.all_reduce_every_microbatch});
    }
    return *known;
  }

  // Where only one micro-batch reduces, the sharded gradients appear unit by unit instead.
  void add_to(StageScript& script) override {
    if (job_.microbatches() == 1) return;
    BlockBuilder block(workload_);
    if (options_.sync_every_microbatch) {
      block.allocate(MemoryKind::gradients, device_gradient_bytes());
    } else {
      for (const FsdpUnit* unit : units_.all()) block.allocate(MemoryKind::gradients, unreduced_bytes(*unit));
    }
    script.opening.push_back(block.finish());
  }

 private:
  /// Of the gradients that micro-batches add to until the last reduces them.
  Count unreduced_bytes(const FsdpUnit& unit) const {
    return job_.microbatches() > 1 ? unit.whole_elems() * bytes_of(options_.reduce_dtype) : 0;
  }

  /// Of the head's sharded gradient, which the chunked loss leaves before the backward pass.
  Count early_gradient_bytes() const {
    return units_.head && job_.microbatches() == 1 ? device_gradient_bytes(units_.head->own) : 0;
  }

  /// The unit with the gradients that the backward pass finds.
  const FsdpUnit* in_backward(const FsdpUnit* unit) const {
    return units_.head && unit == units_.head->unit ? &units_.head->others : unit;
  }

  BlockId write_forward() const {
    const auto run = [](BlockBuilder& block, Layers layers) {
      for (const LoweredLayer* layer : layers) block.run(layer->forward);
    };
    const FsdpUnit* root = units_.root;
    BlockBuilder block(workload_);
    if (const FsdpUnit* first = root != nullptr ? root : units_.at(0)) hooks_.start_gather(block, *first, false);
    if (root != nullptr) hooks_.before_forward(block, *root, units_.at(0));
    run(block, units_.leading);
    units_.run_members(workload_, block, false,
                       [&](BlockBuilder& own, const Member& member, const FsdpUnit* /*before*/, const FsdpUnit* after) {
                         hooks_.before_forward(own, *member.unit, after);
                         run(own, member.layers);
                         hooks_.after_forward(own, *member.unit);
                       });
    run(block, units_.trailing);
    if (root != nullptr) hooks_.after_forward(block, *root);
    if (units_.head) hooks_.run_chunked_loss(block, *units_.head, units_.head->own);
    block.allocate(MemoryKind::gradients, early_gradient_bytes());
    return block.finish("forward");
  }

  BlockId write_backward(FsdpSync sync) const {
    const auto run = [](BlockBuilder& block, Layers layers) {
      for (const LoweredLayer* layer : layers | std::views::reverse) block.run(layer->backward);
    };
    const auto finish = [&](BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* previous) {
      hooks_.after_backward(block, *in_backward(&unit), in_backward(previous), sync);
      if (!sync.reduce_scatter || (job_.microbatches() > 1 && options_.sync_every_microbatch)) return;
      block.free(MemoryKind::gradients,
                 unreduced_bytes(unit) + (in_backward(&unit) != &unit ? early_gradient_bytes() : 0));
      block.allocate(MemoryKind::gradients, device_gradient_bytes(unit));
    };
    // No hook marks the end of a unit whose input needs no gradient, so the root's callback finishes it after its own.
    const std::vector<Member>& members = units_.members;
    const Count first = std::ranges::find_if(members, &FsdpUnit::has_backward, &Member::unit) - members.begin();
    const FsdpUnit* late =
        units_.at(first) != nullptr && !units_.at(first)->input_needs_gradient ? units_.at(first) : nullptr;
    const FsdpUnit* last_member = units_.at(std::ssize(members) - 1);
    const FsdpUnit* root = units_.root;
    BlockBuilder block(workload_);
    if (units_.head) block.run(units_.head->layer->backward);
    const FsdpUnit* last = root != nullptr ? root : last_member;
    if (last != nullptr && last->reshards) hooks_.start_gather(block, *last, true);
    if (root != nullptr) hooks_.before_backward(block, *root, last_member);
    run(block, units_.trailing);
    units_.run_members(workload_, block, true,
                       [&](BlockBuilder& own, const Member& member, const FsdpUnit* before, const FsdpUnit* after) {
                         if (!member.unit->has_backward) return hooks_.skip_backward(own, *member.unit, after);
                         hooks_.before_backward(own, *member.unit, before);
                         run(own, member.layers);
                         if (member.unit != late) finish(own, *member.unit, after);
                       });
    run(block, units_.leading);
    const FsdpUnit* reducing = units_.at(late != nullptr ? first + 1 : first);
    for (const FsdpUnit* unit : {root, late}) {
      if (unit != nullptr) finish(block, *unit, std::exchange(reducing, unit));
    }
    if (reducing != nullptr) hooks_.end_backward(block, *in_backward(reducing), sync);
    return block.finish("backward");
  }

  const FsdpUnits& units_ = chunks_.front();
  std::optional<BlockId> forward_;
  std::array<std::optional<BlockId>, 2> backward_;
};

}  // namespace

std::unique_ptr<DataParallel> make_fsdp(Workload& workload, const Job& job, const Stage& stage, const FsdpMesh& mesh,
                                        const FsdpOptions& options) {
  stage.only_chunk("FSDP");
  return std::make_unique<Fsdp>(workload, job, stage, mesh, options);
}

}  // namespace tutti
