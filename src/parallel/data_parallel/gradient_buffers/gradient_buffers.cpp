#include "parallel/data_parallel/gradient_buffers/gradient_buffers.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "parallel/data_parallel/gradient_buffers/overlap.hpp"
#include "parallel/data_parallel/gradient_buffers/sharded_gradients.hpp"
#include "parallel/slots.hpp"

namespace tutti {

using gradient_buffers::BufferedLayer;
using gradient_buffers::GradientBucket;

struct GradientBuffers::Shared {
  struct BufferedChunk {
    std::vector<const BufferedLayer*> layers;
    std::vector<GradientBucket> buckets;
    BlockId forward = no_block;
    BlockId backward = no_block;
    BlockId first_forward = no_block;
    BlockId last_backward = no_block;
    BlockId reductions = no_block;                ///< Starts all, where they are aligned.
    std::array<BlockId, 4> sharding_backwards{};  ///< Under ZeRO-2, by first and last in a group.
  };

  bool has_replicas() const { return context.replica_count(false) > 1 || context.replica_count(true) > 1; }

  /// Only the model's first chunk has buckets of a limited size, and only a stage's first sends its buffers apart.
  const BufferedChunk& chunk(const Stage& stage, std::size_t index) {
    const Chunk& chunk = *stage.chunks[index];
    const auto [known, is_new] = chunks.try_emplace({&chunk, index == 0});
    BufferedChunk& own = known->second;
    if (!is_new) return own;
    const GradientBufferOptions& options = context.options;
    own.layers.reserve(chunk.layers.size());
    for (const LoweredLayer* layer : chunk.layers) {
      own.layers.push_back(&layers.try_emplace(layer, context, *layer, stage.tied_elems > 0).first->second);
    }
    own.buckets = fill_gradient_buckets(context, own.layers, chunk.has_input ? options.bucket_elems : 0, index > 0);

    const auto alike = chunks.find({&chunk, index != 0});
    own.forward = alike != chunks.end() ? alike->second.forward : forward_with_gathers(context, chunk, {});
    own.backward = alike != chunks.end() ? alike->second.backward : backward_with_reductions(context, chunk, {});
    const bool gathers = options.overlap_param_gather && !options.align_param_gather && has_replicas();
    own.first_forward = gathers ? forward_with_gathers(context, chunk, own.buckets) : own.forward;
    own.last_backward = own.backward;
    for (std::size_t place = 0; options.shards_gradients && place < own.sharding_backwards.size(); ++place)
      own.sharding_backwards[place] = backward_with_sharding(context, chunk, own.layers, {place >= 2, place % 2 == 1});
    if (!options.overlap_grad_reduce || options.shards_gradients) return own;
    // An aligned stage holds its reductions back, so that they do not slow the backward passes that others wait for.
    if (options.align_grad_reduce && (stage.chunks.size() > 1 || !chunk.has_input)) {
      BlockBuilder block(context.workload);
      for (const GradientBucket& bucket : own.buckets) write_reduction(block, context, bucket, gradient_slot);
      own.reductions = block.finish();
    } else {
      own.last_backward = backward_with_reductions(context, chunk, own.buckets);
    }
    return own;
  }

