#include "measure/bench/session.hpp"

#include <algorithm>
#include <cstring>

namespace tutti {
namespace {

using RankFigures = std::vector<std::vector<double>>;

// Rank 0 condenses all ranks' figures to one item for each group, and tells the others, so that any rank can report.
template <typename Item>
std::vector<Item> by_group(BenchSession& session, const std::vector<double>& own, const auto& condense) {
  Control& control = session.transport.control();
  const RankFigures figures = control.gather_items(own);
  std::vector<Item> items(session.groups.all().size());
  for (std::size_t group = 0; session.transport.rank() == 0 && group < items.size(); ++group) {
    items[group] = condense(session.groups.all()[group], figures);
  }
  const std::string bytes =
      control.broadcast({reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item)});
  std::memcpy(items.data(), bytes.data(), bytes.size());
  return items;
}

// Each rank's figures are its mean, then its samples.
GroupTiming timing_of_group(const std::vector<Count>& members, const RankFigures& figures, OverRanks over_ranks) {
  const auto mean_of = [&](Count rank) { return figures[rank].front(); };
  std::vector<double> means;
  std::vector<double> slowest(figures[members.front()].size() - 1);
  for (const Count rank : members) {
    means.push_back(mean_of(rank) * us_per_s);
    for (std::size_t i = 0; i < slowest.size(); ++i) slowest[i] = std::max(slowest[i], figures[rank][i + 1] * us_per_s);
  }
  const Spread ranks = spread_of(means);
  const double choices[] = {means.front(), ranks.mean, ranks.min, ranks.max};
  return {choices[static_cast<std::size_t>(over_ranks)], *std::ranges::max_element(members, {}, mean_of),
          spread_of(std::move(slowest))};
}

}  // namespace

double gbs_of(double bytes, double time_us) { return time_us > 0 ? bytes / time_us / 1e3 : 0; }

BenchGroups::BenchGroups(Transport& transport, std::vector<std::vector<Count>> groups, std::string_view name)
    : groups_(std::move(groups)) {
  for (const std::vector<Count>& members : groups_) {
    if (std::ranges::count(members, transport.rank()) > 0) {
      own_ = transport.make_group({members.begin(), members.end()}, name);
    }
  }
}

void MessageMemory::allocate(Device& device, const Footprint& footprint, std::string_view what) {
  device.require(footprint.in_bytes + footprint.out_bytes, what);
  in = device.allocate(footprint.in_bytes, what);
  out = device.allocate(footprint.out_bytes, what);
  moves_ = !device.is_host();
}

void MessageMemory::move_on(std::span<Call> calls, const Communicator& group) {
  if (!moves_) return;
  advance(footprint_of(calls, group.rank(), group.size()));
  bind_buffers(calls, group.rank(), group.size(), in.data() + in_offset_, out.data() + out_offset_);
}

void MessageMemory::advance(const Footprint& needed) {
  const auto next = [](Count offset, Count bytes, const Buffer& buffer) {
    return offset + 2 * bytes <= buffer.bytes() ? offset + bytes : 0;
  };
  in_offset_ = next(in_offset_, needed.in_bytes, in);
  out_offset_ = next(out_offset_, needed.out_bytes, out);
}

std::vector<GroupTiming> BenchSession::timings(const Laps& own) {
  std::vector<double> figures{own.mean_s};
  figures.insert(figures.end(), own.samples_s.begin(), own.samples_s.end());
  return by_group<GroupTiming>(*this, figures, [&](const std::vector<Count>& members, const RankFigures& all) {
    return timing_of_group(members, all, plan.timing.over_ranks);
  });
}

std::vector<double> BenchSession::sums(double own) {
  return by_group<double>(*this, {own}, [](const std::vector<Count>& members, const RankFigures& all) {
    double sum = 0;
    for (const Count rank : members) sum += all[rank].front();
    return sum;
  });
}

std::vector<double> BenchSession::maxima(double own) {
  return by_group<double>(*this, {own}, [](const std::vector<Count>& members, const RankFigures& all) {
    double most = 0;
    for (const Count rank : members) most = std::max(most, all[rank].front());
    return most;
  });
}

std::vector<BenchPoint> BenchSession::points(const BenchCase& what, const Laps& own) {
  std::vector<BenchPoint> rows;
  for (const GroupTiming& timing : timings(own)) {
    const std::vector<Count>& members = groups.all()[rows.size()];
    const PatternSize size = size_of(what, std::ssize(members));
    const double algbw_gbs = gbs_of(static_cast<double>(size.bytes), timing.time_us);
    rows.push_back({.op = std::string(what.op->name),
                    .dtype = what.dtype,
                    .reduction = std::string(reduces(what.op->collective) ? name_of(what.reduction) : "none"),
                    .root = what.op->has_root() ? what.root : -1,
                    .group = std::ssize(rows),
                    .ranks = std::ssize(members),
                    .nodes = hosts.hosts_holding(members),
                    .bytes = size.bytes,
                    .elems = size.elems,
                    .time_us = timing.time_us,
                    .algbw_gbs = algbw_gbs,
                    .busbw_gbs = algbw_gbs * size.bus_factor,
                    .iterations_us = timing.iterations_us,
                    .slowest_rank = timing.slowest_rank});
  }
  return rows;
}

std::vector<std::optional<Count>> BenchSession::check(std::span<const Pattern* const> patterns,
                                                      const std::function<void()>& run) {
  if (plan.checks == 0) return std::vector<std::optional<Count>>(groups.all().size());
  Count wrong = 0;
  for (Count round = 0; round < plan.checks; ++round) {
    constexpr std::uint64_t most_patterns = 2;
    serial += most_patterns;
    for (std::size_t i = 0; i < patterns.size(); ++i) patterns[i]->prepare(transport.device(), serial + i);
    run();
    transport.synchronize();
    for (std::size_t i = 0; i < patterns.size(); ++i) wrong += patterns[i]->wrong(transport.device(), serial + i);
  }
  std::vector<std::optional<Count>> totals;
  for (const double sum : sums(static_cast<double>(wrong))) totals.emplace_back(static_cast<Count>(sum));
  return totals;
}

}  // namespace tutti
