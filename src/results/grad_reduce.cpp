#include "results/grad_reduce.hpp"

#include <algorithm>

namespace tutti {

Count recommended_bucket_bytes(const GradReduceResult& result) {
  const auto median = [](const GradReduceTiming& timing) { return timing.seconds.median; };
  const double fastest = median(std::ranges::min(result.reducer, {}, median));
  Count smallest = 0;
  for (const GradReduceTiming& timing : result.reducer) {
    if (median(timing) <= 1.05 * fastest && timing.bucket_bytes > 0)
      smallest = smallest == 0 ? timing.bucket_bytes : std::min(smallest, timing.bucket_bytes);
  }
  return smallest;
}

}  // namespace tutti