  gradient_buffers::Context context;
  std::map<const LoweredLayer*, BufferedLayer> layers;
  std::map<std::pair<const Chunk*, bool>, BufferedChunk> chunks;
};

/// Dense and expert parameters each have an optimizer, chained in that order.
class GradientBuffers::OnStage final : public DataParallel {
 public:
  OnStage(Shared& shared, const Stage& stage)
      : shared_(shared), lowered_(stage.chunks), tied_elems_(stage.tied_elems), optimizer_(options_.optimizer) {
    for (std::size_t index = 0; index < stage.chunks.size(); ++index) {
      const Shared::BufferedChunk& chunk = *chunks_.emplace_back(&shared.chunk(stage, index));
      for (const GradientBucket& bucket : chunk.buckets) {
        elems_ += bucket.elems;
        fp8_stored_elems_ += bucket.fp8_elems;
        optimized_elems_[bucket.expert ? 1 : 0] +=
            bucket.elems / (options_.distributed_optimizer ? context_.shard_count(bucket.expert) : 1);
      }
      for (const BufferedLayer* layer : chunk.layers) {
        largest_layer_bytes_ = std::max(largest_layer_bytes_, whole_gradient_bytes(context_, *layer));
        tensors_ += std::ssize(layer->tensors);
        partial_elems_ += layer->partial_elems;
        fp8_matrix_elems_ += layer->fp8_matrix_elems;
        fp8_matrices_ += layer->fp8_matrices;
        frozen_bytes_ += layer->frozen_bytes;
        balancing_biases_ += layer->balancing_biases;
      }
      if (optimizer_.rule.scope == UpdateRule::Scope::all) continue;
      for (const LocalParameter* local : stage.chunks[index]->parameters()) optimizer_.include(*local);
    }
  }

  void allocate(BlockBuilder& block) override {
    block.allocate(MemoryKind::weights, (elems_ - fp8_stored_elems_) * bytes_of(weight_dtype()) +
                                            options_.narrow_bytes(fp8_stored_elems_) + frozen_bytes_);
    // An FP8 matrix is kept for the whole step in both orientations, one of which may be the weight itself.
    block.allocate(MemoryKind::weights, (options_.fp8_param_gather ? 1 : 2) * options_.narrow_bytes(fp8_matrix_elems_));
    block.allocate(MemoryKind::gradients, kept_gradient_elems() * bytes_of(context_.gradient_dtype()));
    optimizer_.allocate_state(block, optimized_elems());
    if (groups_.host) block.allocate(MemoryKind::gradients, optimized_elems() * bytes_of(DType::fp32), true);
  }

  void synchronize_weights(BlockBuilder& block) override {
    if (tied_elems_ > 0) block.all_reduce("tied embedding", groups_.embedding, weight_dtype(), tied_elems_);
  }

  BlockId forward(std::size_t chunk, Position position) override {
    return position.first ? chunks_[chunk]->first_forward : chunks_[chunk]->forward;
  }

  BlockId backward(std::size_t chunk, Position position) override {
    return position.last ? chunks_[chunk]->last_backward : chunks_[chunk]->backward;
  }

  BlockId act(Action::Kind kind, std::size_t chunk) override {
    BlockBuilder block(context_.workload);
    if (Action{kind}.is_pass()) {
      lowered_[chunk]->run_backward(block, kind);
      return block.finish(name_of_pass(kind));
    }
    if (kind != Action::Kind::reduce || !options_.overlap_grad_reduce) return no_block;
    for (const GradientBucket& bucket : chunks_[chunk]->buckets)
      write_reduction(block, context_, bucket, gradient_slot);
    return block.finish();
  }

  void add_to(StageScript& script) override {
    if (script.has_every_action) return;
    std::vector<const std::vector<GradientBucket>*> buckets;
    std::vector<BlockId> reductions;
    for (const Shared::BufferedChunk* chunk : chunks_) {
      buckets.push_back(&chunk->buckets);
      reductions.push_back(chunk->reductions);
    }
    if (options_.overlap_param_gather && options_.align_param_gather && shared_.has_replicas()) {
      align_gathers(context_, script, buckets);
    }
    gradient_buffers::align_reductions(script, std::move(reductions));
    if (options_.shards_gradients) shard_gradients(script);
  }

