#include "parallel/data_parallel/gradient_buffers/buckets.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <ranges>

#include "base/numbers.hpp"

namespace tutti::gradient_buffers {
namespace {

using Buffer = BufferedLayer::Buffer;

/// The distributed optimizer starts each parameter at a multiple of 64 elements.
Count aligned(const Context& context, Count elems) {
  return round_up(elems, context.options.distributed_optimizer ? 64 : 1);
}

/// Adds `elems` to a sum of tensors or buckets, whose places are the earliest of its parts'.
template <typename Sum>
void extend(Sum& sum, Count elems, Place first_use, Place complete) {
  sum.first_use = sum.elems == 0 ? first_use : std::min(sum.first_use, first_use);
  sum.complete = sum.elems == 0 ? complete : std::min(sum.complete, complete);
  sum.elems += elems;
}

/// Fills one buffer's buckets. A bucket closes with the parameter that brings it to the cap or beyond.
class BufferFiller {
 public:
  BufferFiller(const Context& context, Buffer buffer, Count cap_elems, std::vector<GradientBucket>& buckets)
      : context_(context),
        buckets_(buckets),
        buffer_(buffer),
        cap_(cap_elems > 0 ? cap_elems : std::numeric_limits<Count>::max()) {}

  void add(std::size_t index, const BufferedLayer& layer) {
    const BufferedLayer::Tensor& total = layer.totals[buffer_];
    if (total.elems == 0) return;
    if (!total.stands_alone && open_.elems + total.elems < cap_) {
      add(index, total);
      return;
    }
    for (const BufferedLayer::Tensor& tensor : layer.tensors | std::views::reverse) {
      if (tensor.buffer != buffer_) continue;
      if (tensor.stands_alone) close();
      const bool reaches_cap = open_.elems + tensor.elems >= cap_;
      add(index, tensor);
      if (reaches_cap || tensor.stands_alone) close();
    }
  }

  void close() {
    if (open_.elems == 0) return;
    open_.expert = buffer_ >= Buffer::expert;
    if (context_.options.distributed_optimizer) {
      const Count multiple = context_.options.pad_buckets_for_bandwidth ? 65'536 : 128;
      open_.elems = round_up(open_.elems, std::lcm(context_.shard_count(open_.expert), multiple));
    }
    if (buffer_ == Buffer::dense_fp8 || buffer_ == Buffer::expert_fp8) open_.fp8_elems = open_.elems;
    buckets_.push_back(std::exchange(open_, {}));
  }

 private:
  void add(std::size_t index, BufferedLayer::Tensor tensor) {
    tensor.first_use.layer = tensor.complete.layer = index;
    extend(open_, aligned(context_, tensor.elems), tensor.first_use, tensor.complete);
  }

