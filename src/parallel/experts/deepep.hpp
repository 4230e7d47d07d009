#pragma once

#include "cluster/cluster.hpp"
#include "job/job.hpp"
#include "parallel/experts/dispatchers.hpp"

namespace tutti {

struct DeepEpOptions {
  TokenRouting::Library library = TokenRouting::Library::deepep;
  bool fp8 = false;           ///< Tokens and their gradients go to the experts as FP8. What comes back is never narrow.
  Count multiprocessors = 0;  ///< 0: the library's default.

  bool operator==(const DeepEpOptions&) const = default;
};

/// Those of a job whose dispatcher is DeepEP or HybridEP, and nothing for another.
std::optional<DeepEpOptions> deepep_options(const Job& job);

/// DeepEP's high-throughput kernels, or HybridEP's. A token goes once to each of the etp x ep ranks that hold one of
/// its experts, and is copied for each expert there. How often it crosses the network is the cost model's business.
std::shared_ptr<const ExpertDispatcher> deepep_dispatcher(const DeepEpOptions& options,
                                                          const RoutingOptions& routing = {});

/// The sizes of group that the job's dispatcher has kernels for.
std::optional<Rejection> check_dispatcher(const Job& job);

/// Whether the cluster can run the job's dispatcher, if the etp x ep ranks of a group are neighbours.
std::optional<Rejection> check_dispatcher(const Job& job, const Cluster& cluster);

}  // namespace tutti
