#include <algorithm>
#include <map>
#include <numeric>

#include "parallel/data_parallel/buckets.hpp"
#include "parallel/data_parallel/gradient_order.hpp"
#include "parallel/data_parallel/zero/flat_buffer.hpp"
#include "parallel/slots.hpp"

namespace tutti::zero {
namespace {

/// Without ZeRO's own reduction, the engine closes a bucket once it holds more than this. No setting changes it.
constexpr Count engine_bucket_elems = 500'000'000;

class Replicated final : public DataParallel {
 public:
  explicit Replicated(Engine engine)
      : engine_(std::move(engine)), flat_(engine_), blocks_(engine_.workload), order_(gradient_order(engine_.chunk)) {
    if (!reduces_during_backward()) std::ranges::sort(order_);
    std::vector<Count> sizes;
    sizes.reserve(order_.size());
    for (const std::size_t parameter : order_) sizes.push_back(engine_.elems_of(parameter));
    total_ = std::accumulate(sizes.begin(), sizes.end(), Count{0});
    owned_ = stage_ == 0 ? total_ : flat_.part_elems();
    const Count padding = owned_ * engine_.ranks() - total_;
    if (uses_bf16_optimizer() && padding > 0) sizes.push_back(padding);
    buckets_ = fill_buckets(sizes, engine_reduces()
                                       ? BucketRule{BucketRule::Close::on_reaching, engine_bucket_elems + 1}
                                       : BucketRule{BucketRule::Close::before_crossing, options_.reduce_bucket_size});
  }

  void allocate(BlockBuilder& block) override {
    Count frozen = 0;
    Count largest = 0;
    for (const LocalParameter* parameter : engine_.parameters) {
      frozen += parameter->trained() ? 0 : parameter->elems;
      largest = std::max(largest, parameter->trained() ? parameter->elems : 0);
    }
    block.allocate(MemoryKind::weights,
                   engine_.model_bytes(frozen + (stage_ == 0 ? total_ : owned_ * engine_.ranks())));
    engine_.allocate_state(block, owned_);
    if (engine_.offloads()) {
      // Gradients are accumulated on the host by way of one buffer on the device, and the new weights are cast there.
      block.allocate(MemoryKind::buffers, engine_.model_bytes(largest));
      block.allocate(MemoryKind::buffers, engine_.model_bytes(accumulates_on_host() ? 2 * owned_ : owned_), true);
    }
    if (uses_bf16_optimizer()) block.allocate(MemoryKind::gradients, engine_.accumulated_bytes(total_));
  }

  void synchronize_weights(BlockBuilder& block) override { engine_.broadcast_parameters(block); }

  BlockId forward(std::size_t /*chunk*/, Position /*position*/) override {
    engine_.chunk.run_forward(blocks_.piece());
    return blocks_.finish("forward");
  }

  BlockId backward(std::size_t /*chunk*/, Position position) override {
    const bool reduces = position.last || stage_ == 2;
    BlockBuilder& block = blocks_.piece();
    block.allocate(MemoryKind::buffers, bucket_buffer_bytes());
    std::size_t ready = 0;
    std::size_t sent = 0;
    write_backward(blocks_, engine_.chunk, [&](std::size_t parameter) {
      block.compute("hooks", HostOperations{reduces ? gradient_operations : 1});
      keep_gradient(block, parameter, position.first);
      // A bucket goes when the gradient that no longer fits is ready.
      if (reduces && reduces_during_backward() && ready++ == buckets_[sent].end)
        send(block, buckets_[sent++], position);
    });
    for (; reduces && sent < buckets_.size(); ++sent) send(block, buckets_[sent], position);
    if (reduces && overlaps()) block.synchronize(gradient_slot);
    if (stage_ == 2 && !position.first && !engine_.offloads()) {
      block.compute("accumulate gradients", ElementwiseKernel{3 * engine_.accumulated_bytes(owned_)});
    }
    block.free(MemoryKind::buffers, bucket_buffer_bytes());
    return blocks_.finish("backward");
  }

