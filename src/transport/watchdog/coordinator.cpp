#include "transport/watchdog/coordinator.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <list>

#include "base/units.hpp"
#include "transport/watchdog/diagnosis.hpp"
#include "transport/watchdog/wire.hpp"

namespace tutti {

class Coordinator::Server {
 public:
  Server(const RendezvousInfo& rendezvous, int size, double timeout_seconds)
      : rendezvous_(rendezvous),
        size_(size),
        timeout_seconds_(timeout_seconds),
        listener_(listen_on(rendezvous.endpoint)),
        statuses_(size),
        joined_(size) {}

  void serve() {
    while (wait_for_work()) {
      admit_callers();
      for (Caller& caller : callers_) {
        if (caller.ready) hear(caller);
      }
      callers_.remove_if([this](const Caller& caller) { return should_drop(caller); });
      if (inquiry_start_ && !decided_) conclude_inquiry();
      if (seconds_since(last_beat_) >= beat_seconds()) {
        tell_all(CoordinatorMessage::beat);
        last_beat_ = Clock::now();
      }
    }
  }

  void stop() const { ::eventfd_write(stop_.get(), 1); }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int stranger = -1;

  struct Caller {
    Connection connection;
    Clock::time_point since = Clock::now();
    int rank = stranger;
    bool ready = true;
  };
  struct Entry {
    std::optional<std::string> value;
    int readers = 0;
    std::vector<int> waiting;
  };

  static double seconds_since(Clock::time_point then) {
    return std::chrono::duration<double>(Clock::now() - then).count();
  }
  double beat_seconds() const { return std::min(timeout_seconds_ / 5, 1.0); }
  bool is_complete() const { return !listener_; }

