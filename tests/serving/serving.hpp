#pragma once

#include "inputs/job_file.hpp"
#include "serving/search.hpp"
#include "support/errors.hpp"
#include "support/recordings.hpp"
#include "tutti/tutti.hpp"

namespace tutti {

inline Job served(const std::string& words) { return job_from("framework=vllm " + words); }

inline const Cluster& h100() {
  static const Cluster cluster = *find_cluster_preset("h100");
  return cluster;
}

/// From "tp=2 pp=4 ...", on H100s unless they say otherwise.
inline Value keywords(const std::string& words) {
  Options options = options_from(words);
  options.fill_from({{"framework", "vllm"}, {"cluster", "h100"}});
  return to_value(options);
}

/// The sum of `of` over the kernels of one kind in a rank's step.
template <typename Shape>
double sum_over(const Workload& workload, const auto& of) {
  double sum = 0;
  OpCursor cursor(workload, 0, Phase::step);
  while (const Op* op = cursor.next()) {
    const auto* kernel = std::get_if<Kernel>(&op->action);
    if (const auto* shape = kernel != nullptr ? std::get_if<Shape>(kernel) : nullptr)
      sum += static_cast<double>(std::invoke(of, *shape));
  }
  return sum;
}

}  // namespace tutti