  void add_to(StageScript& script) override {
    if (stage_ < 2 || engine_.offloads()) return;
    BlockBuilder block(engine_.workload);
    block.allocate(MemoryKind::gradients, engine_.accumulated_bytes(owned_));
    script.opening.push_back(block.finish());
  }

  void finish_gradients(BlockBuilder& block) override {
    if (stage_ < 2) block.free(MemoryKind::gradients, engine_.model_bytes(total_) - kept_gradient_bytes());
  }

  void inspect_gradients(BlockBuilder& block) override {
    const Optimizer optimizer = options_.optimizer.on_device();
    const Count tensors = std::max<Count>(1, std::ssize(order_) * owned_ / std::max<Count>(total_, 1));
    if (options_.checks_overflow && !engine_reduces()) {
      optimizer.write_norm(block, {owned_, tensors});
      block.all_reduce("overflow", engine_.groups.world, DType::uint8, 1);
      block.synchronize();
    }
    if (optimizer.master_weights || options_.clips)
      optimizer.write_norm(block, {uses_bf16_optimizer() ? total_ : owned_, tensors});
    if (optimizer.master_weights ? !engine_reduces() : options_.clips)
      block.all_reduce("gradient norm", engine_.groups.world, DType::fp32, 1);
  }

  void update(BlockBuilder& block) override {
    engine_.write_update(block, owned_);
    block.free(MemoryKind::gradients, kept_gradient_bytes());
    if (stage_ > 0) block.all_gather("updated parameters", engine_.groups.world, engine_.dtype(), owned_);
  }

 private:
  /// Stage 1 with bf16 weights and fp32 gradients is another optimizer, which keeps all gradients in fp32.
  bool uses_bf16_optimizer() const {
    return stage_ == 1 && engine_.dtype() == DType::bf16 && options_.optimizer.gradient_dtype == DType::fp32 &&
           !engine_.offloads();
  }
  bool accumulates_on_host() const { return engine_.offloads() && stage_ == 2 && engine_.microbatches > 1; }
  /// On the device, from the last reduction to the update.
  Count kept_gradient_bytes() const {
    if (engine_.offloads()) return 0;
    return stage_ == 2 ? engine_.accumulated_bytes(owned_) : engine_.model_bytes(std::min(owned_, total_));
  }
  bool engine_reduces() const { return stage_ == 0 || uses_bf16_optimizer(); }
  bool overlaps() const { return options_.overlaps && !engine_reduces(); }
  bool reduces_during_backward() const { return stage_ == 2 || overlaps(); }

  void all_reduce(BlockBuilder& block, Count elems) const {
    block.all_reduce("gradient bucket", engine_.groups.world, options_.communication_dtype, elems,
                     overlaps() ? gradient_slot : no_slot);
  }

  /// Only a lone gradient above the bucket size can come to more than one call.
  void all_reduce_slices(BlockBuilder& block, const std::vector<FlatBuffer::Slice>& slices) const {
    Count elems = 0;
    for (const FlatBuffer::Slice& slice : slices) {
      elems += slice.elems;
      if (elems > options_.reduce_bucket_size) all_reduce(block, std::exchange(elems, 0));
    }
    if (elems > 0) all_reduce(block, elems);
  }

  void reduce_to_owners(BlockBuilder& block, const std::vector<FlatBuffer::Slice>& slices) const {
    std::map<Count, Count> unsent;
    for (const FlatBuffer::Slice& slice : slices) unsent[slice.owner] += slice.elems;
    for (const FlatBuffer::Slice& slice : slices) {
      const Count elems = std::exchange(unsent[slice.owner], 0);
      if (elems == 0) continue;
      block.comm("gradients to their owner", {.op = Collective::reduce,
                                              .dtype = options_.communication_dtype,
                                              .slot = overlaps() ? gradient_slot : no_slot,
                                              .group = engine_.groups.world,
                                              .peer = slice.owner,
                                              .in_elems = elems,
                                              .out_elems = elems});
    }
  }

