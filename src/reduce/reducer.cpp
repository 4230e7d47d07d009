#include "tutti/reduce/reducer.hpp"

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "base/fail.hpp"
#include "reduce/agreement.hpp"
#include "reduce/tensor_access.hpp"

namespace tutti {

struct Reduction::State {
  State(const ReducePlan& its_plan, std::function<void()> callback)
      : plan(its_plan),
        on_end(std::move(callback)),
        tensors(PlanLayout::of(plan).tensors.size()),
        is_ready(tensors.size()) {}

  void await(const ReduceBucket& bucket) {
    std::unique_lock lock(mutex);
    for (const std::size_t index : bucket.tensors) {
      changed.wait(lock, [&] { return is_ready[index] || is_closed; });
      if (!is_ready[index]) fail("{} was never handed to the reducer", PlanLayout::of(plan).tensors[index].name);
    }
  }

  // No more tensors will come.
  void close() {
    const std::lock_guard lock(mutex);
    is_closed = true;
    changed.notify_all();
  }

  void await_end() {
    close();
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return has_ended; });
  }

  void end(ReduceOutcome result, std::exception_ptr failure) {
    {
      const std::lock_guard lock(mutex);
      outcome = result;
      error = std::move(failure);
      has_ended = true;
      changed.notify_all();
    }
    if (on_end) std::exchange(on_end, {})();
  }

  const ReducePlan plan;
  std::function<void()> on_end;

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<TensorData> tensors;  // An entry does not change once it is ready.
  std::vector<bool> is_ready;
  ClaimedMemory memory;
  bool is_closed = false;
  bool has_ended = false;
  ReduceOutcome outcome;
  std::exception_ptr error;
};

// Calls take turns in the order in which they were made, whichever thread runs them.
class Reducer::Progress {
 public:
  Progress(std::unique_ptr<Network> network, ReducerOptions options)
      : network_(std::move(network)), node_(*network_, std::move(options)), pipeline_(*network_, node_) {}

  ~Progress() {
    node_.cancel();
    {
      const std::lock_guard lock(mutex_);
      is_closing_ = true;
      for (const Started& started : queue_) {
        if (started.state) started.state->close();
      }
      work_changed_.notify_all();
    }
    if (thread_.joinable()) thread_.join();
    node_.leave("it has closed its reducer");
  }

  bool is_inherited() const { return ::getpid() != process_; }

  void check_root(const PlanLayout& layout) const {
    if (layout.root >= pipeline_.size()) fail("root {}: there are only {} ranks", *layout.root, pipeline_.size());
  }

  std::vector<std::string> warnings(const PlanLayout& layout) {
    if (layout.presum || layout.root || layout.buckets.empty() || has_warned_.exchange(true)) return {};
    const double ratio = traffic_over_ring(node_.places());
    if (ratio <= 2) return {};
    return {
        fmt::format("a node sends {:.1f} times the bytes of a ring all-reduce, since each rank's values cross the "
                    "network; presum sends one sum for each node, but the last bits then depend on placement",
                    ratio)};
  }

  ReduceOutcome run(const PlanLayout& layout, std::span<const TensorData> tensors) {
    const Turn turn(*this, take_ticket());
    return run_buckets(layout, tensors, nullptr);
  }

  void decline(const std::string& reason) {
    const Turn turn(*this, take_ticket());
    guarded([&] { announce_refusal(pipeline_, reason); });
  }

  /// Without a state, the turn goes to announcing `refusal`.
  void start(std::shared_ptr<Reduction::State> state, std::string refusal = {}) {
    const std::lock_guard lock(mutex_);
    if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
    queue_.push_back({std::move(state), std::move(refusal), tickets_++});
    work_changed_.notify_all();
  }

 private:
  struct Started {
    std::shared_ptr<Reduction::State> state;
    std::string refusal;
    std::uint64_t ticket = 0;
  };

  class Turn {
   public:
    Turn(Progress& progress, std::uint64_t ticket) : progress_(progress) {
      std::unique_lock lock(progress.mutex_);
      progress.turn_changed_.wait(lock, [&] { return progress.turn_ == ticket; });
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      const std::lock_guard lock(progress_.mutex_);
      ++progress_.turn_;
      progress_.turn_changed_.notify_all();
    }

   private:
    Progress& progress_;
  };

  std::uint64_t take_ticket() {
    const std::lock_guard lock(mutex_);
    return tickets_++;
  }

  // An error here leaves the ranks out of step for good.
  void guarded(const std::function<void()>& action) {
    if (failure_) fail<TransportError>("the reducer failed earlier: {}", *failure_);
    try {
      action();
    } catch (const std::exception& error) {
      failure_ = error.what();
      node_.leave(*failure_);
      throw;
    }
  }

