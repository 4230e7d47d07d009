#include "transport/watchdog/watchdog.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <future>

#include "base/fail.hpp"
#include "transport/watchdog/wire.hpp"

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

Watchdog::Watchdog(Settings settings)
    : settings_(std::move(settings)),
      wake_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      deadline_seconds_(settings_.start_seconds),
      thread_([this] { serve(); }) {}

Watchdog::~Watchdog() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  ::eventfd_write(wake_.get(), 1);
  thread_.join();
}

std::vector<std::string> Watchdog::join(const RendezvousInfo& rendezvous, int size) {
  joining_ = "the rendezvous with rank 0 at " + rendezvous.endpoint.describe();
  const FlightRecorder::Waiting waiting(recorder_, nullptr, joining_.c_str());
  if (settings_.rank == 0) coordinator_ = std::make_unique<Coordinator>(rendezvous, size, settings_.timeout_seconds);
  Descriptor socket;
  for (auto delay = 1ms; !(socket = try_to_connect(rendezvous.endpoint)); delay = std::min(2 * delay, 200ms)) {
    std::this_thread::sleep_for(delay);
  }
  address_ = own_address(socket);
  Lock lock(mutex_);
  changed_.wait(lock, [this] { return !ending_; });
  connection_.emplace(std::move(socket));
  send(CoordinatorMessage::hello,
       to_wire(coordinator_protocol, rendezvous.token, settings_.rank, size, settings_.host));
  ::eventfd_write(wake_.get(), 1);
  changed_.wait(lock, [this] { return !hosts_.empty(); });
  return hosts_;
}

void Watchdog::guard(Backend* backend) {
  Lock lock(mutex_);
  changed_.wait(lock, [this] { return !ending_; });
  backend_ = backend;
}

void Watchdog::start() {
  const Lock lock(mutex_);
  deadline_seconds_ = settings_.timeout_seconds;
}

void Watchdog::finish() {
  const FlightRecorder::Waiting waiting(recorder_, nullptr, "the end of the run");
  Lock lock(mutex_);
  send(CoordinatorMessage::finished, to_wire(recorder_.record()));
  changed_.wait(lock, [this] { return (released_ || !connection_) && !ending_; });
}

void Watchdog::give_up(RankError error) {
  Lock lock(mutex_);
  unwound_ = true;
  report_error(std::move(error));
  changed_.notify_all();
  changed_.wait(lock, [this] { return to_throw_.has_value(); });
  if (to_throw_->status == 2) throw InputError(to_throw_->message);
  throw TransportError(to_throw_->message);
}

void Watchdog::raise(const std::string& message) {
  Lock lock(mutex_);
  report_error({RankError::Kind::failed_call, message});
  while (true) changed_.wait(lock);
}

void Watchdog::on_fault(std::function<void(std::string_view)> keep) {
  const Lock lock(keep_mutex_);
  keep_ = std::move(keep);
}

void Watchdog::set(const std::string& key, std::string_view value, int readers) {
  const Lock lock(mutex_);
  send(CoordinatorMessage::set, to_wire(key, value, readers));
}

std::string Watchdog::get(const std::string& key) {
  Lock lock(mutex_);
  send(CoordinatorMessage::get, to_wire(key));
  changed_.wait(lock, [this] { return value_.has_value(); });
  return *std::exchange(value_, std::nullopt);
}

// A run that is ending has dropped its connection, while the rank's own thread goes on.
void Watchdog::send(CoordinatorMessage kind, std::string_view payload) {
  if (!connection_) return;
  connection_->send(kind, payload);
  if ((connection_->events() & POLLOUT) != 0) ::eventfd_write(wake_.get(), 1);
}

void Watchdog::report_error(RankError error) {
  if (error_.kind != RankError::Kind::none) return;
  error_ = std::move(error);
  send(CoordinatorMessage::report_error, to_wire(error_));
  ::eventfd_write(wake_.get(), 1);
}

void Watchdog::serve() {
  Lock lock(mutex_);
  while (!stopping_) {
    const double seconds = pause(lock);
    coordinator_silence_seconds_ = connection_ ? coordinator_silence_seconds_ + seconds : 0;
    if (connection_) hear_coordinator(lock);
    look_for_faults(seconds);
    if (error_.kind != RankError::Kind::none) {
      if (!connection_) end_alone(lock);
      seconds_since_error_ += seconds;
    }
    if (!connection_) continue;
    if (!connection_->is_open()) end_without_coordinator(lock, "died");
    if (coordinator_silence_seconds_ > std::max(deadline_seconds_, 1.0) ||
        seconds_since_error_ > longest_inquiry_seconds) {
      end_without_coordinator(lock, "stopped answering");
    }
  }
}

