#include "transport/watch/watch.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <future>

#include "base/fail.hpp"
#include "transport/watch/wire.hpp"

namespace tutti {
namespace {

using namespace std::chrono_literals;

constexpr auto time_to_report = 10s;
constexpr double longest_inquiry_seconds = 4;

void wait_until_readable(int descriptor, std::chrono::milliseconds most) {
  pollfd watched{descriptor, POLLIN, 0};
  ::poll(&watched, 1, static_cast<int>(most.count()));
}

// Leaves the step running if it takes longer.
void run_for_at_most(std::chrono::seconds most, std::function<void()> step) {
  std::packaged_task<void()> task(std::move(step));
  const std::future<void> ended = task.get_future();
  std::thread(std::move(task)).detach();
  ended.wait_for(most);
}

}  // namespace

Watch::Watch(Settings settings)
    : settings_(std::move(settings)),
      wake_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      deadline_seconds_(settings_.start_seconds),
      thread_([this] { serve(); }) {}

Watch::~Watch() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  ::eventfd_write(wake_.get(), 1);
  thread_.join();
}

std::vector<std::string> Watch::join(const Meeting& meeting, int size) {
  joining_ = "the rendezvous with rank 0 at " + meeting.endpoint.describe();
  const Ledger::Waiting waiting(ledger_, nullptr, joining_.c_str());
  if (settings_.rank == 0) hub_ = std::make_unique<Hub>(meeting, size, settings_.timeout_seconds);
  Descriptor socket;
  for (auto delay = 1ms; !(socket = try_to_connect(meeting.endpoint)); delay = std::min(2 * delay, 200ms)) {
    std::this_thread::sleep_for(delay);
  }
  address_ = own_address(socket);
  Lock lock(mutex_);
  changed_.wait(lock, [this] { return !ending_; });
  connection_.emplace(std::move(socket));
  send(HubMessage::hello, to_wire(hub_protocol, meeting.token, settings_.rank, size, settings_.host));
  ::eventfd_write(wake_.get(), 1);
  changed_.wait(lock, [this] { return !hosts_.empty(); });
  return hosts_;
}

void Watch::guard(Backend* backend) {
  Lock lock(mutex_);
  changed_.wait(lock, [this] { return !ending_; });
  backend_ = backend;
}

void Watch::start() {
  const Lock lock(mutex_);
  deadline_seconds_ = settings_.timeout_seconds;
}

void Watch::finish() {
  const Ledger::Waiting waiting(ledger_, nullptr, "the end of the run");
  Lock lock(mutex_);
  send(HubMessage::finished, to_wire(ledger_.record()));
  changed_.wait(lock, [this] { return (released_ || !connection_) && !ending_; });
}

void Watch::give_up(Complaint complaint) {
  Lock lock(mutex_);
  unwound_ = true;
  complain(std::move(complaint));
  changed_.notify_all();
  changed_.wait(lock, [this] { return to_throw_.has_value(); });
  if (to_throw_->status == 2) throw InputError(to_throw_->message);
  throw TransportError(to_throw_->message);
}

void Watch::raise(const std::string& message) {
  Lock lock(mutex_);
  complain({Complaint::Kind::failed_call, message});
  while (true) changed_.wait(lock);
}

void Watch::on_fault(std::function<void(std::string_view)> keep) {
  const Lock lock(keep_mutex_);
  keep_ = std::move(keep);
}

void Watch::set(const std::string& key, std::string_view value, int readers) {
  const Lock lock(mutex_);
  send(HubMessage::set, to_wire(key, value, readers));
}

std::string Watch::get(const std::string& key) {
  Lock lock(mutex_);
  send(HubMessage::get, to_wire(key));
  changed_.wait(lock, [this] { return value_.has_value(); });
  return *std::exchange(value_, std::nullopt);
}

// A run that is ending has dropped its connection, while the rank's own thread goes on.
void Watch::send(HubMessage kind, std::string_view payload) {
  if (!connection_) return;
  connection_->send(kind, payload);
  if ((connection_->events() & POLLOUT) != 0) ::eventfd_write(wake_.get(), 1);
}

void Watch::complain(Complaint complaint) {
  if (complaint_.kind != Complaint::Kind::none) return;
  complaint_ = std::move(complaint);
  send(HubMessage::complain, to_wire(complaint_));
  ::eventfd_write(wake_.get(), 1);
}

void Watch::serve() {
  Lock lock(mutex_);
  while (!stopping_) {
    const double seconds = pause(lock);
    hub_silence_seconds_ = connection_ ? hub_silence_seconds_ + seconds : 0;
    if (connection_) hear_hub(lock);
    look_for_faults(seconds);
    if (complaint_.kind != Complaint::Kind::none) {
      if (!connection_) end_alone(lock);
      complained_seconds_ += seconds;
    }
    if (!connection_) continue;
    if (!connection_->is_open()) end_without_hub(lock, "died");
    if (hub_silence_seconds_ > std::max(deadline_seconds_, 1.0) || complained_seconds_ > longest_inquiry_seconds) {
      end_without_hub(lock, "stopped answering");
    }
  }
}

// Time for which this process was itself suspended does not count.
double Watch::pause(Lock& lock) {
  pollfd watched[] = {{wake_.get(), POLLIN, 0}, {interrupts_.descriptor(), POLLIN, 0}, {-1, 0, 0}};
  if (connection_) watched[2] = {connection_->descriptor(), connection_->events(), 0};
  const auto before = std::chrono::steady_clock::now();
  lock.unlock();
  ::poll(watched, std::size(watched), static_cast<int>(std::clamp(settings_.timeout_seconds * 50, 10.0, 250.0)));
  eventfd_t ignored = 0;
  ::eventfd_read(wake_.get(), &ignored);
  lock.lock();
  return std::min(std::chrono::duration<double>(std::chrono::steady_clock::now() - before).count(), 0.5);
}

