#pragma once

#include <condition_variable>

#include "transport/backend.hpp"
#include "transport/watchdog/coordinator.hpp"
#include "transport/watchdog/diagnosis.hpp"
#include "transport/watchdog/faults.hpp"
#include "transport/watchdog/signals.hpp"

namespace tutti {

/// A thread that keeps the deadlines of a rank that is a process, and ends the process on a fault. Once it has joined a
/// coordinator, the coordinator diagnoses faults and rank 0 reports them; without one, each rank can only say where it
/// was itself.
class Watchdog final : public Faults, public Store {
 public:
  struct Settings {
    int rank = 0;
    std::string host;
    double timeout_seconds = 0;
    double start_seconds = 0;  ///< The deadline until `start`.
  };

  explicit Watchdog(Settings settings);
  /// Only after `finish`: a run that fails keeps its watchdog until the process ends.
  ~Watchdog() override;

  // These are for the rank's own thread, and do not return if the run fails.

  FlightRecorder& recorder() { return recorder_; }
  /// Returns each rank's host once all have joined.
  std::vector<std::string> join(const RendezvousInfo& rendezvous, int size);
  bool has_joined() const { return !address_.empty(); }
  /// The address by which this rank reaches the coordinator.
  const std::string& address() const { return address_; }
  /// The back end to ask for errors, and to abort on a fault. Null before it is destroyed.
  void guard(Backend* backend);
  void start();
  /// Waits until all ranks have finished and are found to agree.
  void finish();
  /// Ends the run because of an error that has unwound the rank's work. Rank 0 throws the diagnosis.
  [[noreturn]] void give_up(RankError error);

  [[noreturn]] void raise(const std::string& message) override;
  bool abandon() override { return false; }
  void on_fault(std::function<void(std::string_view)> keep) override;
  void set(const std::string& key, std::string_view value, int readers) override;
  std::string get(const std::string& key) override;

 private:
  using Lock = std::unique_lock<std::mutex>;
  enum class Role : std::uint8_t { reporter, stand_by, silent };

  void send(CoordinatorMessage kind, std::string_view payload);
  void report_error(RankError error);

  void serve();
  double pause(Lock& lock);
  void hear_coordinator(Lock& lock);
  void look_for_faults(double seconds);
  [[noreturn]] void end_without_coordinator(Lock& lock, std::string_view what_rank_0_did);
  [[noreturn]] void end_alone(Lock& lock);
  [[noreturn]] void end(Lock& lock, const Diagnosis& diagnosis, Role role);
  void report(const Diagnosis& diagnosis);

  Settings settings_;
  FlightRecorder recorder_;
  Interrupts interrupts_;
  Descriptor wake_;
  std::unique_ptr<Coordinator> coordinator_;
  std::string address_;
  std::string joining_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Connection> connection_;
  std::vector<std::string> hosts_;
  std::optional<std::string> value_;
  RankError error_;
  std::optional<Diagnosis> to_throw_;
  Backend* backend_ = nullptr;
  StallClock stall_clock_;
  double deadline_seconds_;
  double coordinator_silence_seconds_ = 0;
  double seconds_since_error_ = 0;
  bool released_ = false;
  bool unwound_ = false;
  bool ending_ = false;
  bool stopping_ = false;

  std::mutex keep_mutex_;
  std::function<void(std::string_view)> keep_;
  std::thread thread_;
};

}  // namespace tutti
