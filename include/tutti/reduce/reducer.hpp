#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tutti/base/error.hpp"
#include "tutti/reduce/network.hpp"
#include "tutti/reduce/plan.hpp"

namespace tutti {

/// Where a tensor of a plan lies in host memory.
struct TensorData {
  void* data = nullptr;        ///< Null if this rank has no gradient for it: it adds zeros and gets nothing.
  std::vector<Count> strides;  ///< In elements. Empty if contiguous.
};

struct ReduceOutcome {
  /// The same on every rank: the index of a tensor in which a finite value became infinite on being rounded to fp16.
  std::optional<std::size_t> overflowed;
};

struct ReducerOptions {
  /// For each wait on a rank of the same node. A rank that has died is noticed sooner.
  double timeout_seconds = 600;
  /// Ranks share memory only if they are on one machine and give the same text here.
  std::string node;
  /// Called about 20 times a second during long waits within the node. It may throw to give up, as after Ctrl-C.
  std::function<void()> while_waiting;
};

/// One run of a plan on the progress thread. Destroying it with tensors still to come fails the reducer; otherwise
/// that waits for its end.
class Reduction {
 public:
  Reduction(Reduction&&) noexcept = default;
  Reduction& operator=(Reduction&&) = delete;
  ~Reduction();

  /// Hands over a tensor, from any thread. Its memory is the reducer's until the run has ended.
  void ready(std::size_t tensor, TensorData data);
  /// Throws what ended the run, or InputError, naming it, if a tensor was never handed over.
  ReduceOutcome wait();

 private:
  friend class Reducer;
  struct State;
  explicit Reduction(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// Reduces tensors in place: through shared memory within a node, and over the network between nodes. Every rank
/// constructs one, and then makes the same calls in the same order.
///
/// If the ranks' plans differ, each gets a TransportError that names the tensor; nothing has been changed, and the
/// reducer can still be used. After any other failure of a run, its tensors are partly reduced and every later call
/// throws.
class Reducer {
 public:
  explicit Reducer(std::unique_ptr<Network> network, ReducerOptions options = {});
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  /// Runs that have not ended fail.
  ~Reducer();

  /// Runs the plan on this thread, after the runs already started.
  ReduceOutcome run(const ReducePlan& plan, std::span<const TensorData> tensors);

  /// Each bucket runs on the progress thread once its tensors are ready and the buckets before it have ended.
  /// `on_end` is called on that thread when `wait` would no longer block, and must not throw. A plan that is refused
  /// counts as a call of `decline`.
  Reduction start(const ReducePlan& plan, std::function<void()> on_end = {});

  /// What to tell the user before the plan runs on these ranks: that without `presum` a node would send more than twice
  /// a ring's bytes. A reducer gives a warning only once. No other rank takes part.
  std::vector<std::string> warnings(const ReducePlan& plan);

  /// Takes the place of a call that this rank cannot make, so that the others get `reason` as an error at once.
  void decline(const std::string& reason);

 private:
  class Progress;
  std::unique_ptr<Progress> progress_;
};

}  // namespace tutti
