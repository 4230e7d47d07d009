#pragma once

#include <functional>
#include <vector>

#include "base/warnings.hpp"
#include "model/model.hpp"
#include "results/grad_reduce.hpp"
#include "tutti/reduce/plan.hpp"

namespace tutti {

class Transport;

/// The model's parameters, in the order in which a backward pass gives their gradients.
std::vector<TensorSpec> gradient_specs(const Model& model, DType dtype);

struct GradReduceBench {
  std::string model;  ///< Its name and size, which only the result repeats.
  Count parameters = 0;
  std::vector<TensorSpec> tensors;  ///< All of one type.
  DType wire = DType::fp32;
  std::vector<Count> bucket_bytes;  ///< The caps to try; 0 is none.
  bool presum = false;
  bool shared_memory = true;
  Count warmups = 1;
  Count iterations = 5;
};

/// Every rank calls this, and gets the same result. `so_far` is called before each timing, with its description.
GradReduceResult bench_grad_reduce(Transport& transport, const GradReduceBench& bench, Warnings& warnings,
                                   const std::function<void(const GradReduceResult&, std::string_view next)>& so_far);

}  // namespace tutti
