#include <algorithm>
#include <map>
#include <numeric>

#include "frameworks/common/buckets.hpp"
#include "frameworks/common/transformer.hpp"
#include "frameworks/deepspeed/flat_buffer.hpp"

namespace tutti::deepspeed {
namespace {

/// Without ZeRO's own reduction, the engine closes a bucket once it holds more than this. No setting changes it.
constexpr Count engine_bucket_elems = 500'000'000;

class ReplicatedStages {
 public:
  explicit ReplicatedStages(const Engine& engine)
      : engine_(engine),
        job_(engine.job),
        settings_(engine.settings),
        stage_(job_.layout.zero_stage),
        flat_(engine),
        total_(engine.walk.total_elems()),
        owned_(stage_ == 0 ? total_ : flat_.part_elems()),
        blocks_(engine.workload) {
    order_ = engine.walk.gradient_order();
    if (!reduces_during_backward()) std::iota(order_.begin(), order_.end(), 0);
    std::vector<Count> sizes;
    sizes.reserve(order_.size());
    for (const std::size_t parameter : order_) sizes.push_back(engine.elems_of(parameter));
    const Count padding = owned_ * engine.ranks() - total_;
    if (uses_bf16_optimizer() && padding > 0) sizes.push_back(padding);
    buckets_ = fill_buckets(sizes, engine_reduces()
                                       ? BucketRule{BucketRule::Close::on_reaching, engine_bucket_elems + 1}
                                       : BucketRule{BucketRule::Close::before_crossing, settings_.reduce_bucket_size});
  }

  Program program() { return {.init = init(), .step = step()}; }

 private:
  static constexpr Slot bucket_slot = first_framework_slot;

  /// Stage 1 with bf16 weights and fp32 gradients is another optimizer, which keeps all gradients in fp32.
  bool uses_bf16_optimizer() const {
    return stage_ == 1 && job_.dtype() == DType::bf16 && settings_.accumulation_dtype == DType::fp32;
  }
  bool engine_reduces() const { return stage_ == 0 || uses_bf16_optimizer(); }
  bool overlaps() const { return job_.overlap && !engine_reduces(); }
  bool reduces_during_backward() const { return stage_ == 2 || overlaps(); }
  Count accumulated_bytes(Count elems) const { return elems * bytes_of(settings_.accumulation_dtype); }

  BlockId init() const {
    BlockBuilder block(engine_.workload);
    block.allocate(MemoryKind::weights, engine_.model_bytes(stage_ == 0 ? total_ : owned_ * engine_.ranks()));
    block.allocate(MemoryKind::buffers, engine_.walk.workspace_bytes);
    engine_.take_optimizer_state(block, owned_);
    if (uses_bf16_optimizer()) block.allocate(MemoryKind::gradients, accumulated_bytes(total_));
    engine_.broadcast_parameters(block);
    return block.finish();
  }

  void all_reduce(BlockBuilder& block, Count elems) const {
    block.all_reduce("gradient bucket", engine_.world, settings_.communication_dtype, elems,
                     overlaps() ? bucket_slot : no_slot);
  }

  /// Only a lone gradient above the bucket size can come to more than one call.
  void all_reduce_slices(BlockBuilder& block, const std::vector<FlatBuffer::Slice>& slices) const {
    Count elems = 0;
    for (const FlatBuffer::Slice& slice : slices) {
      elems += slice.elems;
      if (elems > settings_.reduce_bucket_size) all_reduce(block, std::exchange(elems, 0));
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
                                              .dtype = settings_.communication_dtype,
                                              .slot = overlaps() ? bucket_slot : no_slot,
                                              .group = engine_.world,
                                              .peer = slice.owner,
                                              .in_elems = elems,
                                              .out_elems = elems});
    }
  }

  void send(BlockBuilder& block, const Bucket& bucket) const {
    const Count staged_bytes = bucket.size * bytes_of(settings_.communication_dtype);
    if (overlaps()) block.wait(bucket_slot);  // For the bucket before, whose buffer is filled next.
    block.allocate(MemoryKind::buffers, staged_bytes);
    // Gradients are read and written to copy them in, to divide them, and to flatten or copy them out.
    block.compute("fill bucket", ElementwiseKernel{6 * engine_.model_bytes(bucket.size),
                                                   static_cast<Count>(bucket.end - bucket.begin) + 2});
    if (engine_reduces() || !settings_.reduce_scatter || !settings_.contiguous_gradients) {
      all_reduce(block, bucket.size);
    } else {
      const auto slices = flat_.slices(std::span(order_).subspan(bucket.begin, bucket.end - bucket.begin));
      settings_.multi_rank_all_reduce ? all_reduce_slices(block, slices) : reduce_to_owners(block, slices);
    }
    block.free(MemoryKind::buffers, staged_bytes);
  }

