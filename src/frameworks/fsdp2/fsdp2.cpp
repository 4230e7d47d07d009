#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "frameworks/common/plain_pytorch.hpp"
#include "frameworks/fsdp2/hooks.hpp"

namespace tutti::fsdp2 {
namespace {

/// Layers in a row that are alike, and whose neighbours are too.
struct LayerRun {
  const Section* section = nullptr;
  const Unit* before = nullptr;  ///< Null for the first layer.
  const Unit* unit = nullptr;
  const Unit* after = nullptr;  ///< Null for the last.
  Count times = 1;

  bool alike(const LayerRun& other) const {
    return section == other.section && before == other.before && unit == other.unit && after == other.after;
  }
};

/// Outside the layers there is either one root unit, which stays gathered while they run, or one unit for the
/// embeddings and one for the final norm and the head. `first_` and `last_` point to the same unit in the first case.
class Generator {
 public:
  Generator(const Job& job, Workload& workload)
      : job_(job),
        workload_(workload),
        settings_(settings_of(job)),
        grid_(make_rank_grid(job.layout)),
        mesh_(make_mesh()),
        hooks_(job, settings_, mesh_),
        transformer_(workload, job, layer_groups(), layer_rules()) {
    make_outer_units();
    make_layer_runs();
  }

  Program program() {
    BlockBuilder init(workload_);
    adam_.take_state(init);
    init.allocate(MemoryKind::buffers, transformer_.workspace_bytes());
    return {.init = init.finish(), .step = step(), .layers = job_.model.layers};
  }

  void warn_of_padding(Warnings& warnings) const {
    if (settings_.torchtitan || job_.model.experts == 0 || job_.model.experts % settings_.shards == 0) return;
    warnings.add(fmt::format(
        "fully_shard pads each stack of {} experts to a multiple of the {} shards, and gathers and reduces the padding "
        "too; --set recipe=torchtitan or a smaller mesh_shape may avoid this",
        job_.model.experts, settings_.shards));
  }

 private:
  // The mesh is (replicas, shards, tp), and context-parallel ranks count among the shards.
  Mesh make_mesh() {
    const Count tp = job_.layout.tp;
    Mesh mesh;
    mesh.shard = workload_.add_role("dp_shard", {Axis{tp, settings_.shards}});
    mesh.backward_shard = settings_.backward_shards == settings_.shards
                              ? mesh.shard
                              : workload_.add_role("dp_reshard", {Axis{tp, settings_.backward_shards}});
    mesh.replica = workload_.add_role("dp_replicate", {Axis{tp * settings_.shards, settings_.replicas}});
    mesh.tp = workload_.add_role("tp", {grid_.tp});
    return mesh;
  }

  LayerGroups layer_groups() {
    return {.tp = mesh_.tp,
            .cp = workload_.add_role("cp", {grid_.cp}),
            .ep = workload_.add_role("ep", {grid_.ep}),
            .etp = mesh_.tp,
            .etp_ep = mesh_.tp};
  }

  LayerRules layer_rules() const {
    LayerRules rules = plain_layer_rules(job_);
    rules.overlap_tp = settings_.async_tp;
    rules.replicated_routing = job_.layout.tp > 1;
    rules.context_exchange = settings_.context_exchange;
    if (job_.layout.tp > 1 && settings_.loss_parallel) rules.loss = LayerRules::Loss::parallel;
    return rules;
  }

  void count_state(const Unit& unit) {
    adam_.elems += unit.shard_elems;
    adam_.tensors += unit.tensors;
    adam_.largest_elems = std::max(adam_.largest_elems, unit.largest_elems);
  }

  void make_outer_units() {
    std::vector<Tensor> inputs = input_tensors(job_.model);
    std::vector<Tensor> outputs = output_tensors(job_.model);
    if (settings_.torchtitan && !job_.model.tied_embeddings) {
      embeddings_ = make_unit(inputs, settings_.reshard_layers, job_, settings_);
      count_state(embeddings_);
      first_ = &embeddings_;
    } else {
      outputs.insert(outputs.end(), inputs.begin(), inputs.end());
    }
    last_ = make_unit(outputs, settings_.reshard_last, job_, settings_);
    count_state(last_);
  }

  bool has_root() const { return first_ == &last_; }

  const Unit* layer_unit(Count layer) {
    if (layer >= job_.model.layers) return nullptr;
    Unit& unit = layer_units_.at(layer_kind(job_.model, layer));
    if (unit.tensors == 0)
      unit = make_unit(layer_tensors(job_.model, layer), settings_.reshard_layers, job_, settings_);
    return &unit;
  }

  void make_layer_runs() {
    LayerRun run{.after = layer_unit(0)};
    for (Count layer = 0; layer < job_.model.layers; ++layer) {
      const Section* section = run.after == run.unit ? run.section : &transformer_.layer(layer, job_.recompute);
      run = {.section = section, .before = run.unit, .unit = run.after, .after = layer_unit(layer + 1)};
      count_state(*run.unit);
      if (!runs_.empty() && runs_.back().alike(run)) {
        ++runs_.back().times;
      } else {
        runs_.push_back(run);
      }
    }
  }

  /// A block for each run, with equal runs sharing theirs.
  template <typename Write>
  std::vector<BlockId> blocks_of_runs(const Write& write) {
    std::vector<BlockId> blocks;
    for (const LayerRun& run : runs_) {
      std::size_t same = 0;
      while (!runs_[same].alike(run)) ++same;
      BlockBuilder block(workload_);
      if (same == blocks.size()) write(block, run);
      blocks.push_back(same == blocks.size() ? block.finish() : blocks[same]);
    }
    return blocks;
  }

