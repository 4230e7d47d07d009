#include "measure/diagnose/rounds.hpp"

#include <algorithm>
#include <bit>

namespace tutti {
namespace {

// The first rounds of a round-robin tournament. With an odd number m of places, i meets (round - i) mod m; whoever
// would meet himself meets the one player beyond the places, or rests. Any two rounds in a row connect all players, and
// most partners are far apart, so their traffic crosses the spine.
std::vector<PairRound> tournament(Count players, bool all_pairs) {
  if (players < 2) return {};
  const Count places = players % 2 == 0 ? players - 1 : players;
  const auto enough = static_cast<Count>(1 + std::bit_width(static_cast<std::uint64_t>(players - 1)));
  std::vector<PairRound> rounds(all_pairs ? places : std::min(places, enough));
  for (Count round = 0; round < std::ssize(rounds); ++round) {
    for (Count player = 0; player < places; ++player) {
      const Count other = (round - player + places) % places;
      if (player < other) rounds[round].emplace_back(player, other);
      if (player == other && places < players) rounds[round].emplace_back(player, places);
    }
  }
  return rounds;
}

}  // namespace

std::vector<PairRound> pair_rounds(const HostMap& hosts, bool all_pairs) {
  std::vector<PairRound> rounds;
  for (const std::vector<Count>& ranks : hosts.ranks_by_host) {
    const std::vector<PairRound> local = tournament(std::ssize(ranks), all_pairs);
    rounds.resize(std::max(rounds.size(), local.size()));
    for (std::size_t round = 0; round < local.size(); ++round) {
      for (const auto& [one, other] : local[round]) rounds[round].emplace_back(ranks[one], ranks[other]);
    }
  }
  for (const PairRound& between : tournament(std::ssize(hosts.ranks_by_host), all_pairs)) {
    PairRound& round = rounds.emplace_back();
    for (const auto& [one, other] : between) {
      const std::vector<Count>& here = hosts.ranks_by_host[one];
      const std::vector<Count>& there = hosts.ranks_by_host[other];
      for (std::size_t i = 0; i < std::min(here.size(), there.size()); ++i) round.emplace_back(here[i], there[i]);
    }
  }
  return rounds;
}

}  // namespace tutti
