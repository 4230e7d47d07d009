#include "frameworks/megatron/gradient_buckets.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/numbers.hpp"

namespace tutti::megatron {
namespace {

/// Fills one buffer's buckets. A bucket closes with the parameter that brings it to the cap or beyond.
class BufferFiller {
 public:
  BufferFiller(const Context& context, Buffer buffer, Count cap_elems, std::vector<GradientBucket>& buckets)
      : buckets_(buckets),
        buffer_(buffer),
        cap_(cap_elems > 0 ? cap_elems : std::numeric_limits<Count>::max()),
        alignment_(parameter_alignment(context)) {
    if (!context.distributed_optimizer()) return;
    end_multiple_ = std::lcm(context.replica_count(buffer >= expert_buffer),
                             Count{context.settings.pad_buckets_for_bandwidth ? 65'536 : 128});
  }

  void add(std::size_t index, const SectionParameters& section) {
    const SectionParameters::Total& total = section.totals[buffer_];
    if (total.aligned_elems == 0) return;
    if (!section.has_one_alone && filled_ + total.aligned_elems < cap_) {
      extend(total.aligned_elems, {index, total.first_use});
      return;
    }
    for (auto parameter = section.list.rbegin(); parameter != section.list.rend(); ++parameter) {
      if (parameter->buffer != buffer_) continue;
      if (parameter->stands_alone) close();
      const bool reaches_cap = filled_ + parameter->elems >= cap_;
      extend(round_up(parameter->elems, alignment_), {index, parameter->use});
      if (reaches_cap || parameter->stands_alone) close();
    }
  }

  void close() {
    if (filled_ == 0) return;
    const Count elems = round_up(filled_, end_multiple_);
    const bool fp8 = buffer_ == dense_fp8_buffer || buffer_ == expert_fp8_buffer;
    buckets_.push_back({elems, fp8 ? elems : 0, buffer_ >= expert_buffer, first_use_});
    filled_ = 0;
  }

 private:
  void extend(Count elems, Place place) {
    first_use_ = filled_ == 0 ? place : std::min(first_use_, place);
    filled_ += elems;
  }

  std::vector<GradientBucket>& buckets_;
  Buffer buffer_;
  Count cap_;
  Count alignment_;
  Count end_multiple_ = 1;
  Count filled_ = 0;
  Place first_use_;
};

/// Makes one bucket of those from `first` on.
void coalesce_from(std::vector<GradientBucket>& buckets, std::size_t first) {
  while (buckets.size() > first + 1) {
    const GradientBucket& last = buckets.back();
    buckets[first].elems += last.elems;
    buckets[first].fp8_elems += last.fp8_elems;
    buckets[first].first_use = std::min(buckets[first].first_use, last.first_use);
    buckets.pop_back();
  }
}

}  // namespace

std::vector<GradientBucket> fill_gradient_buckets(const Context& context,
                                                  std::span<const SectionParameters* const> sections, Count cap_elems,
                                                  bool coalesced) {
  std::vector<GradientBucket> buckets;
  const auto fill = [&](Buffer buffer) {
    BufferFiller filler(context, buffer, cap_elems, buckets);
    for (std::size_t index = sections.size(); index-- > 0;) filler.add(index, *sections[index]);
    filler.close();
  };
  const auto fill_kind = [&](Buffer plain, Buffer fp8) {
    const std::size_t first = buckets.size();
    if (context.settings.fp8_param_gather) fill(fp8);
    const std::size_t fp8_end = buckets.size();
    fill(plain);
    // What is not FP8 travels with the last FP8 bucket.
    if (fp8_end > first) coalesce_from(buckets, fp8_end - 1);
    if (coalesced) coalesce_from(buckets, first);
  };
  fill_kind(dense_buffer, dense_fp8_buffer);
  if (experts_apart(context.job)) fill_kind(expert_buffer, expert_fp8_buffer);
  return buckets;
}

void emit_gradient_reduction(BlockBuilder& block, const Context& context, const GradientBucket& bucket, Slot slot) {
  const Settings& settings = context.settings;
  const Count bytes = bucket.elems * bytes_of(settings.gradient_dtype);
  if (settings.checks_for_nan) {
    block.compute("check gradients for NaN", ElementwiseKernel{bytes});
    block.synchronize();
  }
  if (context.replica_count(false) > 1 && !settings.average_in_collective && !settings.per_token_loss) {
    block.compute("scale gradients", ElementwiseKernel{2 * bytes});
  }
  const std::string_view label = bucket.expert ? "expert gradients" : "gradients";
  const GroupId group = context.replicas(bucket.expert);
  if (context.distributed_optimizer()) {
    block.reduce_scatter(label, group, settings.gradient_dtype, bucket.elems / context.replica_count(bucket.expert),
                         slot);
  } else {
    block.all_reduce(label, group, settings.gradient_dtype, bucket.elems, slot);
  }
}

void emit_parameter_gather(BlockBuilder& block, const Context& context, const GradientBucket& bucket, Slot slot) {
  const auto gather = [&](DType dtype, Count elems) {
    if (elems == 0) return;
    block.all_gather(bucket.expert ? "expert parameters" : "parameters", context.replicas(bucket.expert), dtype,
                     elems / context.replica_count(bucket.expert), slot);
  };
  gather(DType::uint8, bucket.fp8_elems);
  gather(context.job.dtype(), bucket.elems - bucket.fp8_elems);
}

}  // namespace tutti::megatron
