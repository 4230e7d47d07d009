#pragma once

#include <condition_variable>

#include "transport/backend.hpp"
#include "transport/watch/faults.hpp"
#include "transport/watch/hub.hpp"
#include "transport/watch/signals.hpp"
#include "transport/watch/verdict.hpp"

namespace tutti {

/// A thread that keeps the deadlines of a rank that is a process, and ends the process on a fault. Once it has joined a
/// hub, the hub judges faults and rank 0 reports them; without one, each rank can only say where it was itself.
class Watch final : public Faults, public Store {
 public:
  struct Settings {
    int rank = 0;
    std::string host;
    double timeout_seconds = 0;
    double start_seconds = 0;  ///< The deadline until `start`.
  };

  explicit Watch(Settings settings);
  /// Only after `finish`: a run that fails keeps its watch until the process ends.
  ~Watch() override;

  // These are for the rank's own thread, and do not return if the run fails.

  Ledger& ledger() { return ledger_; }
  /// Returns each rank's host once all have joined.
  std::vector<std::string> join(const Meeting& meeting, int size);
  bool has_joined() const { return !address_.empty(); }
  /// The address by which this rank reaches the hub.
  const std::string& address() const { return address_; }
  /// The back end to ask for errors, and to abort on a fault. Null before it is destroyed.
  void guard(Backend* backend);
  void start();
  /// Waits until all ranks have finished and are found to agree.
  void finish();
  /// Ends the run because of an error that has unwound the rank's work. Rank 0 throws the verdict.
  [[noreturn]] void give_up(Complaint complaint);

  [[noreturn]] void raise(const std::string& message) override;
  bool abandon() override { return false; }
  void on_fault(std::function<void(std::string_view)> keep) override;
  void set(const std::string& key, std::string_view value, int readers) override;
  std::string get(const std::string& key) override;

 private:
  using Lock = std::unique_lock<std::mutex>;
  enum class Role : std::uint8_t { reporter, stand_by, silent };

  void send(HubMessage kind, std::string_view payload);
  void complain(Complaint complaint);

  void serve();
  double pause(Lock& lock);
  void hear_hub(Lock& lock);
  void look_for_faults(double seconds);
  [[noreturn]] void end_without_hub(Lock& lock, std::string_view what_rank_0_did);
  [[noreturn]] void end_alone(Lock& lock);
  [[noreturn]] void end(Lock& lock, const Verdict& verdict, Role role);
  void report(const Verdict& verdict);

  Settings settings_;
  Ledger ledger_;
  Interrupts interrupts_;
  Descriptor wake_;
  std::unique_ptr<Hub> hub_;
  std::string address_;
  std::string joining_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Connection> connection_;
  std::vector<std::string> hosts_;
  std::optional<std::string> value_;
  Complaint complaint_;
  std::optional<Verdict> to_throw_;
  Backend* backend_ = nullptr;
  StallClock stall_clock_;
  double deadline_seconds_;
  double hub_silence_seconds_ = 0;
  double complained_seconds_ = 0;
  bool released_ = false;
  bool unwound_ = false;
  bool ending_ = false;
  bool stopping_ = false;

  std::mutex keep_mutex_;
  std::function<void(std::string_view)> keep_;
  std::thread thread_;
};

}  // namespace tutti
