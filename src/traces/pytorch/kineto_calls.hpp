#pragma once

#include <deque>
#include <optional>

#include "traces/pytorch/overlap.hpp"

// In a profiler trace, one NCCL call appears as a c10d:: operator, a record_param_comms inside that, an annotation and
// a kernel. One Gloo call appears as a c10d:: operator and an annotation on a worker thread.

namespace tutti::pytorch {

/// A call as the host made it.
struct Launch {
  TraceEntry call;
  Interval time;
  Count id = unlisted;
  bool typed = true;
};

/// A call as a kernel or a back end's thread ran it.
struct Run {
  Interval time;
  Count id = unlisted;
  Count elems = unlisted;
  Collective op = Collective::barrier;
  std::optional<DType> dtype;
  bool taken = false;
  bool only_launches = false;  ///< NCCL's annotation ends when the kernel is queued.
};

/// The events of a trace that show a call, in any order.
struct CallSigns {
  std::deque<Launch> records;
  std::deque<Launch> kernel_records;  ///< Serve where only the device was traced.
  std::deque<Launch> operators;
  std::deque<Run> annotations;
  std::deque<Run> nccl_kernels;
  bool has_gloo = false;
};

/// Each call once, in the order of issue: from the event that says most, with the duration of the kernel or the
/// annotation. The events' times count from `origin_s` on the host's clock.
std::deque<TimedCall> joined_calls(CallSigns signs, double origin_s, RankTrace& part);

}  // namespace tutti::pytorch
