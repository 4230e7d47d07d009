#include "parallel/data_parallel/ddp.hpp"

#include <algorithm>

#include "parallel/data_parallel/coalescing.hpp"
#include "parallel/data_parallel/gradient_order.hpp"
#include "parallel/parameter_groups.hpp"
#include "parallel/slots.hpp"

namespace tutti {
namespace {

class Ddp final : public DataParallel {
 public:
  Ddp(Workload& workload, const Chunk& chunk, GroupId replicas, const DdpOptions& options)
      : chunk_(chunk),
        replicas_(replicas),
        options_(options),
        wraps_(workload.groups[replicas].size > 1),
        parameters_(chunk.parameters()),
        groups_(options.optimizer),
        blocks_(workload) {
    for (const LocalParameter* parameter : parameters_) groups_.add(*parameter, parameter->elems);
    if (options.broadcast_buffers) buffer_elems_ = buffer_elems_of(chunk.layers);
    if (wraps_) assign_buckets();
  }

  void allocate(BlockBuilder& block) override {
    Count weight_bytes = 0;
    for (const LocalParameter* parameter : parameters_) weight_bytes += parameter->bytes();
    block.allocate(MemoryKind::weights, weight_bytes);
    groups_.allocate_state(block);
    if (wraps_) block.allocate(MemoryKind::gradients, groups_.gradient_bytes());  // The buckets.
  }

  void synchronize_weights(BlockBuilder& block) override {
    if (!options_.init_sync) return;
    Count dimensions = 0;
    std::vector<TypedTensor> tensors;
    for (const LocalParameter* local : parameters_) {
      if (local->trained()) dimensions += local->parameter->dimensions + (local->experts > 0 ? 1 : 0);
      tensors.push_back({local->dtype, local->elems});
    }
    if (buffer_elems_ > 0) tensors.push_back({options_.optimizer.weight_dtype, buffer_elems_});
    block.all_gather("check the number of parameters", replicas_, DType::int64, 1);
    block.broadcast("check sizes and strides", replicas_, DType::int64, 2 * dimensions);
    broadcast_coalesced(block, replicas_, tensors);
  }

  BlockId forward(std::size_t /*chunk*/, Position position) override {
    // A forward broadcasts the buffers unless the one before it ran under no_sync.
    if ((position.first || !options_.no_sync) && buffer_elems_ > 0) {
      blocks_.piece().broadcast("buffers", replicas_, options_.optimizer.weight_dtype, buffer_elems_);
    }
    chunk_.run_forward(blocks_.piece());
    return blocks_.finish("forward");
  }

  // The first micro-batch creates the gradients, and the others add to them.
  BlockId backward(std::size_t /*chunk*/, Position position) override {
    const bool reduces = wraps_ && (position.last || !options_.no_sync);
    BlockBuilder& block = blocks_.piece();
    std::vector<std::size_t> ready(buckets_.size());
    std::size_t sent = 0;
    write_backward(blocks_, chunk_, [&](std::size_t parameter) {
      const Count bytes = parameters_[parameter]->bytes();
      if (!position.first) block.compute("accumulate gradient", ElementwiseKernel{3 * bytes});
      if (position.first && has_own_gradients()) block.allocate(MemoryKind::gradients, bytes);
      if (!reduces) return;
      ++ready[bucket_of_[parameter]];
      for (; sent < buckets_.size() && ready[sent] == buckets_[sent].members.size(); ++sent)
        send(block, buckets_[sent]);
    });
    if (reduces) {
      if (options_.find_unused_parameters)
        block.all_reduce("used parameters", replicas_, DType::int32, groups_.tensors());
      block.wait(gradient_slot);
      if (has_own_gradients())
        block.compute("empty buckets", ElementwiseKernel{2 * groups_.gradient_bytes(), groups_.tensors()});
    }
    return blocks_.finish("backward");
  }

  void inspect_gradients(BlockBuilder& block) override {
    if (options_.optimizer.always_clips) groups_.write_norm(block);
  }

  void update(BlockBuilder& block) override {
    groups_.write_update(block);
    if (has_own_gradients()) block.free(MemoryKind::gradients, groups_.gradient_bytes());
  }

 private:
  bool has_own_gradients() const { return !wraps_ || !options_.gradient_as_bucket_view; }

  /// After its first step DDP refills the buckets in the order in which gradients came, unless that may vary.
  void assign_buckets() {
    std::vector<std::size_t> order = gradient_order(chunk_);
    if (options_.find_unused_parameters) std::ranges::sort(order);
    std::vector<TypedTensor> tensors;
    tensors.reserve(order.size());
    for (const std::size_t parameter : order)
      tensors.push_back({parameters_[parameter]->dtype, parameters_[parameter]->elems});
    buckets_ = fill_buckets_by_dtype(tensors, options_.buckets);
    if (options_.find_unused_parameters)
      std::ranges::sort(buckets_, std::greater{}, [](const TypedBucket& bucket) { return bucket.members.front(); });
    bucket_of_.resize(parameters_.size());
    for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
      for (const std::size_t member : buckets_[bucket].members) bucket_of_[order[member]] = bucket;
    }
  }

  void send(BlockBuilder& block, const TypedBucket& bucket) const {
    const DType wire_dtype = options_.wire_dtype.value_or(bucket.dtype);
    const Count stored = bytes_of(bucket.dtype);
    // Gradients are divided by the number of ranks on their way into the bucket. A hook casts there and back.
    const Count bytes_per_elem = 2 * stored + (wire_dtype != bucket.dtype ? 2 * (stored + bytes_of(wire_dtype)) : 0);
    block.compute("fill bucket", ElementwiseKernel{bucket.elems * bytes_per_elem, std::ssize(bucket.members)});
    block.all_reduce("gradient bucket", replicas_, wire_dtype, bucket.elems,
                     options_.overlaps ? gradient_slot : no_slot);
  }

  const Chunk& chunk_;
  GroupId replicas_;
  DdpOptions options_;
  bool wraps_;
  std::vector<const LocalParameter*> parameters_;
  ParameterGroups groups_;
  Count buffer_elems_ = 0;  ///< Those that are broadcast.
  SharedBlocks blocks_;
  std::vector<TypedBucket> buckets_;  ///< In the order of sending.
  std::vector<std::size_t> bucket_of_;
};

}  // namespace

std::unique_ptr<DataParallel> make_ddp(Workload& workload, const Stage& stage, GroupId replicas,
                                       const DdpOptions& options) {
  return std::make_unique<Ddp>(workload, stage.only_chunk("DDP"), replicas, options);
}

StateBytes state_bytes(const DdpOptions& options, Count replicas) {
  const Count copies = replicas > 1 ? 2 : 1;  // The weights and the buckets.
  return {static_cast<double>(copies * bytes_of(options.optimizer.weight_dtype) + options.optimizer.state_bytes())};
}

}  // namespace tutti
