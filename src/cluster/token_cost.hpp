#pragma once

#include "cluster/cost.hpp"

namespace tutti {

/// What the cluster lacks for the library, such as "NVLink", or an empty view.
std::string_view lacked_for(TokenRouting::Library library, const Cluster& cluster, bool between_domains);

/// One rank's part in a dispatch or a combine.
struct TokenCopies {
  double tokens = 0;
  double token_bytes = 0;
  double ranks = 1;
  double domains = 1;
  double ranks_reached = 1;  ///< By one token, its own rank included.
  double domains_reached = 1;
  double rank_load = 1;  ///< Of the fullest, over the mean.
  double domain_load = 1;
  double multiprocessors = 20;
  double network_slowdown = 1;
};

/// The library's kernel alone. Throws InputError if the cluster cannot run it.
Cost token_kernel_cost(const Cluster& cluster, TokenRouting::Library library, bool combine, const TokenCopies& copies);

}  // namespace tutti