  /// Each owner copies its part of the bucket, and the next reduction waits for the one with most.
  void offload(BlockBuilder& block, const Bucket& bucket, Position position) const {
    std::map<Count, Count> parts;
    Count elems = 0;
    for (const FlatBuffer::Slice& slice : flat_.slices(members_of(bucket)))
      elems = std::max(elems, parts[slice.owner] += slice.elems);
    const HostLink& host = *engine_.groups.host;
    const Slot slot = overlaps() ? gradient_slot : no_slot;
    if (accumulates_on_host()) {
      if (!position.first) host.to_device(block, "accumulated gradients", engine_.model_bytes(elems), slot, slot);
      host.to_host(block, "accumulated gradients", engine_.model_bytes(elems), slot, slot);
    }
    if (position.last) host.to_host(block, "gradients", elems * bytes_of(DType::fp32), slot, slot);
  }

  std::span<const std::size_t> members_of(const Bucket& bucket) const {
    return std::span(order_).subspan(bucket.begin, bucket.end - bucket.begin);
  }

  void send(BlockBuilder& block, const Bucket& bucket, Position position) const {
    const Count staged_bytes = bucket.size * bytes_of(options_.communication_dtype);
    if (overlaps()) block.wait(gradient_slot);  // For the bucket before, whose buffer is filled next.
    block.allocate(MemoryKind::buffers, staged_bytes);
    // Gradients are read and written to copy them in, to divide them, and to flatten or copy them out.
    block.compute("fill bucket", ElementwiseKernel{6 * engine_.model_bytes(bucket.size),
                                                   static_cast<Count>(bucket.end - bucket.begin) + 2});
    if (engine_reduces() || !options_.reduce_scatter || !options_.contiguous_gradients) {
      all_reduce(block, bucket.size);
    } else {
      const auto slices = flat_.slices(members_of(bucket));
      options_.multi_rank_all_reduce ? all_reduce_slices(block, slices) : reduce_to_owners(block, slices);
    }
    if (engine_.offloads()) offload(block, bucket, position);
    block.free(MemoryKind::buffers, staged_bytes);
  }

  /// The buckets that backward fills: one is sent while the other fills. They have their full size for any model.
  Count bucket_buffer_bytes() const {
    if (engine_reduces() || !options_.contiguous_gradients) return 0;
    return engine_.model_bytes(options_.reduce_bucket_size) * (overlaps() ? 2 : 1);
  }

  /// Stage 2 keeps only its own part of the gradients, and below it the first micro-batch creates them all.
  void keep_gradient(BlockBuilder& block, std::size_t parameter, bool first) const {
    if (stage_ == 2) return;
    const Count bytes = engine_.model_bytes(engine_.elems_of(parameter));
    if (first) block.allocate(MemoryKind::gradients, bytes);
    if (uses_bf16_optimizer()) {
      block.compute("accumulate gradient",
                    ElementwiseKernel{bytes + 2 * engine_.accumulated_bytes(engine_.elems_of(parameter))});
    } else if (!first) {
      block.compute("accumulate gradient", ElementwiseKernel{3 * bytes});
    }
  }

  Engine engine_;
  const ZeroOptions& options_ = engine_.options;
  int stage_ = options_.stage;
  FlatBuffer flat_;
  SharedBlocks blocks_;
  std::vector<std::size_t> order_;  ///< In which parameters join buckets.
  Count total_ = 0;
  Count owned_ = 0;  ///< The elements that one rank updates.
  std::vector<Bucket> buckets_;
};

}  // namespace

std::unique_ptr<DataParallel> make_replicated(Engine engine) { return std::make_unique<Replicated>(std::move(engine)); }

}  // namespace tutti::zero
