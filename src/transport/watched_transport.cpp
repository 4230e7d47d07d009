#include "transport/watched_transport.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "transport/call_check.hpp"
#include "transport/tree_control.hpp"

namespace tutti {
namespace {

class WatchedRequest final : public Posted {
 public:
  WatchedRequest(Request inner, const Watcher& watcher, const GroupLog& log, Collective op)
      : inner_(std::move(inner)), watcher_(watcher), log_(log), activity_(name_of(op).data()) {}
  WatchedRequest(const WatchedRequest&) = delete;
  // Its buffers are about to go too.
  ~WatchedRequest() override {
    if (!seen_ending_ && std::uncaught_exceptions() > 0) watcher_.faults.abandon();
  }

  void wait() override {
    watcher_.wait(&log_, activity_, [this] { inner_->wait(); });
    seen_ending_ = true;
  }
  void wait_on_host() override {
    watcher_.wait(&log_, activity_, [this] { inner_->wait_on_host(); });
    seen_ending_ = true;
  }
  bool ended() override {
    return seen_ending_ = watcher_.wait(&log_, activity_, [this] { return inner_->ended(); });
  }
  double seconds() override { return finished().seconds(); }
  double start_seconds_since(const Event& mark) override { return finished().start_seconds_since(mark); }

  const Request& inner() const { return inner_; }

 private:
  Posted& finished() {
    if (!ended()) fail<Error>("{} has no time yet, since it has not ended", activity_);
    return *inner_;
  }

  Request inner_;
  Watcher watcher_;
  const GroupLog& log_;
  const char* activity_;
  bool seen_ending_ = false;
};

class WatchedCommunicator final : public Communicator {
 public:
  WatchedCommunicator(const GroupSpec& group, Backend& backend, const Watcher& watcher, GroupLog& log)
      : Communicator(group.members, group.position),
        watcher_(watcher),
        log_(log),
        inner_(watcher.wait(&log, "the set-up", [&] { return backend.open(group); })) {}
  WatchedCommunicator(const WatchedCommunicator&) = delete;
  ~WatchedCommunicator() override {
    if (std::uncaught_exceptions() > 0 && !watcher_.faults.abandon()) {
      [[maybe_unused]] const Communicator* still_in_use = inner_.release();
      return;
    }
    const FlightRecorder::Waiting waiting(watcher_.recorder, &log_, "the last calls");
    inner_.reset();
  }

  // A small call over shared memory slows down once the stores between two sends overflow the core's store queue, and
  // saved registers are most of those. So this path is one frame here, and few or none below.
  [[gnu::flatten]] void run(const Call& call) override {
    admit(call);
    watcher_.wait(&log_, nullptr, [&] { inner_->run(call); });
  }

  void run_batch(std::span<const Call> calls) override {
    admit(calls);
    watcher_.wait(&log_, batch_name(calls), [&] { inner_->run_batch(calls); });
  }

  Request post(const Call& call, std::span<const Request> after) override {
    admit(call);
    return wrap(watcher_.wait(&log_, nullptr, [&] { return inner_->post(call, unwrap(after)); }), call.op);
  }

  Request post_batch(std::span<const Call> calls, std::span<const Request> after) override {
    admit(calls);
    return wrap(watcher_.wait(&log_, batch_name(calls), [&] { return inner_->post_batch(calls, unwrap(after)); }),
                calls.empty() ? Collective::send : calls.back().op);
  }

 private:
  void admit(const Call& call) {
    if (!is_plainly_valid(call)) check_call(call, rank(), size());
    if (is_point_to_point(call.op)) return log_.note_message(call, members()[call.peer]);
    log_.note_collective(call);
  }

  void admit(std::span<const Call> calls) {
    check_batch(calls, rank(), size());
    for (const Call& call : calls) log_.note_message(call, members()[call.peer]);
  }

  static const char* batch_name(std::span<const Call> calls) {
    return calls.size() > 1 ? "a batch of send and recv" : nullptr;
  }

  Request wrap(Request inner, Collective op) {
    return std::make_shared<WatchedRequest>(std::move(inner), watcher_, log_, op);
  }

  static std::vector<Request> unwrap(std::span<const Request> requests) {
    std::vector<Request> inner;
    for (const Request& request : requests) {
      if (request) inner.push_back(static_cast<const WatchedRequest&>(*request).inner());
    }
    return inner;
  }

