#include <algorithm>
#include <numeric>

#include "base/numbers.hpp"
#include "frameworks/common/module_walk.hpp"
#include "frameworks/common/plain_pytorch.hpp"
#include "frameworks/ddp/settings.hpp"

namespace tutti::ddp {
namespace {

constexpr Slot bucket_slot = first_framework_slot;
constexpr Count broadcast_piece_bytes = 250 * mib;

class Generator {
 public:
  Generator(const Job& job, Workload& workload, Warnings& warnings)
      : job_(job),
        workload_(workload),
        settings_(settings_of(job)),
        world_(workload.add_role("dp", {make_rank_grid(job.layout).dp})),
        walk_(walk_modules(workload, job, {}, warnings)),
        adam_{.elems = walk_.total_elems(),
              .tensors = std::ssize(walk_.parameters),
              .largest_elems = std::ranges::max(walk_.parameters, {}, &ModelParameter::elems).elems,
              .dtype = job.storage_dtype,
              .form = settings_.adam,
              .clips = settings_.clip_grad_norm > 0},
        blocks_(workload) {
    assign_buckets();
  }

  Program program() { return {.init = init(), .step = step(), .layers = job_.model.layers}; }

 private:
  struct GradientBucket {
    Count elems = 0;
    Count tensors = 0;
  };

  Count stored_bytes(Count elems) const { return elems * bytes_of(job_.storage_dtype); }
  Count buffers() const { return settings_.broadcast_buffers ? buffer_elems(job_.model) : 0; }

  /// After its first step DDP refills the buckets in the order in which gradients came, unless that may vary.
  void assign_buckets() {
    std::vector<std::size_t> order = walk_.gradient_order();
    if (settings_.find_unused_parameters) std::iota(order.begin(), order.end(), 0);
    std::vector<Count> sizes;
    sizes.reserve(order.size());
    for (const std::size_t parameter : order) sizes.push_back(stored_bytes(walk_.parameters[parameter].elems));
    std::vector<Bucket> filled = fill_buckets(sizes, settings_.buckets);
    if (settings_.find_unused_parameters) std::ranges::reverse(filled);
    bucket_of_.resize(order.size());
    for (const Bucket& bucket : filled) {
      for (std::size_t i = bucket.begin; i < bucket.end; ++i) bucket_of_[order[i]] = buckets_.size();
      buckets_.push_back({bucket.size / stored_bytes(1), static_cast<Count>(bucket.end - bucket.begin)});
    }
  }

  BlockId init() {
    BlockBuilder block(workload_);
    adam_.take_state(block);
    block.allocate(MemoryKind::buffers, walk_.workspace_bytes);
    block.allocate(MemoryKind::gradients, adam_.bytes());  // The buckets.
    if (!settings_.init_sync) return block.finish();
    Count dimensions = 0;
    std::vector<Count> sizes;
    for (const ModelParameter& parameter : walk_.parameters) {
      dimensions += parameter.dimensions;
      sizes.push_back(stored_bytes(parameter.elems));
    }
    if (buffers() > 0) sizes.push_back(stored_bytes(buffers()));
    block.all_gather("check the number of parameters", world_, DType::int64, 1);
    block.broadcast("check sizes and strides", world_, DType::int64, 2 * dimensions);
    for (const Bucket& piece : fill_buckets(sizes, {.cap = broadcast_piece_bytes})) {
      block.broadcast("initial parameters and buffers", world_, job_.storage_dtype, piece.size / stored_bytes(1));
    }
    return block.finish();
  }

  BlockId forward(bool broadcasts) {
    BlockBuilder& block = blocks_.piece();
    if (broadcasts && buffers() > 0) block.broadcast("buffers", world_, job_.storage_dtype, buffers());
    block.run(walk_.plain_forward);
    return blocks_.finish("forward");
  }