  ReduceOutcome run_buckets(const PlanLayout& layout, std::span<const TensorData> tensors, Reduction::State* state) {
    std::optional<std::string> disagreement;
    std::int64_t overflowed = ReducePipeline::no_overflow;
    guarded([&] {
      disagreement = find_disagreement(pipeline_, layout);
      if (disagreement) return;
      for (const ReduceBucket& bucket : layout.buckets) {
        if (state != nullptr) state->await(bucket);
        overflowed = std::min(overflowed, pipeline_.run(layout, bucket, tensors));
      }
      if (layout.rounds_to_fp16) overflowed = pipeline_.least({overflowed})[0];
    });
    if (disagreement) throw TransportError(*disagreement);
    if (overflowed == ReducePipeline::no_overflow) return {};
    return {static_cast<std::size_t>(overflowed)};
  }

  std::optional<Started> next_started() {
    std::unique_lock lock(mutex_);
    work_changed_.wait(lock, [&] { return is_closing_ || !queue_.empty(); });
    return queue_.empty() ? std::nullopt : std::optional(queue_.front());
  }

  void serve() {
    while (const std::optional<Started> started = next_started()) {
      Reduction::State* state = started->state.get();
      ReduceOutcome outcome;
      std::exception_ptr error;
      try {
        const Turn turn(*this, started->ticket);
        if (state != nullptr) {
          outcome = run_buckets(PlanLayout::of(state->plan), state->tensors, state);
        } else {
          guarded([&] { announce_refusal(pipeline_, started->refusal); });
        }
      } catch (...) {
        error = std::current_exception();
      }
      if (state != nullptr) state->end(outcome, std::move(error));
      const std::lock_guard lock(mutex_);
      queue_.pop_front();
    }
  }

  const pid_t process_ = ::getpid();
  std::unique_ptr<Network> network_;
  SharedNode node_;
  ReducePipeline pipeline_;
  std::optional<std::string> failure_;  // Like the three above, for whoever has the turn.
  std::atomic<bool> has_warned_ = false;

  std::mutex mutex_;
  std::condition_variable work_changed_;
  std::condition_variable turn_changed_;
  std::deque<Started> queue_;
  std::uint64_t tickets_ = 0;
  std::uint64_t turn_ = 0;
  bool is_closing_ = false;
  std::thread thread_;
};

Reduction::~Reduction() {
  if (state_) state_->await_end();
}

void Reduction::ready(std::size_t tensor, TensorData data) {
  const PlanLayout& layout = PlanLayout::of(state_->plan);
  if (tensor >= layout.tensors.size()) fail("tensor {}: the plan has only {}", tensor, layout.tensors.size());
  const std::lock_guard lock(state_->mutex);
  if (state_->is_ready[tensor]) fail("{} was handed to the reducer twice", layout.tensors[tensor].name);
  state_->memory.claim(layout, tensor, data);
  state_->tensors[tensor] = std::move(data);
  state_->is_ready[tensor] = true;
  state_->changed.notify_all();
}

ReduceOutcome Reduction::wait() {
  state_->await_end();
  if (state_->error) std::rethrow_exception(state_->error);
  return state_->outcome;
}

Reducer::Reducer(std::unique_ptr<Network> network, ReducerOptions options) {
  if (!network) fail("a reducer needs a network");
  progress_ = std::make_unique<Progress>(std::move(network), std::move(options));
}

// A forked child has neither the thread nor the shared memory, and must not speak for its parent.
Reducer::~Reducer() {
  if (progress_->is_inherited()) std::ignore = progress_.release();
}

ReduceOutcome Reducer::run(const ReducePlan& plan, std::span<const TensorData> tensors) {
  try {
    progress_->check_root(PlanLayout::of(plan));
    check_all_tensor_data(PlanLayout::of(plan), tensors);
  } catch (const InputError& error) {
    decline(error.what());
    throw;
  }
  return progress_->run(PlanLayout::of(plan), tensors);
}

Reduction Reducer::start(const ReducePlan& plan, std::function<void()> on_end) {
  try {
    progress_->check_root(PlanLayout::of(plan));
  } catch (const InputError& error) {
    // Not `decline`, which would wait for earlier runs whose tensors this thread may have yet to hand over.
    progress_->start(nullptr, error.what());
    throw;
  }
  auto state = std::make_shared<Reduction::State>(plan, std::move(on_end));
  progress_->start(state);
  return Reduction(std::move(state));
}

std::vector<std::string> Reducer::warnings(const ReducePlan& plan) { return progress_->warnings(PlanLayout::of(plan)); }

void Reducer::decline(const std::string& reason) { progress_->decline(reason); }

}  // namespace tutti