  Watcher watcher_;
  GroupLog& log_;
  std::unique_ptr<Communicator> inner_;
};

class WatchedGraph final : public Graph {
 public:
  WatchedGraph(std::unique_ptr<Graph> inner, const Watcher& watcher) : inner_(std::move(inner)), watcher_(watcher) {}
  void launch() override {
    watcher_.wait(nullptr, "the launch of a graph", [this] { inner_->launch(); });
  }

 private:
  std::unique_ptr<Graph> inner_;
  Watcher watcher_;
};

class WatchedTransport final : public Transport {
 public:
  explicit WatchedTransport(TransportParts parts)
      : parts_(std::move(parts)),
        watcher_{*parts_.recorder, *parts_.faults},
        over_fabric_(parts_.fabric != nullptr ? open_messenger(*parts_.fabric) : nullptr),
        control_(over_fabric_ ? *over_fabric_ : *parts_.messenger, {rank(), size()}, parts_.deputy, watcher_) {
    parts_.backend->device().hold_host = [recorder = parts_.recorder](const std::function<void()>& step) {
      const FlightRecorder::Waiting waiting(*recorder, nullptr, "the wait for the device");
      step();
    };
    world_ = open(everyone(), "world");
  }

  std::string_view name() const override { return parts_.name; }
  std::string library() const override { return parts_.backend->library(); }
  int rank() const override { return parts_.rank; }
  const std::vector<std::string>& hosts() const override { return parts_.hosts; }
  double timeout_seconds() const override { return parts_.timeout_seconds; }
  bool may_report() const override { return rank() == 0 || rank() == parts_.deputy; }
  Device& device() override { return parts_.backend->device(); }
  Control& control() override { return control_; }
  Communicator& world() override { return *world_; }

  std::unique_ptr<Communicator> make_group(std::vector<int> members, std::string_view name) override {
    std::vector<int> sorted = members;
    std::ranges::sort(sorted);
    if (!std::ranges::binary_search(sorted, rank()) || sorted.front() < 0 || sorted.back() >= size() ||
        std::ranges::adjacent_find(sorted) != sorted.end()) {
      fail<Error>("group {} must list distinct ranks below {}, and rank {} among them", name, size(), rank());
    }
    return open(std::move(members), name);
  }

  void synchronize() override {
    watcher_.wait(nullptr, "the wait for its queued calls", [this] { parts_.backend->synchronize(); });
  }

  void watch(const char* activity, const std::function<void()>& step) override {
    watcher_.wait(nullptr, activity, step);
  }

  bool has_graphs() const override { return parts_.backend->has_graphs(); }
  std::unique_ptr<Graph> capture(const std::function<void()>& issue) override {
    if (!has_graphs()) fail<UnavailableError>("graphs need --transport nccl, and this is {}", name());
    synchronize();
    return std::make_unique<WatchedGraph>(parts_.backend->capture(issue), watcher_);
  }

  void on_fault(std::function<void(std::string_view)> keep) override { parts_.faults->on_fault(std::move(keep)); }

 private:
  std::vector<int> everyone() const {
    std::vector<int> ranks(parts_.hosts.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  std::unique_ptr<Messenger> open_messenger(Fabric& fabric) const {
    return messenger_over(
        watcher_.wait(nullptr, "the set-up", [&] { return fabric.open({everyone(), parts_.rank, "control"}); }));
  }

  // Members arrive at the same key without a word, by counting the groups that they have made from the same list.
  std::unique_ptr<Communicator> open(std::vector<int> members, std::string_view name) {
    const std::uint64_t digest = std::accumulate(members.begin(), members.end(), std::uint64_t{1}, mix_digest);
    const auto position = static_cast<int>(std::ranges::find(members, parts_.rank) - members.begin());
    const bool is_world = members.size() == parts_.hosts.size();
    const GroupSpec group{std::move(members), position, fmt::format("{:016x}.{}", digest, groups_made_[digest]++)};
    return std::make_unique<WatchedCommunicator>(group, *parts_.backend, watcher_,
                                                 watcher_.recorder.add_group(group, name, is_world));
  }

  TransportParts parts_;
  Watcher watcher_;
  std::map<std::uint64_t, int> groups_made_;
  std::unique_ptr<Messenger> over_fabric_;
  TreeControl control_;
  std::unique_ptr<Communicator> world_;
};

}  // namespace

std::unique_ptr<Transport> make_watched_transport(TransportParts parts) {
  return std::make_unique<WatchedTransport>(std::move(parts));
}

}  // namespace tutti
