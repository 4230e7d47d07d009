#include "parallel/data_parallel/fsdp/fsdp.hpp"

#include <algorithm>
#include <ranges>

#include "parallel/data_parallel/fsdp/hooks.hpp"
#include "parallel/parameter_groups.hpp"

namespace tutti {
namespace {

using Layers = std::span<const LoweredLayer* const>;

class Fsdp final : public DataParallel {
 public:
  Fsdp(Workload& workload, const Job& job, const Chunk& chunk, const FsdpMesh& mesh, const FsdpOptions& options)
      : workload_(workload), job_(job), mesh_(mesh), options_(options), hooks_(job, options_, mesh) {
    make_units(chunk);
    for (const LocalParameter* local : chunk.parameters())
      groups_.add(*local, padded_shard(*local, job.layout.tp, options));
  }

  void allocate(BlockBuilder& block) override {
    block.allocate(MemoryKind::weights, stored_bytes_, offloads());
    groups_.allocate_state(block);
    if (offloads()) block.allocate(MemoryKind::gradients, groups_.gradient_bytes(), true);
  }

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
    block.allocate(MemoryKind::gradients,
                   options_.sync_every_microbatch ? device_gradient_bytes() : unreduced_bytes(trained_elems_));
    script.opening.push_back(block.finish());
  }

  void inspect_gradients(BlockBuilder& block) override {
    if (!options_.optimizer.always_clips) return;
    groups_.write_norm(block);
    block.all_reduce("gradient norm", mesh_.shard, groups_.widest_dtype(), groups_.tensors());
    block.all_reduce("gradient norm", mesh_.tp, groups_.widest_dtype(), groups_.tensors());
  }

  void update(BlockBuilder& block) override {
    groups_.write_matrix_exchange(block, mesh_.shard, options_.shards);
    groups_.write_update(block);
    block.free(MemoryKind::gradients, device_gradient_bytes());
  }

 private:
  /// A unit that is not the root, with the layers that run inside it.
  struct Member {
    const FsdpUnit* unit = nullptr;
    Layers layers;
  };

  bool offloads() const { return options_.optimizer.on_host; }
  Count device_gradient_bytes() const { return offloads() ? 0 : groups_.gradient_bytes(); }

  /// Of the gradients that micro-batches add to until the last reduces them.
  Count unreduced_bytes(Count shard_elems) const {
    return job_.microbatches() > 1 ? shard_elems * options_.shards * bytes_of(options_.reduce_dtype) : 0;
  }

  const FsdpUnit* count(const FsdpUnit& unit) {
    stored_bytes_ += unit.stored_bytes;
    trained_elems_ += unit.trained_elems;
    return &unit;
  }

  /// Null if the layers have no parameters.
  const FsdpUnit* add_unit(Layers layers, bool reshards) {
    FsdpUnit unit = make_fsdp_unit(layers, reshards, job_.layout.tp, options_);
    return unit.tensors == 0 ? nullptr : &units_.emplace_back(std::move(unit));
  }

  void make_units(const Chunk& chunk) {
    const Layers all = chunk.layers;
    const auto is_decoder = [](const LoweredLayer* layer) {
      return layer->module != nullptr && layer->module->is_decoder;
    };
    const auto begin = std::ranges::find_if(all, is_decoder);
    const auto end = std::find_if_not(begin, all.end(), is_decoder);
    leading_ = {all.begin(), begin};
    trailing_ = {end, all.end()};
    const bool tied = std::ranges::any_of(all, [](const LoweredLayer* layer) { return layer->borrowed_elems > 0; });
    const bool has_root = tied || !options_.shards_ends_apart;
    const auto add_end = [&](Layers& layers, bool reshards) {
      const FsdpUnit* unit = has_root ? nullptr : add_unit(layers, reshards);
      if (unit != nullptr) members_.push_back({count(*unit), std::exchange(layers, {})});
    };
    add_end(leading_, options_.reshard_layers);
    std::map<const LoweredLayer*, const FsdpUnit*> known;
    for (auto layer = begin; layer != end; ++layer) {
      const FsdpUnit*& unit = known[*layer];
      if (unit == nullptr) unit = add_unit({layer, 1}, options_.reshard_layers);
      members_.push_back({count(*unit), {layer, 1}});
    }
    add_end(trailing_, options_.reshard_last);

    std::vector<const LoweredLayer*> outer(trailing_.begin(), trailing_.end());
    outer.insert(outer.end(), leading_.begin(), leading_.end());
    root_ = add_unit(outer, options_.reshard_last);
    if (root_ != nullptr) count(*root_);
  }

  /// Null beyond either end.
  const FsdpUnit* unit_at(Count index) const {
    return index < 0 || index >= std::ssize(members_) ? nullptr : members_[index].unit;
  }

