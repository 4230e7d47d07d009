#include "measure/diagnose/diagnosis.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "results/hosts.hpp"

namespace tutti {
namespace {

using Culprit = Finding::Culprit;
using Symptom = Finding::Symptom;

// Links that the cluster expects to differ, such as those within and beyond an NVLink domain, then compare fairly.
double score_of(const Rate& rate) { return rate.measured / rate.expected.value_or(1); }

struct BadLink {
  Count rank;
  Count peer;
  double measured;
  double reference;
  Symptom symptom = Symptom::rate;

  Finding blamed_on(Culprit culprit, HealthTest test, std::vector<Count> ranks) const {
    return {culprit, test, std::move(ranks), measured, reference, symptom};
  }
};

class Diagnoser {
 public:
  Diagnoser(DiagnoseResult& result, double cluster_tolerance)
      : result_(result), hosts_(result.setting.hosts), cluster_tolerance_(cluster_tolerance) {}

  void diagnose_ranks(HealthTest test, Rate RankHealth::* figure) {
    std::vector<Rate> rates;
    rates.reserve(result_.ranks.size());
    for (const RankHealth& rank : result_.ranks) rates.push_back(rank.*figure);
    const double norm = norm_of(test, rates, 0.5);
    std::map<Count, Finding> slow;
    for (Count rank = 0; rank < std::ssize(rates); ++rank) {
      const Rate& rate = rates[rank];
      if (is_slow(rate, norm))
        slow[rank] = {Culprit::rank, test, {rank}, rate.measured, norm * rate.expected.value_or(1)};
    }
    accuse(slow);
    for (const auto& [rank, finding] : slow) slow_at_compute_.insert(rank);
  }

  // A rank that is slow in itself is slow to answer too, and its links say nothing about their other ends.
  void diagnose_links(HealthTest test) {
    std::vector<const LinkHealth*> links;
    std::vector<Rate> rates;
    for (const LinkHealth& link : result_.links) {
      const bool local = hosts_.host_of[link.rank] == hosts_.host_of[link.peer];
      if (local != (test == HealthTest::local_links)) continue;
      links.push_back(&link);
      rates.push_back(link.gbs);
    }
    const double norm = norm_of(test, rates, typical_link_place);
    const bool stalls_tell = !all_stall(test, links);
    std::vector<BadLink> bad;
    std::set<Count> cleared;
    for (const LinkHealth* link : links) {
      std::optional<BadLink> fault = stalls_tell ? stall_of(*link) : std::nullopt;
      if (!fault && is_slow(link->gbs, norm))
        fault = {link->rank, link->peer, link->gbs.measured, norm * link->gbs.expected.value_or(1)};
      if (!fault) {
        cleared.insert({link->rank, link->peer});
      } else if (!slow_at_compute_.contains(link->rank) && !slow_at_compute_.contains(link->peer)) {
        bad.push_back(*fault);
      }
    }
    blame(test, std::move(bad), cleared);
  }

  void diagnose_data() {
    std::vector<BadLink> bad;
    std::set<Count> cleared;
    for (const LinkHealth& link : result_.links) {
      if (link.wrong == 0) cleared.insert({link.rank, link.peer});
      if (link.wrong > 0) bad.push_back({link.rank, link.peer, static_cast<double>(link.wrong), 0});
    }
    blame(HealthTest::data, std::move(bad), cleared);
  }

 private:
  bool is_slow(const Rate& rate, double norm) const { return score_of(rate) < norm * (1 - result_.tolerance); }

  // A link's slow trips are held against its own median, so they need neither peers nor a cluster. A tolerance that
  // is wide because links differ from each other does not excuse them.
  std::optional<BadLink> stall_of(const LinkHealth& link) const {
    constexpr double widest_tolerance = 0.5;
    const double tolerance = std::min(result_.tolerance, widest_tolerance);
    for (const auto& [symptom, times] : {std::pair(Symptom::tail, link.tail), {Symptom::spread, link.spread}}) {
      if ((times.slow_us - result_.jitter_us) * (1 - tolerance) > times.median_us)
        return BadLink{link.rank, link.peer, times.slow_us, times.median_us, symptom};
    }
    return std::nullopt;
  }