  BlockId forward() {
    const std::vector<BlockId> layers = blocks_of_runs([&](BlockBuilder& block, const LayerRun& run) {
      hooks_.before_forward(block, *run.unit, run.after != nullptr || has_root() ? run.after : &last_);
      block.run(run.section->forward);
      hooks_.after_forward(block, *run.unit);
    });
    BlockBuilder block(workload_);
    hooks_.start_gather(block, *first_, false);
    hooks_.before_forward(block, *first_, runs_.front().unit);
    block.run(transformer_.input().forward);
    if (!has_root()) hooks_.after_forward(block, *first_);
    for (std::size_t i = 0; i < runs_.size(); ++i) block.run(layers[i], runs_[i].times);
    if (!has_root()) hooks_.before_forward(block, last_, nullptr);
    block.run(transformer_.output().forward);
    hooks_.after_forward(block, last_);
    return block.finish("forward");
  }

  /// `creates_gradients`: the sharded gradients appear unit by unit, and are not there from the start.
  BlockId backward(Sync sync, bool creates_gradients) {
    const auto finish_unit = [&](BlockBuilder& block, const Unit& unit, const Unit* previous) {
      hooks_.after_backward(block, unit, previous, sync);
      if (creates_gradients) block.allocate(MemoryKind::gradients, unit.shard_elems * bytes_of(job_.storage_dtype));
    };
    const std::vector<BlockId> layers = blocks_of_runs([&](BlockBuilder& block, const LayerRun& run) {
      hooks_.before_backward(block, *run.unit, run.before != nullptr || has_root() ? run.before : first_);
      block.run(run.section->backward);
      finish_unit(block, *run.unit, run.after != nullptr || has_root() ? run.after : &last_);
    });
    BlockBuilder block(workload_);
    if (last_.reshards) hooks_.start_gather(block, last_, true);
    hooks_.before_backward(block, last_, runs_.back().unit);
    block.run(transformer_.output().backward);
    if (!has_root()) finish_unit(block, last_, nullptr);
    for (std::size_t i = runs_.size(); i-- > 0;) block.run(layers[i], runs_[i].times);
    if (!has_root()) hooks_.before_backward(block, *first_, nullptr);
    block.run(transformer_.input().backward);
    finish_unit(block, *first_, runs_.front().unit);
    hooks_.end_backward(block, *first_, sync);
    return block.finish("backward");
  }

  BlockId optimizer() {
    BlockBuilder block(workload_);
    if (adam_.clips) {
      adam_.emit_norm(block);
      block.all_reduce("gradient norm", mesh_.shard, job_.storage_dtype, adam_.tensors);
      block.all_reduce("gradient norm", mesh_.tp, job_.storage_dtype, adam_.tensors);
    }
    adam_.emit_step(block);
    block.free(MemoryKind::gradients, adam_.bytes());
    return block.finish("optimizer");
  }

  BlockId step() {
    const Count microbatches = job_.microbatches();
    const BlockId forward_block = forward();
    const BlockId last_backward = backward({}, microbatches == 1);
    BlockBuilder block(workload_);
    if (settings_.torchtitan) {
      block.all_reduce("token count", workload_.add_role("dp", {grid_.dp}), DType::int64, 1);
      block.synchronize();
    }
    Count unreduced_bytes = 0;
    if (microbatches > 1) {
      const Sync sync{settings_.sync_every_microbatch, settings_.all_reduce_every_microbatch};
      if (!sync.reduce_scatter) unreduced_bytes = adam_.elems * settings_.shards * bytes_of(settings_.reduce_dtype);
      block.allocate(MemoryKind::gradients, adam_.bytes() + unreduced_bytes);
      BlockBuilder microbatch(workload_);
      microbatch.run(forward_block);
      microbatch.run(sync.reduce_scatter && sync.all_reduce ? last_backward : backward(sync, false));
      block.run(microbatch.finish(), microbatches - 1);
    }
    block.run(forward_block);
    block.run(last_backward);
    block.free(MemoryKind::gradients, unreduced_bytes);
    block.run(optimizer());
    return block.finish();
  }

  const Job& job_;
  Workload& workload_;
  Settings settings_;
  RankGrid grid_;
  Mesh mesh_;
  Hooks hooks_;
  Transformer transformer_;
  TorchAdam adam_{
      .dtype = job_.storage_dtype, .form = settings_.adam, .dtensors = true, .clips = settings_.clip_grad_norm > 0};
  Unit embeddings_;
  Unit last_;
  const Unit* first_ = &last_;
  std::array<Unit, layer_kinds> layer_units_;
  std::vector<LayerRun> runs_;
};

Workload generate(const Job& job, Warnings& warnings) {
  Workload workload;
  workload.ranks = job.layout.gpus();
  Generator generator(job, workload);
  workload.programs.push_back(generator.program());
  generator.warn_of_padding(warnings);
  return workload;
}

}  // namespace
}  // namespace tutti::fsdp2

namespace tutti {

const Framework& fsdp2_framework() {
  static const Framework framework{
      .name = "fsdp2",
      .defaults = {.zero_stage = 3, .overlap = true, .fp32_weights = true},
      .abilities = {.tp = true,
                    .cp = true,
                    .sequence_parallel = true,
                    .fp8 = true,
                    .zero_stages = {2, 3},
                    .recomputes = {Recompute::none, Recompute::selective_op, Recompute::full}},
      .settings = fsdp2::setting_specs(),
      .normalize = fsdp2::normalize,
      .check = fsdp2::check,
      .generate = fsdp2::generate,
  };
  return framework;
}

}  // namespace tutti
