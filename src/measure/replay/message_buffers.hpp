#pragma once

#include <array>
#include <map>
#include <optional>

#include "measure/replay/script.hpp"

namespace tutti {

/// Buffers for calls whose data nobody reads. All read one input. Blocking calls write one output, and posted calls one
/// for each stream, on which only one runs at a time.
class SharedBuffers {
 public:
  /// Points the script's calls at them. Throws InputError if they do not fit.
  SharedBuffers(Device& device, Script& script);

  Count bytes() const { return memory_.bytes(); }

 private:
  Buffer memory_;
};

/// Gives each call buffers of its own from its issue to the wait for it, fills them, and checks what arrived.
class CheckedBuffers {
 public:
  struct Fault {
    OpPlace place;
    Count wrong = 0;
  };

  /// Walks the script once to learn the most that is in flight. Throws InputError if that does not fit.
  CheckedBuffers(Device& device, const Script& script);

  /// The calls to issue in place of the exchange's own. They last until their slot is settled.
  std::span<const Call> lend(const Exchange& exchange);
  /// Checks and takes back what the slot's calls have, which must have ended. no_slot is the last blocking call.
  void settle(Slot slot);
  void settle_all();

  Count bytes() const { return memory_.bytes(); }
  Count wrong() const { return wrong_; }
  const std::optional<Fault>& first_fault() const { return first_fault_; }

 private:
  struct Loan {
    const Exchange* exchange;
    Count offset;
    std::vector<Call> calls;
    std::vector<std::uint64_t> serials;
  };

  Loan& reserve(const Exchange& exchange);
  std::uint64_t next_serial(const Exchange& exchange, const Call& call);

  Device& device_;
  Buffer memory_;
  std::map<Count, Count> taken_;  ///< Ends by start.
  Count peak_bytes_ = 0;
  std::array<std::vector<Loan>, slot_count + 1> loans_;
  std::map<std::tuple<const Communicator*, Collective, int>, std::uint64_t> issued_;
  Count wrong_ = 0;
  std::optional<Fault> first_fault_;
};

}  // namespace tutti
