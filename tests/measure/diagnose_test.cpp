#include "measure/diagnose/diagnose.hpp"

#include <gmock/gmock.h>
#include <sched.h>

#include <random>
#include <set>

#include "measure/calls.hpp"
#include "measure/diagnose/diagnosis.hpp"
#include "measure/diagnose/links.hpp"
#include "measure/diagnose/rounds.hpp"
#include "measure/faults.hpp"
#include "report/diagnose_report.hpp"

namespace tutti {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::vector<std::string> host_names(int hosts, int ranks_per_host) {
  std::vector<std::string> names;
  for (int host = 0; host < hosts; ++host) names.insert(names.end(), ranks_per_host, "h" + std::to_string(host));
  return names;
}

// Everything runs at about 100, but links for which `is_slow` holds.
DiagnoseResult fabric(int hosts, int ranks_per_host, const std::function<bool(Count, Count)>& is_slow = nullptr) {
  DiagnoseResult result{.setting = {.hosts = host_names(hosts, ranks_per_host)}, .tolerance = 0.15};
  result.ranks.assign(result.setting.hosts.size(), {{100}, {100}});
  for (const PairRound& round : pair_rounds(HostMap(result.setting.hosts), false)) {
    for (const auto& [one, other] : round) {
      const bool slow = is_slow && (is_slow(one, other) || is_slow(other, one));
      result.links.push_back({one, other, {slow ? 50 : 95.0 + static_cast<double>((one * 7 + other) % 10)}});
    }
  }
  return result;
}

// Five passes of made-up trips, to each of which `delay_us` adds.
using Delay = std::function<double(const LinkHealth& link, int pass, bool is_large)>;
DiagnoseResult with_trips(DiagnoseResult result, const Delay& delay_us) {
  result.jitter_us = 100'000;
  for (LinkHealth& link : result.links) {
    std::vector<LinkTrips> passes(5, {std::vector<double>(5, 2000), std::vector<double>(41, 50)});
    for (int pass = 0; pass < 5; ++pass) {
      for (double& time : passes[pass].large_us) time += delay_us(link, pass, true);
      for (double& time : passes[pass].small_us) time += delay_us(link, pass, false);
    }
    LinkHealth health = health_of_link(passes, 1'000'000);
    health.rank = link.rank;
    health.peer = link.peer;
    link = health;
  }
  return result;
}

// With two ranks to a host, whether the link leaves this one.
bool leaves_host(const LinkHealth& link, Count host) { return (link.rank / 2 == host) != (link.peer / 2 == host); }

std::vector<std::string> diagnosis_of(DiagnoseResult result) {
  diagnose_measurements(result, 0.3);
  std::vector<std::string> words;
  for (const Finding& finding : result.findings) {
    words.emplace_back(culprit_names[static_cast<std::size_t>(finding.culprit)]);
    for (const Count rank : finding.ranks) words.back() += " " + std::to_string(rank);
  }
  return words;
}

TEST(PairRounds, AreDisjointAndFew) {
  for (const auto& [hosts, expected] : {std::pair(1, 0), {2, 1}, {3, 3}, {7, 4}, {64, 7}, {1000, 11}}) {
    const std::vector<PairRound> rounds = pair_rounds(HostMap(host_names(hosts, 2)), false);
    EXPECT_EQ(std::ssize(rounds), 1 + expected);
    for (const PairRound& round : rounds) {
      std::set<Count> busy;
      for (const auto& [one, other] : round) busy.insert({one, other});
      EXPECT_EQ(busy.size(), 2 * round.size());
    }
  }
}

TEST(PairRounds, AllPairsMeetOnce) {
  for (const int hosts : {6, 7}) {
    std::multiset<std::pair<Count, Count>> met;
    for (const PairRound& round : pair_rounds(HostMap(host_names(hosts, 1)), true))
      met.insert(round.begin(), round.end());
    EXPECT_EQ(std::ssize(met), hosts * (hosts - 1) / 2);
    EXPECT_EQ(std::set(met.begin(), met.end()).size(), met.size());
  }
}

TEST(Diagnosis, NamesTheRankWhoseLinksAreSlowAndNoneOfItsPartners) {
  for (const int hosts : {3, 4, 5, 16, 33}) {
    EXPECT_THAT(diagnosis_of(fabric(hosts, 1)), IsEmpty());
    for (Count bad = 0; bad < hosts; ++bad) {
      EXPECT_THAT(diagnosis_of(fabric(hosts, 1, [bad](Count end, Count) { return end == bad; })),
                  ElementsAre("rank " + std::to_string(bad)));
    }
  }
}

TEST(Diagnosis, TellsHostsAndLinksFromRanks) {
  EXPECT_THAT(diagnosis_of(fabric(5, 2, [](Count end, Count other) { return end / 2 == 3 && other / 2 != 3; })),
              ElementsAre("host 6 7"));
  EXPECT_THAT(diagnosis_of(fabric(4, 1, [](Count end, Count other) { return end == 1 && other == 2; })),
              ElementsAre("link 1 2"));
  EXPECT_THAT(diagnosis_of(fabric(16, 1, [](Count end, Count) { return end == 2 || end == 14; })),
              ElementsAre("rank 2", "rank 14"));
}

TEST(Diagnosis, NamesTheHostThatLosesPacketsThoughItsMediansAreGood) {
  std::minstd_rand random(1);
  for (const int hosts : {3, 4, 16}) {
    for (Count bad = 0; bad < hosts; ++bad) {
      DiagnoseResult result = with_trips(fabric(hosts, 2), [&](const LinkHealth& link, int, bool) {
        return leaves_host(link, bad) && random() % 100 < 19 ? 200'000 : 0;
      });
      for (const LinkHealth& link : result.links) EXPECT_DOUBLE_EQ(link.gbs.measured, 1);
      EXPECT_THAT(diagnosis_of(result),
                  ElementsAre("host " + std::to_string(2 * bad) + " " + std::to_string(2 * bad + 1)));
      diagnose_measurements(result, 0.3);
      EXPECT_EQ(result.findings.at(0).symptom, Finding::Symptom::tail);
    }
  }
}

TEST(Diagnosis, NamesTheHostWhoseLargeMessagesAreOftenLate) {
  DiagnoseResult result = with_trips(fabric(4, 2), [](const LinkHealth& link, int pass, bool is_large) {
    return leaves_host(link, 1) && is_large && pass > 2 ? 400'000 : 0;
  });
  diagnose_measurements(result, 0.3);
  const Value finding = diagnose_data(result).at("findings").as_array().at(0);
  EXPECT_EQ(finding.at("symptom"), Value("spread"));
  EXPECT_EQ(finding.at("text").as_string(),
            "host h1 stalls in links between hosts, as if packets were lost: 25% of large round trips take 402 ms or "
            "more, where the median is 2.00 ms");
}

TEST(Diagnosis, AWideToleranceExcusesNoStall) {
  DiagnoseResult result = with_trips(fabric(4, 2), [](const LinkHealth& link, int pass, bool is_large) {
    return leaves_host(link, 1) && is_large && pass > 2 ? 200'000 : 0;
  });
  result.tolerance = 0.99;
  EXPECT_THAT(diagnosis_of(result), ElementsAre("host 2 3"));
}

TEST(Diagnosis, ExcusesTimeSlicesAndRareStalls) {
  std::minstd_rand random(1);
  const Delay noises[] = {
      [&](const LinkHealth& link, int pass, bool) { return leaves_host(link, 1) && pass > 0 ? random() % 90'000 : 0; },
      [&](const LinkHealth&, int, bool) { return random() % 100 == 0 ? 5e6 : 0; },
      [](const LinkHealth& link, int pass, bool is_large) {
        return leaves_host(link, 1) && is_large && pass == 0 ? 1e6 : 0;
      }};
  for (const Delay& noise : noises) EXPECT_THAT(diagnosis_of(with_trips(fabric(4, 2), noise)), IsEmpty());
}

TEST(Diagnosis, BlamesNoHostIfAllLinksStall) {
  std::minstd_rand random(1);
  const Delay lossy = [&](const LinkHealth& link, int, bool) {
    return link.rank / 2 != link.peer / 2 && random() % 100 < 19 ? 200'000 : 0;
  };
  for (const int hosts : {2, 8})
    EXPECT_THAT(diagnosis_of(with_trips(fabric(hosts, 2), lossy)), ElementsAre("everything"));
}

TEST(Diagnosis, SlowComputeExplainsSlowAnswers) {
  DiagnoseResult result = fabric(1, 4, [](Count end, Count other) { return end == 2 && other == 0; });
  result.ranks[2].matmul_gflops.measured = 60;
  EXPECT_THAT(diagnosis_of(result), ElementsAre("rank 2"));
}

TEST(Diagnosis, IsNotSettledWhileOneRankIsFarAheadOfTheOthers) {
  DiagnoseResult result = fabric(1, 4);
  EXPECT_TRUE(is_settled(result));
  result.ranks[2].memory_gbs.measured = 200;
  EXPECT_THAT(diagnosis_of(result), IsEmpty());
  EXPECT_FALSE(is_settled(result));
}

TEST(Diagnosis, NoticesWhenEverythingIsSlowerThanPromised) {
  DiagnoseResult result = fabric(2, 1);
  diagnose_measurements(result, 0.3);
  EXPECT_THAT(result.unjudged, ElementsAre(HealthTest::network_links));
  result.links.front().gbs.expected = 120;
  EXPECT_THAT(diagnosis_of(result), IsEmpty());
  result.links.front().gbs.expected = 200;
  EXPECT_THAT(diagnosis_of(result), ElementsAre("everything"));
}

TEST(RanksPerCore, CountsOnlyTheCoresThatTheRanksMayUse) {
  cpu_set_t one{};
  CPU_SET(::sched_getcpu(), &one);
  run_on_threads({.ranks = 4, .hosts = {"a", "b", "b", "b"}}, [&](Transport& transport) {
    EXPECT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(ranks_per_core(transport), 3);
  });
}

TEST(Diagnose, FindsTheLinkThatCorruptsOnce) {
  DiagnoseResult result;
  run_on_threads(corrupting_world(3, Collective::recv, 5), [&](Transport& transport) {
    DiagnoseResult own =
        diagnose(transport, {.link_bytes = 4096, .tolerance = 1, .compute_seconds = 0.001, .most_passes = 2});
    if (transport.rank() == 0) result = std::move(own);
  });
  EXPECT_EQ(result.passes, 2);
  ASSERT_EQ(result.findings.size(), 1U);
  EXPECT_EQ(result.findings[0].test, HealthTest::data);
  EXPECT_THAT(result.findings[0].ranks, ElementsAre(1, 2));
  const Value data = diagnose_data(result);
  EXPECT_EQ(data.at("suspects").as_array().at(0).at("host"), Value("localhost"));
  EXPECT_EQ(data.at("matrix").at("cells").as_array().size(), 3U);
}

}  // namespace
}  // namespace tutti
