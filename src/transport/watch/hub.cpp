#include "transport/watch/hub.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <list>

#include "base/units.hpp"
#include "transport/watch/verdict.hpp"
#include "transport/watch/wire.hpp"

namespace tutti {

class Hub::Server {
 public:
  Server(const Meeting& meeting, int size, double timeout_seconds)
      : meeting_(meeting),
        size_(size),
        timeout_seconds_(timeout_seconds),
        listener_(listen_on(meeting.endpoint)),
        testimonies_(size),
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
        tell_all(HubMessage::beat);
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
    testimonies_[caller.rank].lost = true;
    start_inquiry();
    return true;
  }

  void hear(Caller& caller) {
    constexpr std::size_t longest_hello = 4096;
    caller.connection.pump();
    try {
      while (const auto frame = caller.connection.take_frame(caller.rank == stranger ? longest_hello : SIZE_MAX)) {
        WireReader in(frame->payload);
        const auto kind = static_cast<HubMessage>(frame->kind);
        if (caller.rank != stranger) {
          hear_rank(caller.rank, kind, in);
        } else if (kind == HubMessage::hello && in.read<std::string>() == hub_protocol &&
                   in.read<std::string>() == meeting_.token) {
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
      testimonies_[rank].host = std::move(host);
    }
    if (verdict_) return caller.connection.send(HubMessage::verdict, to_wire(*verdict_));
    if (++greeted_ < size_) return;
    listener_ = Descriptor();
    std::vector<std::string> hosts;
    hosts.reserve(size_);
    for (const Testimony& each : testimonies_) hosts.push_back(each.host);
    tell_all(HubMessage::welcome, to_wire(hosts));
  }

  void hear_rank(int rank, HubMessage kind, WireReader& in) {
    Testimony& testimony = testimonies_[rank];
    if (kind == HubMessage::set || kind == HubMessage::get) {
      const auto entry = store_.try_emplace(in.read<std::string>()).first;
      if (kind == HubMessage::set) in(entry->second.value.emplace(), entry->second.readers);
      if (kind == HubMessage::get) entry->second.waiting.push_back(rank);
      if (answer_readers(entry->second)) store_.erase(entry);
    } else if (kind == HubMessage::complain) {
      testimony.complaint = in.read<Complaint>();
      start_inquiry();
    } else if (kind == HubMessage::taken_over) {
      decide({1, {}});
    } else if (kind == HubMessage::record) {
      testimony.record = in.read<RankRecord>();
    } else if (kind == HubMessage::finished && !inquiry_start_) {
      testimony.record = in.read<RankRecord>();
      if (++finished_ == size_) conclude_run();
    }
  }

  // Returns whether the last reader has had it.
  bool answer_readers(Entry& entry) {
    if (!entry.value) return false;
    for (const int rank : std::exchange(entry.waiting, {})) {
      if (joined_[rank] != nullptr) joined_[rank]->send(HubMessage::value, *entry.value);
      if (entry.readers <= 0) continue;
      if (--entry.readers == 0) return true;
    }
    return false;
  }

  void conclude_run() {
    if (std::string found = find_disagreement(testimonies_, true); !found.empty()) return decide({1, std::move(found)});
    decided_ = true;
    tell_all(HubMessage::release);
  }

  void start_inquiry() {
    if (inquiry_start_ || decided_) return;
    inquiry_start_ = Clock::now();
    for (Testimony& each : testimonies_) each.record.reset();
    tell_all(HubMessage::ask);
  }

  // One rank's error is often every rank's, or follows from a death that is not yet known, so the others get a moment.
  void conclude_inquiry() {
    const auto has_answered = [](const Testimony& each) { return each.lost || each.record || each.host.empty(); };
    const auto has_spoken = [](const Testimony& each) {
      return each.lost || each.complaint.kind != Complaint::Kind::none;
    };
    const bool is_clear =
        std::ranges::all_of(testimonies_, has_spoken) || std::ranges::any_of(testimonies_, &Testimony::lost);
    const double patience = !std::ranges::all_of(testimonies_, has_answered) ? 1.0 : (is_clear ? 0.0 : 0.25);
    if (seconds_since(*inquiry_start_) < patience) return;
    std::vector<int> missing;
    for (int rank = 0; rank < size_; ++rank) {
      if (testimonies_[rank].host.empty()) missing.push_back(rank);
    }
    const auto has_stalled = [](const Testimony& each) { return each.complaint.kind == Complaint::Kind::stalled; };
    if (missing.empty() || std::ranges::none_of(testimonies_, has_stalled))
      return decide(judge(testimonies_, timeout_seconds_));
    decide({1, fmt::format("{} of the {} that the launcher promised never joined the rendezvous at {}{}",
                           name_ranks(missing), size_, meeting_.endpoint.describe(), loopback_advice())});
  }

  // Debian and Ubuntu give a host's own name the address 127.0.1.1.
  std::string loopback_advice() const {
    const Endpoint& endpoint = meeting_.endpoint;
    const std::string address = own_address(listener_);
    if (endpoint.is_local() || address == endpoint.host || !(address.starts_with("127.") || address == "::1"))
      return {};
    return fmt::format("; to rank 0 that name means {}, which other hosts cannot reach: give --rendezvous", address);
  }

  void decide(Verdict verdict) {
    if (std::exchange(decided_, true)) return;
    verdict_ = std::move(verdict);
    tell_all(HubMessage::verdict, to_wire(*verdict_));
  }

  // Rank 0 last, since a verdict ends its process and this thread with it.
  void tell_all(HubMessage kind, std::string_view payload = {}) {
    for (int rank = size_ - 1; rank >= 0; --rank) {
      if (joined_[rank] != nullptr) joined_[rank]->send(kind, payload);
    }
  }

  Meeting meeting_;
  int size_;
  double timeout_seconds_;
  Descriptor stop_{::eventfd(0, EFD_CLOEXEC)};
  Descriptor listener_;
  std::list<Caller> callers_;
  std::vector<Testimony> testimonies_;  // A rank that has not joined has no host.
  std::vector<Connection*> joined_;
  std::map<std::string, Entry> store_;
  int greeted_ = 0;
  int finished_ = 0;
  Clock::time_point last_beat_ = Clock::now();
  std::optional<Clock::time_point> inquiry_start_;
  bool decided_ = false;
  std::optional<Verdict> verdict_;
};

Hub::Hub(const Meeting& meeting, int size, double timeout_seconds)
    : server_(std::make_unique<Server>(meeting, size, timeout_seconds)) {
  // It holds a socket for each rank.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  thread_ = std::thread([this] { server_->serve(); });
}

Hub::~Hub() {
  server_->stop();
  thread_.join();
}

}  // namespace tutti
