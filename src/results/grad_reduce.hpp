#pragma once

#include <vector>

#include "base/statistics.hpp"
#include "results/setting.hpp"

namespace tutti {

struct GradReduceTiming {
  Count bucket_bytes = 0;
  Count buckets = 1;
  Spread seconds;   ///< Of the slowest rank in each iteration.
  Count wrong = 0;  ///< Elements, over all ranks.
};

struct GradReduceResult {
  RunSetting setting;
  std::string model;
  Count bytes = 0;  ///< Of all gradients, in their own type.
  Count tensors = 0;
  DType dtype = DType::fp32;
  DType wire = DType::fp32;
  bool presum = false;
  bool shared_memory = true;
  Count iterations = 0;
  GradReduceTiming baseline;  ///< Concatenate, all-reduce, slice.
  std::vector<GradReduceTiming> reducer;
  std::string error;  ///< Why the run ended early. Empty if it did not.
};

/// The smallest cap that is within 5% of the fastest: smaller buckets start sooner in a backward pass. The run must
/// have ended without an error.
Count recommended_bucket_bytes(const GradReduceResult& result);

}  // namespace tutti
