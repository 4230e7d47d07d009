#pragma once

#include "base/warnings.hpp"
#include "io/input.hpp"
#include "traces/pytorch/kernel_names.hpp"
#include "traces/pytorch/overlap.hpp"

namespace tutti::pytorch {

struct KernelName {
  std::string text;
  KernelKind kind = KernelKind::other;
};

inline constexpr double before_the_trace_s = std::numeric_limits<double>::lowest();

/// A kernel or a copy that does not communicate; in a trace without a device, an operator.
struct ProfiledKernel {
  Interval time;
  double launched_s = 0;     ///< Its start, where the trace does not say.
  std::uint32_t name = 0;    ///< In `Profile::names`.
  std::uint32_t thread = 0;  ///< Of an operator.
};

/// The operator that launches a GEMM.
struct ProfiledGemm {
  Interval time;
  std::uint32_t shape = 0;  ///< In `Profile::shapes`.
};

struct ProfiledStep {
  Interval time;  ///< On the host.
  Count number = 0;
};

/// What one rank's profiler trace shows, in no order but that of the calls.
struct Profile {
  RankTrace part;  ///< The rank, its host and its groups, without entries.
  bool on_device = false;
  bool has_launches = false;
  std::string device_name;
  std::vector<ProfiledStep> steps;
  std::deque<TimedCall> calls;         ///< In the order of issue.
  std::deque<TimedCall> unread_calls;  ///< Only their times are known.
  std::deque<ProfiledKernel> kernels;
  std::vector<KernelName> names;
  std::deque<ProfiledGemm> gemms;
  std::vector<Matmul> shapes;
  std::vector<Interval> loading;  ///< The host waits for the data loader.
  std::vector<Interval> optimizing;
};

/// Streams the trace. Only `in_detail` are GEMMs listed, and all kernels' launches found. Throws InputError with the
/// file, the line and the cause.
Profile read_profile(Input& input, bool in_detail, Warnings& warnings);

}  // namespace tutti::pytorch
