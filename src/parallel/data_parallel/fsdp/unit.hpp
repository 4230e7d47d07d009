#pragma once

#include "parallel/data_parallel/fsdp/fsdp.hpp"

namespace tutti {

/// The parameters that are gathered and reduced together, on one tensor-parallel rank.
struct FsdpGroup {
  bool of_experts = false;
  Count shards = 1;
  Count shard_elems = 0;    ///< With the padding of each tensor.
  Count fp8_elems = 0;      ///< Those of `shard_elems` that are gathered as fp8.
  Count trained_elems = 0;  ///< Those that have gradients.
  Count stored_bytes = 0;   ///< Of the shards.
  Count trained_bytes = 0;
  Count tensors = 0;
  Count trained_tensors = 0;
  /// Sizes of the tensors of which each tensor-parallel rank holds a partial gradient.
  std::vector<Count> partial_gradients;
};

/// What one call of fully_shard wraps.
struct FsdpUnit {
  std::vector<FsdpGroup> groups;  ///< With ep, the experts' comes last.
  bool has_backward = false;
  bool input_needs_gradient = true;  ///< False only for a decoder layer.
  bool reshards = true;              ///< After forward.

  Count total(Count FsdpGroup::* field) const;
  /// Of its unsharded gradients.
  Count whole_elems() const;
};

/// The first dimension is padded to a multiple of the shards.
Count padded_shard(const LocalParameter& local, const Layout& layout, const FsdpOptions& options);

/// A chunk's layers in their units.
class FsdpUnits {
 public:
  using Layers = std::span<const LoweredLayer* const>;

  /// A unit that is not the root, with the layers that run inside it.
  struct Member {
    const FsdpUnit* unit = nullptr;
    Layers layers;
  };

  FsdpUnits(const Chunk& chunk, const Layout& layout, const FsdpOptions& options);
  FsdpUnits(const FsdpUnits&) = delete;
  FsdpUnits& operator=(const FsdpUnits&) = delete;
  ~FsdpUnits() = default;

  /// Null beyond either end.
  const FsdpUnit* at(Count index) const {
    return index < 0 || index >= std::ssize(members) ? nullptr : members[index].unit;
  }
  /// The root and the members, in the order of the forward pass.
  std::vector<const FsdpUnit*> all() const;

  /// Calls `write(block, member, before, after)` for each member. Those that are alike, and whose neighbours are too,
  /// share a block.
  template <typename Write>
  void run_members(Workload& workload, BlockBuilder& block, bool backward, const Write& write) const {
    std::map<std::array<const FsdpUnit*, 3>, BlockId> written;
    for (Count step = 0; step < std::ssize(members); ++step) {
      const Count index = backward ? std::ssize(members) - 1 - step : step;
      const auto [known, is_new] = written.try_emplace({at(index - 1), at(index), at(index + 1)});
      if (is_new) {
        BlockBuilder own(workload);
        write(own, members[index], at(index - 1), at(index + 1));
        known->second = own.finish();
      }
      block.run(known->second);
    }
  }

  const FsdpUnit* root = nullptr;
  Layers leading;  ///< Outside the members, as are the next.
  Layers trailing;
  std::vector<Member> members;

  /// With the chunked loss, on the chunk that has the output.
  struct Head {
    const LoweredLayer* layer = nullptr;  ///< Which is in none of the lists above.
    const FsdpUnit* unit = nullptr;
    FsdpUnit own;     ///< The unit with only the head's gradient.
    FsdpUnit others;  ///< And with those of the backward pass.
  };
  std::optional<Head> head;

 private:
  std::deque<FsdpUnit> units_;
};

}  // namespace tutti
