#pragma once

#include "workload/workload.hpp"

namespace tutti {

/// Whether DeepEP or HybridEP makes any of its calls.
bool routes_tokens(const Workload& workload);

/// Each of their calls as a plain all-to-all that puts the same bytes on the same links, where `domain_gpus`
/// neighbouring ranks share NVLink: a rank sends tokens to its counterpart in each other domain, and passes those of
/// all domains on to the ranks of its own. The two steps run at once, as the libraries pipeline them.
Workload with_forwarded_tokens(Workload workload, Count domain_gpus);

}  // namespace tutti