  bool wait_for_work() {
    std::vector<pollfd> watched{{stop_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};
    for (const Caller& caller : callers_)
      watched.push_back({caller.connection.descriptor(), caller.connection.events(), 0});
    ::poll(watched.data(), watched.size(), inquiry_start_ ? 20 : static_cast<int>(beat_seconds() * 1000) + 1);
    auto result = watched.begin() + 2;
    for (Caller& caller : callers_) caller.ready = (result++)->revents != 0;
    return watched[0].revents == 0;
  }

  // A few at a time, so that a flood of strays cannot push out a rank before its hello is read.
  void admit_callers() {
    for (int i = 0; i < 16 && listener_; ++i) {
      Descriptor socket = accept_from(listener_);
      if (!socket) return;
      callers_.push_back({Connection(std::move(socket))});
      if (std::ssize(callers_) > size_ + 256) callers_.erase(std::ranges::find(callers_, stranger, &Caller::rank));
    }
  }

  bool should_drop(const Caller& caller) {
    if (caller.rank == stranger)
      return !caller.connection.is_open() || is_complete() || seconds_since(caller.since) > 30;
    if (caller.connection.is_open()) return false;
    joined_[caller.rank] = nullptr;
    statuses_[caller.rank].lost = true;
    start_inquiry();
    return true;
  }

  void hear(Caller& caller) {
    constexpr std::size_t longest_hello = 4096;
    caller.connection.pump();
    try {
      while (const auto frame = caller.connection.take_frame(caller.rank == stranger ? longest_hello : SIZE_MAX)) {
        WireReader in(frame->payload);
        const auto kind = static_cast<CoordinatorMessage>(frame->kind);
        if (caller.rank != stranger) {
          hear_rank(caller.rank, kind, in);
        } else if (kind == CoordinatorMessage::hello && in.read<std::string>() == coordinator_protocol &&
                   in.read<std::string>() == rendezvous_.token) {
          greet(caller, in);
        } else {
          caller.connection.close();
        }
      }
    } catch (const TransportError&) {
      caller.connection.close();
    }
  }

  void greet(Caller& caller, WireReader& in) {
    int rank = 0;
    int size = 0;
    std::string host;
    in(rank, size, host);
    if (size != size_) {
      decide({2, fmt::format("rank {} (on {}) was promised a world of {} ranks, but rank 0 one of {}", rank, host, size,
                             size_)});
    } else if (rank < 0 || rank >= size_ || joined_[rank] != nullptr) {
      decide({2, fmt::format("a second process (on {}) was started as rank {} of {}", host, rank, size_)});
    } else {
      caller.rank = rank;
      joined_[rank] = &caller.connection;
      statuses_[rank].host = std::move(host);
    }
    if (diagnosis_) return caller.connection.send(CoordinatorMessage::diagnosis, to_wire(*diagnosis_));
    if (++greeted_ < size_) return;
    listener_ = Descriptor();
    std::vector<std::string> hosts;
    hosts.reserve(size_);
    for (const RankStatus& each : statuses_) hosts.push_back(each.host);
    tell_all(CoordinatorMessage::welcome, to_wire(hosts));
  }

  void hear_rank(int rank, CoordinatorMessage kind, WireReader& in) {
    RankStatus& status = statuses_[rank];
    if (kind == CoordinatorMessage::set || kind == CoordinatorMessage::get) {
      const auto entry = store_.try_emplace(in.read<std::string>()).first;
      if (kind == CoordinatorMessage::set) in(entry->second.value.emplace(), entry->second.readers);
      if (kind == CoordinatorMessage::get) entry->second.waiting.push_back(rank);
      if (answer_readers(entry->second)) store_.erase(entry);
    } else if (kind == CoordinatorMessage::report_error) {
      status.error = in.read<RankError>();
      start_inquiry();
    } else if (kind == CoordinatorMessage::taken_over) {
      decide({1, {}});
    } else if (kind == CoordinatorMessage::record) {
      status.record = in.read<RankRecord>();
    } else if (kind == CoordinatorMessage::finished && !inquiry_start_) {
      status.record = in.read<RankRecord>();
      if (++finished_ == size_) conclude_run();
    }
  }

  // Returns whether the last reader has had it.
  bool answer_readers(Entry& entry) {
    if (!entry.value) return false;
    for (const int rank : std::exchange(entry.waiting, {})) {
      if (joined_[rank] != nullptr) joined_[rank]->send(CoordinatorMessage::value, *entry.value);
      if (entry.readers <= 0) continue;
      if (--entry.readers == 0) return true;
    }
    return false;
  }

  void conclude_run() {
    if (std::string found = find_disagreement(statuses_, true); !found.empty()) return decide({1, std::move(found)});
    decided_ = true;
    tell_all(CoordinatorMessage::release);
  }

  void start_inquiry() {
    if (inquiry_start_ || decided_) return;
    inquiry_start_ = Clock::now();
    for (RankStatus& each : statuses_) each.record.reset();
    tell_all(CoordinatorMessage::ask);
  }

  // One rank's error is often every rank's, or follows from a death that is not yet known, so the others get a moment.
  void conclude_inquiry() {
    const auto has_answered = [](const RankStatus& each) { return each.lost || each.record || each.host.empty(); };
    const auto has_spoken = [](const RankStatus& each) {
      return each.lost || each.error.kind != RankError::Kind::none;
    };
    const bool is_clear =
        std::ranges::all_of(statuses_, has_spoken) || std::ranges::any_of(statuses_, &RankStatus::lost);
    const double patience = !std::ranges::all_of(statuses_, has_answered) ? 1.0 : (is_clear ? 0.0 : 0.25);
    if (seconds_since(*inquiry_start_) < patience) return;
    std::vector<int> missing;
    for (int rank = 0; rank < size_; ++rank) {
      if (statuses_[rank].host.empty()) missing.push_back(rank);
    }
    const auto has_stalled = [](const RankStatus& each) { return each.error.kind == RankError::Kind::stalled; };
    if (missing.empty() || std::ranges::none_of(statuses_, has_stalled))
      return decide(diagnose_fault(statuses_, timeout_seconds_));
    decide({1, fmt::format("{} of the {} that the launcher promised never joined the rendezvous at {}{}",
                           name_ranks(missing), size_, rendezvous_.endpoint.describe(), loopback_advice())});
  }

  // Debian and Ubuntu give a host's own name the address 127.0.1.1.
  std::string loopback_advice() const {
    const Endpoint& endpoint = rendezvous_.endpoint;
    const std::string address = own_address(listener_);
    if (endpoint.is_local() || address == endpoint.host || !(address.starts_with("127.") || address == "::1"))
      return {};
    return fmt::format("; to rank 0 that name means {}, which other hosts cannot reach: give --rendezvous", address);
  }

  void decide(Diagnosis diagnosis) {
    if (std::exchange(decided_, true)) return;
    diagnosis_ = std::move(diagnosis);
    tell_all(CoordinatorMessage::diagnosis, to_wire(*diagnosis_));
  }

  // Rank 0 last, since a diagnosis ends its process and this thread with it.
  void tell_all(CoordinatorMessage kind, std::string_view payload = {}) {
    for (int rank = size_ - 1; rank >= 0; --rank) {
      if (joined_[rank] != nullptr) joined_[rank]->send(kind, payload);
    }
  }

  RendezvousInfo rendezvous_;
  int size_;
  double timeout_seconds_;
  Descriptor stop_{::eventfd(0, EFD_CLOEXEC)};
  Descriptor listener_;
  std::list<Caller> callers_;
  std::vector<RankStatus> statuses_;  // A rank that has not joined has no host.
  std::vector<Connection*> joined_;
  std::map<std::string, Entry> store_;
  int greeted_ = 0;
  int finished_ = 0;
  Clock::time_point last_beat_ = Clock::now();
  std::optional<Clock::time_point> inquiry_start_;
  bool decided_ = false;
  std::optional<Diagnosis> diagnosis_;
};

Coordinator::Coordinator(const RendezvousInfo& rendezvous, int size, double timeout_seconds)
    : server_(std::make_unique<Server>(rendezvous, size, timeout_seconds)) {
  // It holds a socket for each rank.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  thread_ = std::thread([this] { server_->serve(); });
}

Coordinator::~Coordinator() {
  server_->stop();
  thread_.join();
}

}  // namespace tutti
