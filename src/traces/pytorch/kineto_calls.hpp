#pragma once

#include <deque>
#include <optional>

#include "traces/pytorch/profile.hpp"

// In a profiler trace, one NCCL call appears as a c10d:: operator, a record_param_comms inside that, an annotation and
// a kernel, of which older versions and DeepEP have only some. One Gloo call appears as a c10d:: operator and an
// annotation on a worker thread.

namespace tutti::pytorch {

/// A call as the host made it.
struct Launch {
  TraceEntry call;
  Interval time;
  Count id = unlisted;
  bool typed = true;
};

struct Annotation {
  Interval time;
  Count id = unlisted;
  Count elems = unlisted;
  Collective op = Collective::barrier;
  std::optional<DType> dtype;
  bool taken = false;
  bool only_launches = false;  ///< NCCL's ends when the kernel is queued.
};

/// A call as a kernel ran it.
struct KernelRun {
  Interval time;
  std::uint32_t name = 0;
  CallKernel kernel;
  Count id = unlisted;
  double correlation = unlisted;  ///< Joins it to its launch.
  std::optional<double> launched_s;
  Count record = unlisted;  ///< In `CallSigns::kernel_records`.
  bool taken = false;
};

/// The events of a trace that show a call, in any order.
struct CallSigns {
  std::deque<Launch> records;
  std::deque<TraceEntry> kernel_records;  ///< Serve where the host has no records.
  std::deque<Launch> operators;
  std::deque<Annotation> annotations;
  std::deque<KernelRun> kernels;
  bool has_gloo = false;
};

/// Lists each call once in the profile: from the event that says most, with the duration of the kernel or the
/// annotation. The events' times count from `origin_s` on the host's clock.
void join_calls(CallSigns signs, double origin_s, Profile& profile);

}  // namespace tutti::pytorch