  void finish_gradients(BlockBuilder& block) override {
    const DType dtype = context_.gradient_dtype();
    if (options_.overlap_grad_reduce) {
      block.wait(gradient_slot);
      block.free(MemoryKind::gradients, reducing_bytes());
    } else if (!options_.shards_gradients) {
      for_each_bucket(block, gradient_buffers::write_reduction);
    }
    for (std::size_t kind = 0; options_.shards_gradients && groups_.instances && kind < 2; ++kind) {
      if (optimized_elems_[kind] > 0)
        block.all_reduce("gradients across instances", groups_.instances->across[kind], dtype, optimized_elems_[kind]);
    }
    const Count shards = options_.shards_gradients ? context_.shard_count(false) : 1;
    if (partial_elems_ > 0)
      block.all_reduce("gradients of replicated parameters", groups_.tp, dtype, ceil_div(partial_elems_, shards));
    if (tied_elems_ > 0)
      block.all_reduce("tied embedding gradients", groups_.embedding, dtype, ceil_div(tied_elems_, shards));
    // The counts of tokens are a buffer of the model, and are cast with it.
    if (balancing_biases_ > 0) block.all_reduce("router bias", groups_.stage, weight_dtype(), balancing_biases_);
    if (!options_.per_token_loss) return;
    block.comm("token count", {.op = Collective::broadcast,
                               .dtype = DType::int32,
                               .group = groups_.pp,
                               .peer = context_.workload.groups[groups_.pp].size - 1,
                               .in_elems = 1,
                               .out_elems = 1});
    block.all_reduce("token count", groups_.replicas, DType::int32, 1);
    block.compute("scale gradients", ElementwiseKernel{2 * kept_gradient_elems() * bytes_of(dtype)});
  }

  void inspect_gradients(BlockBuilder& block) override {
    block.allocate(MemoryKind::gradients, widened_bytes());
    if (options_.scales_loss) {
      block.compute("unscale gradients", OptimizerKernel{2 * optimized_elems() * bytes_of(DType::fp32)});
      block.read_sum("overflow flag", holders(false), DType::fp32);
      if (options_.experts_apart) block.read_sum("overflow flag", holders(true), DType::fp32);
    }
    optimizer_.on_device().write_norm(block, share_of(optimized_elems()));
    sum_statistic(block, "gradient norm", DType::fp32);
    if (options_.counts_zeros) sum_statistic(block, "log: zero gradients", DType::int64);
  }

  void update(BlockBuilder& block) override {
    for (const Count elems : std::span(optimized_elems_).first(options_.experts_apart ? 2 : 1)) {
      if (groups_.host) groups_.host->to_host(block, "gradients", elems * bytes_of(DType::fp32));
      optimizer_.write_update(block, share_of(elems));
      if (groups_.host) groups_.host->to_device(block, "updated parameters", elems * bytes_of(weight_dtype()));
      // Each optimizer gathers every bucket of the stage, so with experts apart the whole list is sent twice.
      if (options_.distributed_optimizer && !options_.overlap_param_gather)
        for_each_bucket(block, gradient_buffers::write_gather);
    }
    block.free(MemoryKind::gradients, widened_bytes());
    if (fp8_matrices_ > 0) {
      // Once in a step, each matrix is read for its scale and then cast in both orientations.
      block.compute("cast weights",
                    ElementwiseKernel{fp8_matrix_elems_ * (options_.fp8_param_gather ? 2 : 6), fp8_matrices_});
    }
    if (const Count others = kept_gradient_elems() - optimized_elems(); others > 0) {
      block.compute("zero gradients", OptimizerKernel{others * bytes_of(context_.gradient_dtype())});
    }
  }

 private:
  DType weight_dtype() const { return options_.optimizer.weight_dtype; }
  Count optimized_elems() const { return optimized_elems_[0] + optimized_elems_[1]; }
  /// Under ZeRO-2, of the layer whose reduction is in flight.
  Count reducing_bytes() const {
    return options_.shards_gradients && options_.overlap_grad_reduce ? largest_layer_bytes_ : 0;
  }

  void shard_gradients(StageScript& script) const {
    const Count group = script.shape.chunks > 1 ? script.shape.group : 1;
    BlockBuilder first_reduction(context_.workload);
    first_reduction.allocate(MemoryKind::gradients, reducing_bytes());
    for (const std::size_t place : script.places_of(Action::Kind::backward)) {
      const Action& action = script.list.actions[place];
      const bool last = (action.microbatch + 1) % group == 0 || action.microbatch + 1 == script.shape.microbatches;
      StageScript::Line& line = script.lines[place];
      line.pass = chunks_[action.chunk]->sharding_backwards[(action.microbatch % group == 0 ? 2 : 0) + (last ? 1 : 0)];
      if (last) line.gather = first_reduction.finish();
    }
  }