  /// The buckets that backward fills: one is sent while the other fills. They have their full size for any model.
  Count bucket_buffer_bytes() const {
    if (engine_reduces() || !settings_.contiguous_gradients) return 0;
    return engine_.model_bytes(settings_.reduce_bucket_size) * (overlaps() ? 2 : 1);
  }

  /// Stage 2 keeps only its own part of the gradients, and below it the first micro-batch creates them all.
  void keep_gradient(BlockBuilder& block, std::size_t parameter, bool first) const {
    if (stage_ == 2) return;
    const Count bytes = engine_.model_bytes(engine_.elems_of(parameter));
    if (first) block.allocate(MemoryKind::gradients, bytes);
    if (uses_bf16_optimizer()) {
      block.compute("accumulate gradient",
                    ElementwiseKernel{bytes + 2 * accumulated_bytes(engine_.elems_of(parameter))});
    } else if (!first) {
      block.compute("accumulate gradient", ElementwiseKernel{3 * bytes});
    }
  }

  BlockId backward(bool first, bool reduces) {
    BlockBuilder& block = blocks_.piece();
    block.allocate(MemoryKind::buffers, bucket_buffer_bytes());
    std::size_t ready = 0;
    std::size_t sent = 0;
    write_backward(engine_.walk, blocks_, [&](std::size_t parameter) {
      keep_gradient(block, parameter, first);
      // A bucket goes when the gradient that no longer fits is ready.
      if (reduces && reduces_during_backward() && ready++ == buckets_[sent].end) send(block, buckets_[sent++]);
    });
    for (; reduces && sent < buckets_.size(); ++sent) send(block, buckets_[sent]);
    if (reduces && overlaps()) block.synchronize(bucket_slot);
    if (stage_ == 2 && !first) block.compute("accumulate gradients", ElementwiseKernel{3 * accumulated_bytes(owned_)});
    block.free(MemoryKind::buffers, bucket_buffer_bytes());
    return blocks_.finish("backward");
  }

  BlockId microbatch(bool first, bool reduces) {
    blocks_.piece().run(engine_.walk.plain_forward);
    BlockBuilder block(engine_.workload);
    block.run(blocks_.finish("forward"));
    block.run(backward(first, reduces));
    return block.finish();
  }

  BlockId optimizer() const {
    BlockBuilder block(engine_.workload);
    const Count tensors = std::max<Count>(1, std::ssize(order_) * owned_ / total_);
    if (stage_ < 2) block.free(MemoryKind::gradients, engine_.model_bytes(total_ - std::min(owned_, total_)));
    if (settings_.checks_overflow && !engine_reduces()) {
      engine_.emit_norm(block, owned_, tensors);
      block.all_reduce("overflow", engine_.world, DType::uint8, 1);
      block.synchronize();
    }
    const bool plain_adam = stage_ == 0 && job_.dtype() == DType::fp32;
    if (!plain_adam || settings_.clips) engine_.emit_norm(block, uses_bf16_optimizer() ? total_ : owned_, tensors);
    if (plain_adam ? settings_.clips : !engine_reduces())
      block.all_reduce("gradient norm", engine_.world, DType::fp32, 1);
    engine_.emit_update(block, owned_);
    block.free(MemoryKind::gradients,
               stage_ == 2 ? accumulated_bytes(owned_) : engine_.model_bytes(std::min(owned_, total_)));
    if (stage_ > 0) block.all_gather("updated parameters", engine_.world, job_.dtype(), owned_);
    return block.finish("optimizer");
  }

  BlockId step() {
    const Count microbatches = job_.microbatches();
    BlockBuilder block(engine_.workload);
    if (stage_ == 2) block.allocate(MemoryKind::gradients, accumulated_bytes(owned_));
    block.run(microbatch(true, microbatches == 1 || stage_ == 2));
    const Count unreduced = stage_ == 2 ? 0 : std::max<Count>(microbatches - 2, 0);
    if (unreduced > 0) block.run(microbatch(false, false), unreduced);
    if (microbatches > 1) block.run(microbatch(false, true), microbatches - 1 - unreduced);
    block.run(optimizer());
    return block.finish();
  }

  const Engine& engine_;
  const Job& job_;
  const Settings& settings_;
  int stage_;
  FlatBuffer flat_;
  Count total_;
  Count owned_;  ///< The elements that one rank updates.
  SharedBlocks blocks_;
  std::vector<std::size_t> order_;  ///< In which parameters join buckets.
  std::vector<Bucket> buckets_;
};

}  // namespace

Program replicated_program(const Engine& engine) { return ReplicatedStages(engine).program(); }

}  // namespace tutti::deepspeed
