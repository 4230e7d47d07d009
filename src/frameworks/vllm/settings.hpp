#pragma once

#include "cluster/device_spec.hpp"
#include "frameworks/framework.hpp"

namespace tutti::vllm {

struct StatedSettings {
  Given<Count> max_num_batched_tokens;
  Given<Count> max_num_seqs;
  double gpu_memory_utilization = 0;
  bool enforce_eager = false;
};

StatedSettings read_settings(OptionReader& in);
void normalize(Options& options, Warnings& warnings);
std::optional<Rejection> check(const Job& job);

inline const StatedSettings& stated_settings(const Job& job) {
  return std::any_cast<const StatedSettings&>(job.parsed_settings);
}

/// What the scheduler of a replica works within.
struct EngineLimits {
  Count step_tokens = 0;
  Count step_sequences = 0;
  double memory_share = 0;  ///< Of the device, for the weights, a step's tensors and the cache.
};

/// The job's settings, or the server's defaults on that device.
EngineLimits limits_of(const Job& job, const DeviceSpec& device);

/// The decoder layers of each stage.
std::vector<Count> split_of(const Job& job);

}  // namespace tutti::vllm