// Time for which this process was itself suspended does not count.
double Watchdog::pause(Lock& lock) {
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

void Watchdog::hear_coordinator(Lock& lock) {
  connection_->pump();
  while (auto frame = connection_->take_frame()) {
    coordinator_silence_seconds_ = 0;
    const auto kind = static_cast<CoordinatorMessage>(frame->kind);
    if (kind == CoordinatorMessage::beat) continue;
    if (kind == CoordinatorMessage::ask) send(CoordinatorMessage::record, to_wire(recorder_.record()));
    try {
      WireReader in(frame->payload);
      if (kind == CoordinatorMessage::welcome) in(hosts_);
      if (kind == CoordinatorMessage::diagnosis)
        end(lock, in.read<Diagnosis>(), settings_.rank == 0 ? Role::reporter : Role::silent);
    } catch (const TransportError&) {
      connection_->close();  // Some other program listens there.
    }
    if (kind == CoordinatorMessage::value) value_ = std::move(frame->payload);
    changed_.notify_all();
    if (kind != CoordinatorMessage::release) continue;
    released_ = true;
    error_ = {};
    return connection_.reset();
  }
}

void Watchdog::look_for_faults(double seconds) {
  if (interrupts_.take()) report_error({RankError::Kind::interrupted, {}});
  if (stall_clock_.waited(recorder_, seconds) > deadline_seconds_) report_error({RankError::Kind::stalled, {}});
  if (backend_ == nullptr) return;
  if (const std::string failure = backend_->failure(); !failure.empty()) {
    report_error({RankError::Kind::failed_call, "a queued call failed: " + failure});
  }
}

void Watchdog::end_without_coordinator(Lock& lock, std::string_view what_rank_0_did) {
  if (settings_.rank == 0) end_alone(lock);
  const std::string host = hosts_.empty() ? "" : fmt::format(" (on {})", hosts_[0]);
  const Diagnosis diagnosis{
      1, fmt::format("rank 0{} {}; rank {} {} {}", host, what_rank_0_did, settings_.rank,
                     FlightRecorder::is_wait(recorder_.ticket()) ? "was in" : "had got past", recorder_.place())};
  if (settings_.rank == 1) send(CoordinatorMessage::taken_over, {});
  connection_.reset();
  // Before the welcome, rank 1 may not have come at all.
  end(lock, diagnosis, settings_.rank == 1 ? Role::reporter : (hosts_.empty() ? Role::stand_by : Role::silent));
}

void Watchdog::end_alone(Lock& lock) {
  using Kind = RankError::Kind;
  const std::string who = fmt::format("rank {} (on {})", settings_.rank, settings_.host);
  Diagnosis diagnosis{error_.kind == Kind::bad_input ? 2 : 1, error_.text};
  if (error_.kind == Kind::interrupted) {
    diagnosis.message = fmt::format("the run was interrupted; {} had reached {}", who, recorder_.place());
  } else if (error_.text.empty()) {
    diagnosis.message =
        fmt::format("{} waited in {} until the timeout of {:g} s{}", who, recorder_.place(), deadline_seconds_,
                    joining_.empty() ? "; with --rendezvous, the rank that it waited for would be named" : "");
  } else if (settings_.rank != 0 || error_.kind == Kind::failed_call) {
    diagnosis.message = fmt::format("{}: {}", who, error_.text);
  }
  connection_.reset();
  end(lock, diagnosis,
      settings_.rank == 0 ? Role::reporter : (error_.kind == Kind::interrupted ? Role::silent : Role::stand_by));
}

// Launchers kill the other ranks when one exits, so those that do not report outlive the one that does.
void Watchdog::end(Lock& lock, const Diagnosis& diagnosis, Role role) {
  ending_ = true;
  // If rank 0 has met the same error, it is thrown from there, so that the command ends as on any other error.
  if (settings_.rank == 0 && diagnosis.status == 2) changed_.wait_for(lock, 300ms, [this] { return unwound_; });
  const bool throws = settings_.rank == 0 && unwound_ && !diagnosis.message.empty();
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
  if (role == Role::reporter && !throws && !diagnosis.message.empty()) report(diagnosis);
  if (backend_ != nullptr) run_for_at_most(5s, [this] { backend_->abort(); });
  if (throws) {
    lock.lock();
    to_throw_ = diagnosis;
    changed_.notify_all();
    lock.unlock();
    std::this_thread::sleep_for(time_to_report);
  }
  std::_Exit(diagnosis.status);
}

void Watchdog::report(const Diagnosis& diagnosis) {
  // The lock is never released: what `keep_` uses must not be destroyed under it.
  run_for_at_most(time_to_report - 2s, [this, message = diagnosis.message] {
    keep_mutex_.lock();
    if (keep_) keep_(message);
    std::fflush(stdout);
  });
  std::fputs(fmt::format("tutti: {}\n", diagnosis.message).c_str(), stderr);
}

}  // namespace tutti