  // If even the typical link stalls, that is a finding, and singles out no end.
  bool all_stall(HealthTest test, const std::vector<const LinkHealth*>& links) {
    std::vector<BadLink> stalls;
    for (const LinkHealth* link : links) {
      if (const std::optional<BadLink> stall = stall_of(*link)) stalls.push_back(*stall);
    }
    if (static_cast<double>(stalls.size()) <= typical_link_place * static_cast<double>(links.size())) return false;
    result_.findings.push_back(stalls.front().blamed_on(Culprit::everything, test, {}));
    return true;
  }

  // The score that stands for the healthy ones, which is itself held against the cluster.
  double norm_of(HealthTest test, std::vector<Rate> rates, double place) {
    if (rates.empty()) return 0;
    std::ranges::sort(rates, {}, score_of);
    const Rate& typical = rates[static_cast<std::size_t>(place * static_cast<double>(rates.size()))];
    if (!typical.expected && rates.size() == 1) result_.unjudged.push_back(test);
    if (typical.expected && score_of(typical) < 1 - cluster_tolerance_) {
      result_.findings.push_back({Culprit::everything, test, {}, typical.measured, *typical.expected});
    }
    return score_of(typical);
  }

  // A rank with a good link is cleared. A bad link that is left has two ends that cannot be told apart.
  void blame(HealthTest test, std::vector<BadLink> bad, const std::set<Count>& cleared) {
    std::map<Count, Finding> guilty;
    std::vector<std::pair<Count, Count>> ends;
    ends.reserve(bad.size());
    for (const BadLink& link : bad) ends.emplace_back(link.rank, link.peer);
    for (const Count rank : ends_to_blame(std::move(ends), cleared)) {
      const auto touches = [rank](const BadLink& link) { return link.rank == rank || link.peer == rank; };
      guilty[rank] = std::ranges::find_if(bad, touches)->blamed_on(Culprit::rank, test, {rank});
      std::erase_if(bad, touches);
    }
    accuse(guilty);
    for (const BadLink& link : bad)
      result_.findings.push_back(link.blamed_on(Culprit::link, test, {link.rank, link.peer}));
  }

  // If all of a host's ranks are guilty, the host is.
  void accuse(const std::map<Count, Finding>& guilty) {
    for (const auto& [rank, finding] : guilty) {
      const std::vector<Count>& neighbours = hosts_.ranks_by_host[hosts_.host_of[rank]];
      const auto is_guilty = [&](Count other) { return guilty.contains(other); };
      if (neighbours.size() == 1 || !std::ranges::all_of(neighbours, is_guilty)) {
        result_.findings.push_back(finding);
      } else if (rank == neighbours.front()) {
        result_.findings.push_back(
            {Culprit::host, finding.test, neighbours, finding.measured, finding.reference, finding.symptom});
      }
    }
  }

  DiagnoseResult& result_;
  HostMap hosts_;
  double cluster_tolerance_;
  std::set<Count> slow_at_compute_;
};

}  // namespace

std::vector<Count> ends_to_blame(std::vector<std::pair<Count, Count>> bad, const std::set<Count>& cleared) {
  for (std::vector<Count> blamed;;) {
    std::map<Count, Count> counts;
    for (const auto& [one, other] : bad) {
      for (const Count end : {one, other}) counts[end] += cleared.contains(end) ? 0 : 1;
    }
    const auto worst = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
    if (worst == counts.end() || worst->second < 2) return blamed;
    blamed.push_back(worst->first);
    std::erase_if(bad, [&](const auto& link) { return link.first == worst->first || link.second == worst->first; });
  }
}

bool is_settled(const DiagnoseResult& result) {
  for (const auto figure : {&RankHealth::matmul_gflops, &RankHealth::memory_gbs}) {
    const auto rate_of = [figure](const RankHealth& rank) { return (rank.*figure).measured; };
    const auto [least, most] = std::ranges::minmax_element(result.ranks, {}, rate_of);
    if (least != most && rate_of(*least) < rate_of(*most) * (1 - result.tolerance)) return false;
  }
  return result.healthy();
}

void diagnose_measurements(DiagnoseResult& result, double cluster_tolerance) {
  result.findings.clear();
  result.unjudged.clear();
  Diagnoser diagnoser(result, cluster_tolerance);
  diagnoser.diagnose_ranks(HealthTest::matmul, &RankHealth::matmul_gflops);
  diagnoser.diagnose_ranks(HealthTest::memory, &RankHealth::memory_gbs);
  diagnoser.diagnose_links(HealthTest::local_links);
  diagnoser.diagnose_links(HealthTest::network_links);
  diagnoser.diagnose_data();
}

}  // namespace tutti
