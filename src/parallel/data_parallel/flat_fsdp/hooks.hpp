#pragma once

#include "parallel/data_parallel/flat_fsdp/wrapping.hpp"

namespace tutti::flat_fsdp {

/// What FSDP does around its units during one micro-batch, with the state that it keeps for each.
class Hooks {
 public:
  /// The arguments must outlive it.
  Hooks(const Wrapping& wrapping, const FlatFsdpGroups& groups, const FlatFsdpOptions& options, Position position,
        BlockBuilder& block);

  /// Gathers ahead of time. The host runs ahead of the device, so the next unit's gather runs beside this one.
  void prefetch(std::size_t unit);
  void before_forward(std::size_t unit);
  void after_forward(std::size_t unit);

  /// Takes the state that the forward pass leaves, without running it.
  void begin_backward();
  void before_backward(std::size_t unit);
  void after_backward(std::size_t unit);
  void end_backward();

 private:
  struct State {
    bool gathered = false;
    bool in_flight = false;
    bool in_backward = false;
    bool awaits_backward = false;
  };

  bool syncs() const { return position_.last || !options_.no_sync; }
  bool reshards_after_forward(std::size_t unit) const { return options_.reshards && unit + 1 < units_.size(); }
  Count gathered_bytes(std::size_t unit) const;
  Slot posted(Slot slot) const { return options_.overlaps ? slot : no_slot; }
  void await(std::size_t unit);
  void reshard(std::size_t unit);
  void prefetch_for_backward(std::size_t unit);
  void reduce(const FlatParameter& unit);

  const std::vector<FlatParameter>& units_;
  const FlatFsdpGroups& groups_;
  const FlatFsdpOptions& options_;
  Position position_;
  BlockBuilder& block_;
  std::vector<State> states_;
  bool backward_ = false;
  Count reducing_bytes_ = 0;  ///< The input of the reduce-scatter in flight.
};

}  // namespace tutti::flat_fsdp