  const Context& context_;
  std::vector<GradientBucket>& buckets_;
  Buffer buffer_;
  Count cap_;
  GradientBucket open_;
};

/// Makes one bucket of those from `first` on.
void coalesce_from(std::vector<GradientBucket>& buckets, std::size_t first) {
  while (buckets.size() > first + 1) {
    const GradientBucket& last = buckets.back();
    extend(buckets[first], last.elems, last.first_use, last.complete);
    buckets[first].fp8_elems += last.fp8_elems;
    buckets.pop_back();
  }
}

}  // namespace

BufferedLayer::BufferedLayer(const Context& context, const LoweredLayer& layer, bool has_tied_copy) {
  const GradientBufferOptions& options = context.options;
  const auto add = [&](const LocalParameter& local, Count pieces) {
    fp8_matrix_elems += local.fp8 ? local.elems / pieces : 0;
    fp8_matrices += local.fp8 ? 1 : 0;
    if (!local.trained()) {
      frozen_bytes +=
          (local.fp8 && options.fp8_param_gather ? options.narrow_bytes(local.elems) : local.bytes()) / pieces;
      return;
    }
    const int buffer =
        (local.experts > 0 && options.experts_apart ? expert : dense) + (local.fp8 && options.fp8_param_gather ? 1 : 0);
    // The stages sum the copies of a tied embedding, so the optimizer must shard them alike. Experts that run one
    // after another all begin within their module's first operator.
    const Tensor& tensor =
        tensors.emplace_back(Tensor{.elems = local.elems / pieces,
                                    .buffer = static_cast<Buffer>(buffer),
                                    .stands_alone = has_tied_copy && options.distributed_optimizer &&
                                                    local.parameter->tie == Parameter::Tie::embedding,
                                    .first_use = {.op = local.first_op},
                                    .complete = {.op = local.per_expert != nullptr ? local.first_op : local.op,
                                                 .after_op = local.parameter->added_later}});
    extend(totals[buffer], aligned(context, tensor.elems), tensor.first_use, tensor.complete);
    totals[buffer].stands_alone |= tensor.stands_alone;
    partial_elems += local.has_partial_gradient ? tensor.elems : 0;
  };
  tensors.reserve(layer.parameters.size());
  for (auto begin = layer.parameters.begin(); begin != layer.parameters.end();) {
    const auto end = std::find_if(begin, layer.parameters.end(),
                                  [&](const LocalParameter& local) { return local.per_expert != begin->per_expert; });
    const Count pieces = begin->per_expert != nullptr ? begin->experts : 1;
    for (Count piece = 0; piece < pieces; ++piece)
      std::for_each(begin, end, [&](const auto& local) { add(local, pieces); });
    begin = end;
  }
  for (const LoweredOp& op : layer.ops) {
    const auto* route = std::get_if<op::Route>(&*op.leaf->op);
    if (route != nullptr && route->balancing_bias) balancing_biases += route->experts;
  }
}

std::vector<GradientBucket> fill_gradient_buckets(const Context& context, std::span<const BufferedLayer* const> layers,
                                                  Count cap_elems, bool coalesced) {
  std::vector<GradientBucket> buckets;
  const auto fill = [&](Buffer buffer) {
    BufferFiller filler(context, buffer, cap_elems, buckets);
    for (std::size_t index = layers.size(); index-- > 0;) filler.add(index, *layers[index]);
    filler.close();
  };
  const auto fill_kind = [&](Buffer plain, Buffer fp8) {
    const std::size_t first = buckets.size();
    if (context.options.fp8_param_gather) fill(fp8);
    const std::size_t fp8_end = buckets.size();
    fill(plain);
    // What is not FP8 travels with the last FP8 bucket.
    if (fp8_end > first) coalesce_from(buckets, fp8_end - 1);
    if (coalesced) coalesce_from(buckets, first);
  };
  fill_kind(Buffer::dense, Buffer::dense_fp8);
  if (context.options.experts_apart) fill_kind(Buffer::expert, Buffer::expert_fp8);
  return buckets;
}

void write_reduction(BlockBuilder& block, const Context& context, const GradientBucket& bucket, Slot slot) {
  const GradientBufferOptions& options = context.options;
  const DType dtype = context.gradient_dtype();
  const Count bytes = bucket.elems * bytes_of(dtype);
  if (options.checks_for_nan) {
    block.compute("check gradients for NaN", ElementwiseKernel{bytes});
    block.synchronize();
  }
  if (context.replica_count(false) > 1 && !options.average_in_collective && !options.per_token_loss) {
    block.compute("scale gradients", ElementwiseKernel{2 * bytes});
  }
  const std::string_view label = bucket.expert ? "expert gradients" : "gradients";
  if (!options.distributed_optimizer)
    return block.all_reduce(label, context.replicas(bucket.expert), dtype, bucket.elems, slot);
  const Count shard = bucket.elems / context.shard_count(bucket.expert);
  block.reduce_scatter(label, context.shards(bucket.expert), dtype, shard, slot);
  if (const auto& instances = context.groups.instances)
    block.all_reduce("gradients across instances", instances->across.at(bucket.expert ? 1 : 0), dtype, shard, slot,
                     slot);
}

void write_gather(BlockBuilder& block, const Context& context, const GradientBucket& bucket, Slot slot) {
  const auto gather = [&](DType dtype, Count elems) {
    if (elems == 0) return;
    block.all_gather(bucket.expert ? "expert parameters" : "parameters", context.shards(bucket.expert), dtype,
                     elems / context.shard_count(bucket.expert), slot);
  };
  gather(DType::uint8, bucket.fp8_elems / (context.options.nvfp4 ? 2 : 1));
  gather(context.options.optimizer.weight_dtype, bucket.elems - bucket.fp8_elems);
}

}  // namespace tutti::gradient_buffers
