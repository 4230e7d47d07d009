#pragma once

#include <array>
#include <deque>
#include <limits>

#include "measure/kernel_runner.hpp"
#include "measure/replay/message_buffers.hpp"

namespace tutti {

struct CallTimes {
  Count calls = 0;
  double total_s = 0;
  double min_s = std::numeric_limits<double>::infinity();
  double max_s = 0;

  void add(const CallTimes& other);
};

struct PlayedOp {
  OpPlace place;
  std::uint32_t calls = 1;  ///< More than one for a batch.
  double start_s = 0;       ///< From the start of the phase.
  double end_s = 0;
};

/// Issues a script as a framework's host would, and times what it issues.
class Player {
 public:
  /// Without a `runner`, kernels are waited out. Without `checked`, the script's calls must have their buffers.
  Player(Transport& transport, const Script& script, KernelRunner* runner, CheckedBuffers* checked);

  /// The seconds until all of the phase has ended on this rank. `trace`, if given, gets each kernel and call.
  double play(Phase phase, std::vector<PlayedOp>* trace = nullptr);

  /// By Exchange::number, since they were last taken.
  std::vector<CallTimes> take_times();

 private:
  // Work on the compute stream lies between two marks. Their times are read once the device has reached them.
  struct Marked {
    std::unique_ptr<Event> start;
    std::unique_ptr<Event> end;
    OpPlace place;
    const Exchange* exchange = nullptr;
  };
  struct InFlight {
    const Exchange* exchange;
    Request request;
  };
  // The last request on each stream, which ends after those before it.
  struct SlotRequests {
    std::vector<std::size_t> streams;
    std::vector<Request> requests;
  };

  void issue(const Exchange& exchange);
  void post(const Exchange& exchange, std::span<const Call> calls);
  void compute(const Compute& kernel);
  void wait(const Wait& what);
  void pay_delay();
  void run_marked(OpPlace place, const Exchange* exchange, const auto& work);
  void collect();
  void note(OpPlace place, const Exchange* exchange, double seconds, const auto& start_seconds);

  Transport& transport_;
  Device& device_;
  const Script& script_;
  KernelRunner* runner_;
  CheckedBuffers* checked_;
  std::unique_ptr<Event> phase_start_;
  std::unique_ptr<Event> phase_end_;
  double owed_s_ = 0;  ///< Kernels in a row are waited out as one, since each sleep overshoots a little.
  std::array<SlotRequests, slot_count> slots_;
  std::deque<Marked> marked_;
  std::vector<Marked> idle_marks_;
  std::deque<InFlight> in_flight_;
  std::vector<CallTimes> times_;
  std::vector<PlayedOp>* trace_ = nullptr;
};

}  // namespace tutti