  Count kept_gradient_elems() const { return options_.shards_gradients ? optimized_elems() : elems_; }

  Count widened_bytes() const {
    const bool widens = context_.gradient_dtype() != DType::fp32 && !options_.precision_aware_optimizer;
    return widens ? optimized_elems() * bytes_of(DType::fp32) : 0;
  }

  OptimizerShare share_of(Count elems) const {
    const double tensors =
        static_cast<double>(tensors_) * static_cast<double>(elems) / static_cast<double>(std::max<Count>(elems_, 1));
    return {elems, std::max<Count>(static_cast<Count>(tensors), 1)};
  }

  void for_each_bucket(BlockBuilder& block, decltype(gradient_buffers::write_gather) write) const {
    for (const Shared::BufferedChunk* chunk : chunks_) {
      for (const GradientBucket& bucket : chunk->buckets) write(block, context_, bucket, no_slot);
    }
  }

  /// The ranks that together hold each of an optimizer's gradients once.
  GroupId holders(bool expert) const {
    if (groups_.instances) return groups_.instances->holders;
    return options_.distributed_optimizer ? groups_.world : expert ? groups_.expert_model : groups_.model;
  }

  /// Optimizers whose holders are the same share the call.
  void sum_statistic(BlockBuilder& block, std::string_view label, DType dtype) const {
    block.read_sum(label, holders(false), dtype);
    if (options_.experts_apart && !options_.distributed_optimizer) block.read_sum(label, holders(true), dtype);
  }

  Shared& shared_;
  const gradient_buffers::Context& context_ = shared_.context;
  const GradientBufferOptions& options_ = context_.options;
  const GradientBufferGroups& groups_ = context_.groups;
  std::vector<const Chunk*> lowered_;
  std::vector<const Shared::BufferedChunk*> chunks_;
  Count tied_elems_;
  Optimizer optimizer_;
  Count frozen_bytes_ = 0;
  Count elems_ = 0;                         ///< With padding.
  std::array<Count, 2> optimized_elems_{};  ///< Those that this rank updates: dense ones, and experts'.
  Count fp8_stored_elems_ = 0;
  Count largest_layer_bytes_ = 0;  ///< Of whole gradients.
  Count tensors_ = 0;
  Count partial_elems_ = 0;
  Count fp8_matrix_elems_ = 0;
  Count fp8_matrices_ = 0;
  Count balancing_biases_ = 0;
};

GradientBuffers::GradientBuffers(Workload& workload, const GradientBufferGroups& groups,
                                 const GradientBufferOptions& options)
    : shared_(std::make_unique<Shared>(Shared{.context = {workload, groups, options}})) {}

GradientBuffers::~GradientBuffers() = default;

std::unique_ptr<DataParallel> GradientBuffers::wrap(const Stage& stage) {
  return std::make_unique<OnStage>(*shared_, stage);
}

StateBytes state_bytes(const GradientBufferOptions& options, Count dense_shards, Count expert_shards) {
  const Optimizer& optimizer = options.optimizer;
  const auto with = [&](Count shards) {
    const bool stores_nvfp4 = options.nvfp4 && options.fp8_param_gather;
    return (stores_nvfp4 ? 1 : static_cast<double>(bytes_of(optimizer.weight_dtype))) +
           static_cast<double>(bytes_of(optimizer.gradient_dtype)) /
               static_cast<double>(options.shards_gradients ? shards : 1) +
           static_cast<double>(optimizer.state_bytes()) /
               static_cast<double>(options.distributed_optimizer ? shards : 1);
  };
  return {with(dense_shards), with(options.experts_apart ? expert_shards : dense_shards),
          options.fp8_param_gather ? 0.5 : 1};
}

}  // namespace tutti
