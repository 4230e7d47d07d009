#pragma once

#include <functional>
#include <vector>

#include "base/statistics.hpp"
#include "measure/setting.hpp"
#include "model/model.hpp"
#include "tutti/reduce/plan.hpp"

namespace tutti {

class Transport;

/// The model's parameters, in the order in which a backward pass gives their gradients.
std::vector<TensorSpec> gradient_specs(const Model& model, DType dtype);

struct GradReduceBench {
  std::vector<TensorSpec> tensors;  ///< All of one type.
  DType wire = DType::fp32;
  std::vector<Count> bucket_bytes;  ///< The caps to try; 0 is none.
  bool presum = false;
  bool shared_memory = true;
  Count warmups = 1;
  Count iterations = 5;
};

struct GradReduceTiming {
  Count bucket_bytes = 0;
  Count buckets = 1;
  Spread seconds;   ///< Of the slowest rank in each iteration.
  Count wrong = 0;  ///< Elements, over all ranks.
};

struct GradReduceResult {
  RunSetting setting;
  GradReduceTiming baseline;  ///< Concatenate, all-reduce, slice.
  std::vector<GradReduceTiming> reducer;
  std::string error;  ///< Why the run ended early. Empty if it did not.
};

/// Every rank calls this, and gets the same result. `so_far` is called before each timing, with its description.
GradReduceResult bench_grad_reduce(Transport& transport, const GradReduceBench& bench,
                                   const std::function<void(const GradReduceResult&, std::string_view next)>& so_far);

/// The smallest cap that is within 5% of the fastest: smaller buckets start sooner in a backward pass. The run must
/// have ended without an error.
Count recommended_bucket_bytes(const GradReduceResult& result);

}  // namespace tutti
