#pragma once

#include <span>

#include "results/setting.hpp"
#include "transport/transport.hpp"

// What bench, replay and diagnose do alike with a transport. `calls` is one call, or a batch of sends and receives.

namespace tutti {

/// Whether the whole buffer consists of a share for each member.
constexpr bool divides_buffer(Collective op) {
  return op == Collective::all_gather || op == Collective::reduce_scatter || op == Collective::all_to_all ||
         op == Collective::gather || op == Collective::scatter;
}

struct Footprint {
  Count in_bytes = 0;
  Count out_bytes = 0;

  /// Grows to hold the other too, in turn.
  void cover(const Footprint& other);
};

/// What the member at `position` of `size` needs for the calls, with each one's buffers aligned.
Footprint footprint_of(std::span<const Call> calls, int position, int size);

/// Gives each call its own part of two buffers that hold `footprint_of`.
void bind_buffers(std::span<Call> calls, int position, int size, std::byte* in, std::byte* out);

inline void run_calls(Communicator& group, std::span<const Call> calls) {
  if (calls.size() == 1) return group.run(calls.front());
  if (!calls.empty()) group.run_batch(calls);
}

/// There must be at least one call.
inline Request post_calls(Communicator& group, std::span<const Call> calls, std::span<const Request> after = {}) {
  return calls.size() == 1 ? group.post(calls.front(), after) : group.post_batch(calls, after);
}

/// Holds the host until all ranks' devices have ended their work. It crosses the fabric that is measured, so ranks
/// leave it closer together than they would leave the control channel's barrier.
void line_up(Transport& transport);

/// For the cores that they may use, on the most crowded host, rounded up; 1 on GPUs. Every rank calls this.
Count ranks_per_core(Transport& transport);

RunSetting setting_of(Transport& transport);

}  // namespace tutti