  void send(BlockBuilder& block, const GradientBucket& bucket) const {
    const Count compressed = settings_.wire_dtype == job_.storage_dtype ? 0 : bytes_of(settings_.wire_dtype);
    // Gradients are divided by the number of ranks on their way into the bucket. A hook casts there and back.
    const Count bytes_per_elem = 2 * stored_bytes(1) + (compressed > 0 ? 2 * (stored_bytes(1) + compressed) : 0);
    block.compute("fill bucket", ElementwiseKernel{bucket.elems * bytes_per_elem, bucket.tensors});
    block.all_reduce("gradient bucket", world_, settings_.wire_dtype, bucket.elems,
                     job_.overlap ? bucket_slot : no_slot);
  }

  /// The first micro-batch creates the gradients, and the others add to them.
  BlockId backward(bool first, bool reduces) {
    BlockBuilder& block = blocks_.piece();
    std::vector<Count> ready(buckets_.size());
    std::size_t sent = 0;
    write_backward(walk_, blocks_, [&](std::size_t parameter) {
      const Count elems = walk_.parameters[parameter].elems;
      if (!first) block.compute("accumulate gradient", ElementwiseKernel{3 * stored_bytes(elems)});
      if (first && !settings_.gradient_as_bucket_view) block.allocate(MemoryKind::gradients, stored_bytes(elems));
      if (!reduces) return;
      ++ready[bucket_of_[parameter]];
      for (; sent < buckets_.size() && ready[sent] == buckets_[sent].tensors; ++sent) send(block, buckets_[sent]);
    });
    if (reduces) {
      if (settings_.find_unused_parameters) block.all_reduce("used parameters", world_, DType::int32, adam_.tensors);
      block.wait(bucket_slot);
      if (!settings_.gradient_as_bucket_view) {
        block.compute("empty buckets", ElementwiseKernel{2 * adam_.bytes(), adam_.tensors});
      }
    }
    return blocks_.finish("backward");
  }

  BlockId microbatch(bool first, bool last) {
    // A forward broadcasts the buffers unless the one before it ran under no_sync.
    BlockBuilder block(workload_);
    block.run(forward(first || !settings_.no_sync));
    block.run(backward(first, last || !settings_.no_sync));
    return block.finish();
  }

  BlockId optimizer() {
    BlockBuilder block(workload_);
    if (adam_.clips) adam_.emit_norm(block);
    adam_.emit_step(block);
    if (!settings_.gradient_as_bucket_view) block.free(MemoryKind::gradients, adam_.bytes());
    return block.finish("optimizer");
  }

  BlockId step() {
    const Count microbatches = job_.microbatches();
    BlockBuilder block(workload_);
    block.run(microbatch(true, microbatches == 1));
    if (microbatches > 2) block.run(microbatch(false, false), microbatches - 2);
    if (microbatches > 1) block.run(microbatch(false, true));
    block.run(optimizer());
    return block.finish();
  }

  const Job& job_;
  Workload& workload_;
  Settings settings_;
  GroupId world_;
  ModuleWalk walk_;
  TorchAdam adam_;
  SharedBlocks blocks_;
  std::vector<GradientBucket> buckets_;  ///< In the order of sending.
  std::vector<std::size_t> bucket_of_;
};

Workload generate(const Job& job, Warnings& warnings) {
  if (job.settings.toggle("static_graph") == true && job.microbatches() > 1 && settings_of(job).no_sync) {
    warnings.add(
        "with static_graph, PyTorch fails if the first backward runs under no_sync; the training loop must reduce in "
        "that one");
  }
  Workload workload;
  workload.ranks = job.layout.gpus();
  workload.programs.push_back(Generator(job, workload, warnings).program());
  return workload;
}

}  // namespace
}  // namespace tutti::ddp

namespace tutti {

const Framework& ddp_framework() {
  static const Framework framework{
      .name = "ddp",
      .defaults = {.overlap = true, .fp32_weights = true},
      .settings = ddp::setting_specs(),
      .normalize = ddp::normalize,
      .check = ddp::check,
      .generate = ddp::generate,
  };
  return framework;
}

}  // namespace tutti
