#pragma once

#include <span>
#include <vector>

#include "frameworks/megatron/parameters.hpp"

namespace tutti::megatron {

/// A point in a chunk's forward pass.
struct Place {
  std::size_t section = 0;
  Use use;

  auto operator<=>(const Place&) const = default;
};

/// Gradients that are reduced in one call, and the parameters that are gathered in their place.
struct GradientBucket {
  Count elems = 0;      ///< With padding.
  Count fp8_elems = 0;  ///< Those of `elems` whose parameters are FP8.
  bool expert = false;
  /// Of its parameters. The backward pass completes the bucket when it gets back there.
  Place first_use;
};

/// A chunk's buckets: the dense ones and then the experts', each from the chunk's end to its start. `cap_elems` is 0
/// for no limit. With `coalesced`, each of the two kinds goes out as one call.
std::vector<GradientBucket> fill_gradient_buckets(const Context& context,
                                                  std::span<const SectionParameters* const> sections, Count cap_elems,
                                                  bool coalesced);

void emit_gradient_reduction(BlockBuilder& block, const Context& context, const GradientBucket& bucket, Slot slot);
void emit_parameter_gather(BlockBuilder& block, const Context& context, const GradientBucket& bucket, Slot slot);

}  // namespace tutti::megatron
