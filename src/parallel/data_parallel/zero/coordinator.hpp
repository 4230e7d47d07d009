#pragma once

#include <span>
#include <vector>

#include "parallel/data_parallel/zero/engine.hpp"
#include "parallel/data_parallel/zero/module_walk.hpp"

namespace tutti::zero {

/// Decides which parameters stage 3 gathers and drops at each module. It knows nothing of workloads.
///
/// ZeRO records the modules that the first micro-batch enters, and from then on prefetches along a queue of the
/// parameters' uses. It decides whether to drop a parameter only once for each place, in the second micro-batch, when
/// fewer parameters may be present than later. So the constructor plays that micro-batch. Every one after it starts
/// and ends with just the persistent parameters present, and they are all alike.
class Coordinator {
 public:
  /// The parameters of the two gathers that entering a module may start. Valid until the next entry.
  struct Gathers {
    std::span<const std::size_t> needed;
    std::span<const std::size_t> prefetched;
  };

  Coordinator(const Engine& engine, const ModuleWalk& walk);

  bool is_persistent(std::size_t parameter) const { return states_[parameter].persistent; }

  // To be called in the order of the walk, for one steady micro-batch.
  Gathers enter(const Visit& module);
  /// The parameters that are dropped. Valid until the next call.
  std::span<const std::size_t> leave(const Visit& module);
  /// Recomputation hands the frozen parameters that it meets to the module that backward is in. They stay until that is
  /// left, and are then dropped however soon they are needed again.
  void set_recomputing(bool recomputing) { recomputing_ = recomputing; }
  std::span<const std::size_t> leave_recomputing_module();
  std::span<const std::size_t> end_backward();

 private:
  struct Use {
    std::size_t parameter = 0;
    Count entry = 0;
    Count next_entry = -1;  ///< Of the same parameter; -1 if there is none.
  };
  struct State {
    bool persistent = false;
    bool present = false;  ///< Or in flight.
    bool recomputed = false;
    Count mark = -1;  ///< The entry of its last use that has left the queue.
    Count next_entry = -1;
  };

  void mark_persistent_parameters();
  void record_trace();
  void play_second_microbatch();
  void start_microbatch();
  void gather(std::size_t parameter, std::vector<std::size_t>& list);
  void drop(std::size_t parameter);
  std::size_t pop_use();
  bool is_reused_soon(const Visit& module, std::size_t parameter) const;

  const Engine* engine_;
  const ModuleWalk* walk_;
  std::vector<State> states_;
  std::vector<Use> uses_;
  std::vector<const Visit*> entries_;
  std::vector<Count> elems_before_;  ///< For each entry, the elements of the uses before it, without leaf modules.
  std::vector<Count> starts_;        ///< For each parameter and for the end, the elements of the parameters before it.
  std::vector<bool> drops_;          ///< For each parameter of each module left, in order.

  bool recomputing_ = false;
  std::vector<std::size_t> recomputed_;
  Count entry_ = 0;
  Count live_ = 0;
  std::size_t queue_head_ = 0;
  std::size_t uses_met_ = 0;
  std::size_t decisions_met_ = 0;
  std::vector<std::size_t> needed_;
  std::vector<std::size_t> prefetched_;
  std::vector<std::size_t> dropped_;
};

}  // namespace tutti::zero