  /// Members that are alike, and whose neighbours are too, share a block.
  template <typename Write>
  void run_members(BlockBuilder& block, bool backward, const Write& write) const {
    std::map<std::array<const FsdpUnit*, 3>, BlockId> written;
    for (Count step = 0; step < std::ssize(members_); ++step) {
      const Count index = backward ? std::ssize(members_) - 1 - step : step;
      const auto [known, is_new] = written.try_emplace({unit_at(index - 1), unit_at(index), unit_at(index + 1)});
      if (is_new) {
        BlockBuilder own(workload_);
        write(own, members_[index], unit_at(index - 1), unit_at(index + 1));
        known->second = own.finish();
      }
      block.run(known->second);
    }
  }

  BlockId write_forward() const {
    const auto run = [](BlockBuilder& block, Layers layers) {
      for (const LoweredLayer* layer : layers) block.run(layer->forward);
    };
    BlockBuilder block(workload_);
    if (const FsdpUnit* first = root_ != nullptr ? root_ : unit_at(0)) hooks_.start_gather(block, *first, false);
    if (root_ != nullptr) hooks_.before_forward(block, *root_, unit_at(0));
    run(block, leading_);
    run_members(block, false,
                [&](BlockBuilder& own, const Member& member, const FsdpUnit* /*before*/, const FsdpUnit* after) {
                  hooks_.before_forward(own, *member.unit, after);
                  run(own, member.layers);
                  hooks_.after_forward(own, *member.unit);
                });
    run(block, trailing_);
    if (root_ != nullptr) hooks_.after_forward(block, *root_);
    return block.finish("forward");
  }

  BlockId write_backward(FsdpSync sync) const {
    const auto run = [](BlockBuilder& block, Layers layers) {
      for (const LoweredLayer* layer : layers | std::views::reverse) block.run(layer->backward);
    };
    const auto finish = [&](BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* previous) {
      hooks_.after_backward(block, unit, previous, sync);
      if (!sync.reduce_scatter || (job_.microbatches() > 1 && options_.sync_every_microbatch)) return;
      block.free(MemoryKind::gradients, unreduced_bytes(unit.trained_elems));
      if (!offloads()) block.allocate(MemoryKind::gradients, unit.trained_bytes);
    };
    // No hook marks the end of a unit whose input needs no gradient, so the root's callback finishes it after its own.
    const Count first = std::ranges::find_if(members_, &FsdpUnit::has_backward, &Member::unit) - members_.begin();
    const FsdpUnit* late =
        unit_at(first) != nullptr && !unit_at(first)->input_needs_gradient ? unit_at(first) : nullptr;
    const FsdpUnit* last_member = unit_at(std::ssize(members_) - 1);
    BlockBuilder block(workload_);
    const FsdpUnit* last = root_ != nullptr ? root_ : last_member;
    if (last != nullptr && last->reshards) hooks_.start_gather(block, *last, true);
    if (root_ != nullptr) hooks_.before_backward(block, *root_, last_member);
    run(block, trailing_);
    run_members(block, true,
                [&](BlockBuilder& own, const Member& member, const FsdpUnit* before, const FsdpUnit* after) {
                  if (!member.unit->has_backward) return hooks_.skip_backward(own, *member.unit, after);
                  hooks_.before_backward(own, *member.unit, before);
                  run(own, member.layers);
                  if (member.unit != late) finish(own, *member.unit, after);
                });
    run(block, leading_);
    const FsdpUnit* reducing = unit_at(late != nullptr ? first + 1 : first);
    for (const FsdpUnit* unit : {root_, late}) {
      if (unit != nullptr) finish(block, *unit, std::exchange(reducing, unit));
    }
    if (reducing != nullptr) hooks_.end_backward(block, *reducing, sync);
    return block.finish("backward");
  }

  Workload& workload_;
  const Job& job_;
  FsdpMesh mesh_;
  FsdpOptions options_;
  FsdpHooks hooks_;
  ParameterGroups groups_{options_.optimizer};
  Count stored_bytes_ = 0;
  Count trained_elems_ = 0;
  std::deque<FsdpUnit> units_;
  const FsdpUnit* root_ = nullptr;
  Layers leading_;  ///< Outside the members, as are the next.
  Layers trailing_;
  std::vector<Member> members_;
  std::optional<BlockId> forward_;
  std::array<std::optional<BlockId>, 2> backward_;
};

}  // namespace

std::unique_ptr<DataParallel> make_fsdp(Workload& workload, const Job& job, const Stage& stage, const FsdpMesh& mesh,
                                        const FsdpOptions& options) {
  return std::make_unique<Fsdp>(workload, job, stage.only_chunk("FSDP"), mesh, options);
}

StateBytes state_bytes(const FsdpOptions& options, const Job& job) {
  const Count stored = bytes_of(job.storage_dtype);
  const Count sharded =
      stored + options.optimizer.state_bytes() + (job.microbatches() > 1 && options.sync_every_microbatch ? stored : 0);
  const double share = options.optimizer.on_host ? 0 : 1 / static_cast<double>(options.shards);
  // Units that are not resharded are all gathered when the forward pass ends.
  const Count gathered = options.reshard_layers ? 0 : options.fp8_all_gather ? 1 : bytes_of(job.dtype());
  return {.dense = static_cast<double>(sharded) * share + static_cast<double>(gathered),
          .frozen_share = share + static_cast<double>(gathered) / static_cast<double>(stored)};
}

}  // namespace tutti