void Watch::hear_hub(Lock& lock) {
  connection_->pump();
  while (auto frame = connection_->take_frame()) {
    hub_silence_seconds_ = 0;
    const auto kind = static_cast<HubMessage>(frame->kind);
    if (kind == HubMessage::beat) continue;
    if (kind == HubMessage::ask) send(HubMessage::record, to_wire(ledger_.record()));
    try {
      WireReader in(frame->payload);
      if (kind == HubMessage::welcome) in(hosts_);
      if (kind == HubMessage::verdict)
        end(lock, in.read<Verdict>(), settings_.rank == 0 ? Role::reporter : Role::silent);
    } catch (const TransportError&) {
      connection_->close();  // Some other program listens there.
    }
    if (kind == HubMessage::value) value_ = std::move(frame->payload);
    changed_.notify_all();
    if (kind != HubMessage::release) continue;
    released_ = true;
    complaint_ = {};
    return connection_.reset();
  }
}

void Watch::look_for_faults(double seconds) {
  if (interrupts_.take()) complain({Complaint::Kind::interrupted, {}});
  if (stall_clock_.waited(ledger_, seconds) > deadline_seconds_) complain({Complaint::Kind::stalled, {}});
  if (backend_ == nullptr) return;
  if (const std::string failure = backend_->failure(); !failure.empty()) {
    complain({Complaint::Kind::failed_call, "a queued call failed: " + failure});
  }
}

void Watch::end_without_hub(Lock& lock, std::string_view what_rank_0_did) {
  if (settings_.rank == 0) end_alone(lock);
  const std::string host = hosts_.empty() ? "" : fmt::format(" (on {})", hosts_[0]);
  const Verdict verdict{1, fmt::format("rank 0{} {}; rank {} {} {}", host, what_rank_0_did, settings_.rank,
                                       Ledger::is_wait(ledger_.ticket()) ? "was in" : "had got past", ledger_.place())};
  if (settings_.rank == 1) send(HubMessage::taken_over, {});
  connection_.reset();
  // Before the welcome, rank 1 may not have come at all.
  end(lock, verdict, settings_.rank == 1 ? Role::reporter : (hosts_.empty() ? Role::stand_by : Role::silent));
}

void Watch::end_alone(Lock& lock) {
  using Kind = Complaint::Kind;
  const std::string who = fmt::format("rank {} (on {})", settings_.rank, settings_.host);
  Verdict verdict{complaint_.kind == Kind::bad_input ? 2 : 1, complaint_.text};
  if (complaint_.kind == Kind::interrupted) {
    verdict.message = fmt::format("the run was interrupted; {} had reached {}", who, ledger_.place());
  } else if (complaint_.text.empty()) {
    verdict.message =
        fmt::format("{} waited in {} until the timeout of {:g} s{}", who, ledger_.place(), deadline_seconds_,
                    joining_.empty() ? "; with --rendezvous, the rank that it waited for would be named" : "");
  } else if (settings_.rank != 0 || complaint_.kind == Kind::failed_call) {
    verdict.message = fmt::format("{}: {}", who, complaint_.text);
  }
  connection_.reset();
  end(lock, verdict,
      settings_.rank == 0 ? Role::reporter : (complaint_.kind == Kind::interrupted ? Role::silent : Role::stand_by));
}

// Launchers kill the other ranks when one exits, so those that do not report outlive the one that does.
void Watch::end(Lock& lock, const Verdict& verdict, Role role) {
  ending_ = true;
  // If rank 0 has met the same error, it is thrown from there, so that the command ends as on any other error.
  if (settings_.rank == 0 && verdict.status == 2) changed_.wait_for(lock, 300ms, [this] { return unwound_; });
  const bool throws = settings_.rank == 0 && unwound_ && !verdict.message.empty();
  lock.unlock();
  if (role == Role::stand_by) {
    wait_until_readable(interrupts_.descriptor(), 3s);
    if (!interrupts_.take()) role = Role::reporter;
  } else if (role == Role::silent && connection_) {
    for (const auto end = std::chrono::steady_clock::now() + time_to_report + 1s;
         std::chrono::steady_clock::now() < end;) {
      wait_until_readable(connection_->descriptor(), 100ms);
      const Lock pumping(mutex_);
      connection_->pump();
      if (!connection_->is_open()) break;
    }
  } else if (role == Role::silent) {
    std::this_thread::sleep_for(2s);
  }
  if (role == Role::reporter && !throws && !verdict.message.empty()) report(verdict);
  if (backend_ != nullptr) run_for_at_most(5s, [this] { backend_->abort(); });
  if (throws) {
    lock.lock();
    to_throw_ = verdict;
    changed_.notify_all();
    lock.unlock();
    std::this_thread::sleep_for(time_to_report);
  }
  std::_Exit(verdict.status);
}

void Watch::report(const Verdict& verdict) {
  // The lock is never released: what `keep_` uses must not be destroyed under it.
  run_for_at_most(time_to_report - 2s, [this, message = verdict.message] {
    keep_mutex_.lock();
    if (keep_) keep_(message);
    std::fflush(stdout);
  });
  std::fputs(fmt::format("tutti: {}\n", verdict.message).c_str(), stderr);
}

}  // namespace tutti
