#include "parallel/data_parallel/ddp.hpp"

#include <algorithm>
#include <numeric>

#include "base/numbers.hpp"
#include "parallel/data_parallel/gradient_order.hpp"
#include "parallel/slots.hpp"

namespace tutti {
namespace {

class Ddp final : public DataParallel {
 public:
  Ddp(Workload& workload, const Chunk& chunk, GroupId replicas, const DdpOptions& options)
      : chunk_(chunk), replicas_(replicas), options_(options), parameters_(chunk.parameters()), blocks_(workload) {
    share_.tensors = std::ssize(parameters_);
    for (const LocalParameter* parameter : parameters_) {
      share_.elems += parameter->elems;
      share_.largest_elems = std::max(share_.largest_elems, parameter->elems);
    }
    for (const LoweredLayer* layer : chunk.layers) {
      if (layer->module == nullptr || !options.broadcast_buffers) continue;
      for_each_module(layer->module->root, [&](const Module& module) { buffer_elems_ += module.buffer_elems; });
    }
    assign_buckets();
  }

  void allocate(BlockBuilder& block) override {
    block.allocate(MemoryKind::weights, stored_bytes(share_.elems));
    block.allocate(MemoryKind::optimizer, share_.elems * options_.optimizer.state_bytes());
    block.allocate(MemoryKind::gradients, stored_bytes(share_.elems));  // The buckets.
  }

  void synchronize_weights(BlockBuilder& block) override {
    constexpr Count piece_bytes = 250 * mib;
    if (!options_.init_sync) return;
    Count dimensions = 0;
    std::vector<Count> sizes;
    for (const LocalParameter* local : parameters_) {
      dimensions += local->parameter->dimensions + (local->experts > 0 ? 1 : 0);
      sizes.push_back(stored_bytes(local->elems));
    }
    if (buffer_elems_ > 0) sizes.push_back(stored_bytes(buffer_elems_));
    block.all_gather("check the number of parameters", replicas_, DType::int64, 1);
    block.broadcast("check sizes and strides", replicas_, DType::int64, 2 * dimensions);
    for (const Bucket& piece : fill_buckets(sizes, {.cap = piece_bytes})) {
      block.broadcast("initial parameters and buffers", replicas_, stored_dtype(), piece.size / stored_bytes(1));
    }
  }

  BlockId forward(std::size_t /*chunk*/, Position position) override {
    // A forward broadcasts the buffers unless the one before it ran under no_sync.
    if ((position.first || !options_.no_sync) && buffer_elems_ > 0) {
      blocks_.piece().broadcast("buffers", replicas_, stored_dtype(), buffer_elems_);
    }
    chunk_.run_forward(blocks_.piece());
    return blocks_.finish("forward");
  }

  // The first micro-batch creates the gradients, and the others add to them.
  BlockId backward(std::size_t /*chunk*/, Position position) override {
    const bool reduces = position.last || !options_.no_sync;
    BlockBuilder& block = blocks_.piece();
    std::vector<Count> ready(buckets_.size());
    std::size_t sent = 0;
    write_backward(blocks_, chunk_, [&](std::size_t parameter) {
      const Count bytes = stored_bytes(parameters_[parameter]->elems);
      if (!position.first) block.compute("accumulate gradient", ElementwiseKernel{3 * bytes});
      if (position.first && !options_.gradient_as_bucket_view) block.allocate(MemoryKind::gradients, bytes);
      if (!reduces) return;
      ++ready[bucket_of_[parameter]];
      for (; sent < buckets_.size() && ready[sent] == buckets_[sent].tensors; ++sent) send(block, buckets_[sent]);
    });
    if (reduces) {
      if (options_.find_unused_parameters) block.all_reduce("used parameters", replicas_, DType::int32, share_.tensors);
      block.wait(gradient_slot);
      if (!options_.gradient_as_bucket_view) {
        block.compute("empty buckets", ElementwiseKernel{2 * stored_bytes(share_.elems), share_.tensors});
      }
    }
    return blocks_.finish("backward");
  }

  void inspect_gradients(BlockBuilder& block) override {
    if (options_.optimizer.always_clips) options_.optimizer.write_norm(block, share_);
  }

  void update(BlockBuilder& block) override {
    options_.optimizer.write_update(block, share_);
    if (!options_.gradient_as_bucket_view) block.free(MemoryKind::gradients, stored_bytes(share_.elems));
  }

 private:
  struct Filled {
    Count elems = 0;
    Count tensors = 0;
  };

  DType stored_dtype() const { return options_.optimizer.weight_dtype; }
  Count stored_bytes(Count elems) const { return elems * bytes_of(stored_dtype()); }

  /// After its first step DDP refills the buckets in the order in which gradients came, unless that may vary.
  void assign_buckets() {
    std::vector<std::size_t> order = gradient_order(chunk_);
    if (options_.find_unused_parameters) std::iota(order.begin(), order.end(), 0);
    std::vector<Count> sizes;
    sizes.reserve(order.size());
    for (const std::size_t parameter : order) sizes.push_back(stored_bytes(parameters_[parameter]->elems));
    std::vector<Bucket> filled = fill_buckets(sizes, options_.buckets);
    if (options_.find_unused_parameters) std::ranges::reverse(filled);
    bucket_of_.resize(order.size());
    for (const Bucket& bucket : filled) {
      for (std::size_t i = bucket.begin; i < bucket.end; ++i) bucket_of_[order[i]] = buckets_.size();
      buckets_.push_back({bucket.size / stored_bytes(1), static_cast<Count>(bucket.end - bucket.begin)});
    }
  }

  void send(BlockBuilder& block, const Filled& bucket) const {
    const Count compressed = options_.wire_dtype == stored_dtype() ? 0 : bytes_of(options_.wire_dtype);
    // Gradients are divided by the number of ranks on their way into the bucket. A hook casts there and back.
    const Count bytes_per_elem = 2 * stored_bytes(1) + (compressed > 0 ? 2 * (stored_bytes(1) + compressed) : 0);
    block.compute("fill bucket", ElementwiseKernel{bucket.elems * bytes_per_elem, bucket.tensors});
    block.all_reduce("gradient bucket", replicas_, options_.wire_dtype, bucket.elems,
                     options_.overlaps ? gradient_slot : no_slot);
  }

  const Chunk& chunk_;
  GroupId replicas_;
  DdpOptions options_;
  std::vector<const LocalParameter*> parameters_;
  OptimizerShare share_;
  Count buffer_elems_ = 0;  ///< Those that are broadcast.
  SharedBlocks blocks_;
  std::vector<Filled> buckets_;  ///< In the order of sending.
  std::vector<std::size_t> bucket_of_;
};

}  // namespace

std::unique_ptr<DataParallel> make_ddp(Workload& workload, const Stage& stage, GroupId replicas,
                                       const DdpOptions& options) {
  return std::make_unique<Ddp>(workload, stage.only_chunk("DDP"), replicas, options);
}

StateBytes state_bytes(const DdpOptions& options) {
  return {static_cast<double>(2 * bytes_of(options.optimizer.weight_dtype) + options.optimizer.state_bytes())};
}

}  // namespace tutti
