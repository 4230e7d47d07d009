#pragma once

#include <utility>
#include <vector>

#include "results/hosts.hpp"

namespace tutti {

/// Pairs of ranks, none in two, which are tested at once.
using PairRound = std::vector<std::pair<Count, Count>>;

/// Rounds within each host, then rounds between hosts, in which each rank meets its like on the other host. Either kind
/// has 1 + log2(n) rounds for n ranks or hosts, or with `all_pairs` as many as it takes for all to meet.
std::vector<PairRound> pair_rounds(const HostMap& hosts, bool all_pairs);

}  // namespace tutti
