#include "support/threads.hpp"

#include <algorithm>
#include <thread>

#include "base/fail.hpp"
#include "support/shared_process.hpp"
#include "transport/host/host_backend.hpp"
#include "transport/watchdog/diagnosis.hpp"
#include "transport/watched_transport.hpp"

namespace tutti {
namespace {

// Thrown in the ranks of a run whose cause of failure is already known.
class RunStopped : public TransportError {
 public:
  using TransportError::TransportError;
};

// The calling thread keeps the deadlines.
class ThreadRun {
 public:
  using OpenBackend = std::function<std::unique_ptr<Backend>(int rank, SharedProcess& process)>;

  ThreadRun(const ThreadWorld& world, std::string_view name) : world_(world), name_(name), hosts_(world.hosts) {
    if (world.ranks < 1 || (!hosts_.empty() && std::ssize(hosts_) != world.ranks)) {
      fail("a world of {} ranks cannot have {} host names", world.ranks, hosts_.size());
    }
    hosts_.resize(world.ranks, "localhost");
    for (int rank = 0; rank < world.ranks; ++rank) ranks_.emplace_back(*this, rank);
  }

  void run(const OpenBackend& open, const std::function<void(Transport&)>& body) {
    {
      std::vector<std::jthread> threads;
      threads.reserve(ranks_.size());
      for (Rank& rank : ranks_) threads.emplace_back([&] { serve(rank, open, body); });
      run_watchdog();
    }
    if (error_) std::rethrow_exception(error_);
    if (stopped_) throw TransportError("a rank gave up on calls that were in flight");
    const std::string disagreement = find_disagreement(rank_statuses(), true);
    if (!disagreement.empty()) throw TransportError(disagreement);
  }

 private:
  struct Rank final : Faults {
    Rank(ThreadRun& owner, int number) : run(owner), rank(number) {}

    void raise(const std::string& message) override {
      run.report_error<TransportError>(rank, {RankError::Kind::failed_call, message});
      abandon();
      throw RunStopped(message);
    }
    bool abandon() override {
      run.stop();
      try {
        backend->synchronize();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its calls fail because they were stopped.
      }
      return true;
    }
    void on_fault(std::function<void(std::string_view)> /*keep*/) override {}

    ThreadRun& run;
    int rank;
    FlightRecorder recorder;
    StallClock clock;
    Backend* backend = nullptr;  // Other threads read it under the run's lock.
  };

  void serve(Rank& rank, const OpenBackend& open, const std::function<void(Transport&)>& body) {
    std::unique_ptr<Backend> backend;
    std::unique_ptr<Transport> transport;
    try {
      backend = open(rank.rank, process_);
      publish(rank, backend.get());
      transport = make_watched_transport(
          {name_, rank.rank, hosts_, world_.timeout_seconds, backend.get(), &process_, &rank.recorder, &rank});
      body(*transport);
      transport->synchronize();
    } catch (const RunStopped&) {
      stop();
    } catch (...) {
      keep_first(std::current_exception());
      stop();
    }
    transport.reset();
    publish(rank, nullptr);
    backend.reset();
    const std::lock_guard lock(mutex_);
    ++ended_;
    changed_.notify_all();
  }

  void run_watchdog() {
    constexpr std::chrono::duration<double> tick{0.02};
    std::unique_lock lock(mutex_);
    while (!changed_.wait_for(lock, tick, [this] { return ended_ == world_.ranks; })) {
      for (Rank& rank : ranks_) {
        const std::string failure = rank.backend != nullptr ? rank.backend->failure() : "";
        const bool stalled = rank.clock.waited(rank.recorder, tick.count()) > world_.timeout_seconds;
        lock.unlock();
        if (!failure.empty()) report_error<TransportError>(rank.rank, {RankError::Kind::failed_call, failure});
        if (stalled) report_error<TimeoutError>(rank.rank, {RankError::Kind::stalled, {}});
        lock.lock();
      }
    }
  }

  template <typename Kind>
  void report_error(int rank, RankError error) {
    std::vector<RankStatus> all = rank_statuses();
    all[rank].error = std::move(error);
    const std::string message = diagnose_fault(all, world_.timeout_seconds).message;
    {
      const std::lock_guard lock(mutex_);
      if (!stopped_ && !error_) error_ = std::make_exception_ptr(Kind(message));
    }
    stop();
  }

  void keep_first(const std::exception_ptr& error) {
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = error;
  }

  void stop() {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    process_.cancel();
    for (const Rank& rank : ranks_) {
      if (rank.backend != nullptr) rank.backend->abort();
    }
  }

  void publish(Rank& rank, Backend* backend) {
    const std::lock_guard lock(mutex_);
    rank.backend = backend;
  }

  std::vector<RankStatus> rank_statuses() const {
    std::vector<RankStatus> all;
    all.reserve(ranks_.size());
    for (const Rank& rank : ranks_) all.push_back({.host = hosts_[rank.rank], .record = rank.recorder.record()});
    return all;
  }

  const ThreadWorld& world_;
  std::string_view name_;
  std::vector<std::string> hosts_;
  SharedProcess process_;
  std::deque<Rank> ranks_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int ended_ = 0;
  bool stopped_ = false;
  std::exception_ptr error_;
};

}  // namespace

void run_on_threads(const ThreadWorld& world, const std::function<void(Transport&)>& body) {
  const auto open = [&](int rank, SharedProcess& process) {
    HostSettings settings{.local_ranks = world.ranks};
    if (world.before) settings.before = [&world, rank](Call& call) { world.before(rank, call); };
    if (world.after) settings.after = [&world, rank](const Call& call) { world.after(rank, call); };
    return make_host_backend(process, std::move(settings));
  };
  ThreadRun(world, "threads").run(open, body);
}

void run_backend_on_threads(const ThreadWorld& world, std::string_view name,
                            const std::function<std::unique_ptr<Backend>(int rank, Store& store)>& open,
                            const std::function<void(Transport&)>& body) {
  ThreadRun(world, name).run(open, body);
}

}  // namespace tutti
