#include "reduce/node.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <cstring>
#include <map>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "reduce/layout.hpp"

namespace tutti {

// One for each local rank, at the start of the shared memory. All zeros is its first state.
struct alignas(4096) SharedNode::Cell {
  struct alignas(128) Counter {
    std::atomic<std::uint32_t> count;
    std::atomic<std::uint32_t> sleepers;
    std::atomic<int> core;  // Where the rank ran when it last counted.

    bool has_reached(std::uint32_t wanted) const { return static_cast<std::int32_t>(count.load() - wanted) >= 0; }
  };

  std::array<Counter, 3> counters;
  std::array<Votes, 2> votes;  // A rank can be one ballot ahead of those who read it.
  cpu_set_t cores;
  std::atomic<bool> has_left;
  std::array<char, 1024> last_words;

  Counter& of(Stage stage) { return counters[static_cast<std::size_t>(stage)]; }
};

namespace {

using NodeClock = std::chrono::steady_clock;

// Longer than a chunk takes, so that ranks in step never sleep.
constexpr std::chrono::microseconds spin_time{200};
constexpr timespec sleep_slice{.tv_nsec = 50'000'000};

struct RankCard {
  std::int64_t domain = 0;
  MemoryOffer::Address offer;
};

// Bruck's all-gather: what a rank holds doubles in each round.
template <typename Item>
std::vector<Item> gather_from_all(Network& network, const Item& own) {
  const int size = network.size();
  const int rank = network.rank();
  std::vector<Item> items(size, own);
  for (int held = 1; held < size; held *= 2) {
    const auto part = [&](int first) {
      return std::as_writable_bytes(std::span(items).subspan(first, std::min(held, size - held)));
    };
    network.post(std::array{Network::Message{(rank + size - held) % size, part(0)}},
                 std::array{Network::Message{(rank + held) % size, part(held)}});
    network.wait();
  }
  std::ranges::rotate(items, items.end() - rank);
  return items;
}

RankPlaces places_of(std::span<const RankCard> cards) {
  RankPlaces places;
  std::map<std::int64_t, int> nodes;
  for (const RankCard& card : cards) {
    const auto [entry, is_new] = nodes.try_emplace(card.domain, static_cast<int>(nodes.size()));
    std::vector<int>& members = is_new ? places.nodes.emplace_back() : places.nodes[entry->second];
    members.push_back(static_cast<int>(places.of_rank.size()));
    places.of_rank.push_back({entry->second, static_cast<int>(members.size()) - 1});
  }
  places.lanes = static_cast<int>(std::ranges::min(places.nodes, {}, &std::vector<int>::size).size());
  return places;
}

// Within a node, the chunks in flight should stay in a core's second-level cache. Between nodes, each rank's piece of
// a chunk should be worth a message.
Count chunk_bytes_for(const RankPlaces& places) {
  constexpr Count kib = 1024;
  const auto ranks = static_cast<Count>(places.of_rank.size());
  if (places.nodes.size() == 1) return std::clamp(ranks * 64 * kib, 512 * kib, mib);
  return std::min(ranks * mib, 8 * mib);
}

void relax_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

SharedNode::SharedNode(Network& network, ReducerOptions options) : options_(std::move(options)) {
  if (!(options_.timeout_seconds > 0)) fail("timeout {}: must be above 0 seconds", options_.timeout_seconds);
  const MemoryOffer offer;
  const std::vector<RankCard> cards =
      gather_from_all(network, RankCard{fingerprint_of(memory_domain() + " " + options_.node), offer.address()});
  places_ = places_of(cards);
  here_ = places_.of_rank[network.rank()];
  chunk_bytes_ = chunk_bytes_for(places_);
  const std::vector<int>& members = places_.nodes[here_.node];
  for (const int rank : members) watches_.emplace_back(cards[rank].offer.process);

  std::array<char, 128> failure{};
  try {
    memory_ = map_offer(cards[members[0]].offer, size() * Count{sizeof(Cell)} + chunk_bytes_ * depth * (size() + 1));
    ::sched_getaffinity(0, sizeof(cpu_set_t), &cell(here_.local).cores);
  } catch (const UnavailableError& error) {
    std::string_view(error.what()).copy(failure.data(), failure.size() - 1);
  }
  // This also keeps the offer open until all have taken it.
  const auto failures = gather_from_all(network, failure);
  for (std::size_t rank = 0; rank < failures.size(); ++rank) {
    if (failures[rank][0] == '\0') continue;
    fail<UnavailableError>("rank {}: {}. Give each rank a node name of its own to use the network instead", rank,
                           failures[rank].data());
  }
  least({});
  cpu_set_t cores{};
  for (int local = 0; local < size(); ++local) CPU_OR(&cores, &cores, &cell(local).cores);
  has_core_each_ = CPU_COUNT(&cores) >= size();
}

SharedNode::Cell& SharedNode::cell(int local) const { return reinterpret_cast<Cell*>(memory_.get())[local]; }

std::byte* SharedNode::input(int local, std::uint64_t chunk) const {
  const Count slot = Count{local} * depth + static_cast<Count>(chunk % depth);
  return memory_.get() + size() * sizeof(Cell) + slot * chunk_bytes_;
}

void SharedNode::publish(Stage stage, std::uint64_t count) {
  Cell::Counter& counter = cell(here_.local).of(stage);
  counter.core.store(::sched_getcpu(), std::memory_order_relaxed);
  counter.count = static_cast<std::uint32_t>(count);
  if (counter.sleepers != 0) ::syscall(SYS_futex, &counter.count, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void SharedNode::await(Stage stage, std::uint64_t count, int locals) {
  const auto wanted = static_cast<std::uint32_t>(count);
  for (int local = 0; local < locals; ++local) {
    const Cell::Counter& counter = cell(local).of(stage);
    if (counter.has_reached(wanted)) continue;
    // With more ranks than cores, or on the awaited rank's own core, spinning would only keep it from running.
    const bool spins = has_core_each_ && counter.core.load(std::memory_order_relaxed) != ::sched_getcpu();
    const NodeClock::time_point give_up = NodeClock::now() + spin_time;
    while (spins && !counter.has_reached(wanted) && NodeClock::now() < give_up) relax_core();
    if (!counter.has_reached(wanted)) sleep_until(stage, wanted, local);
  }
}

void SharedNode::sleep_until(Stage stage, std::uint32_t count, int local) {
  Cell& peer = cell(local);
  Cell::Counter& counter = peer.of(stage);
  const int rank = places_.nodes[here_.node][local];
  const NodeClock::time_point start = NodeClock::now();
  while (true) {
    ++counter.sleepers;
    const std::uint32_t seen = counter.count;
    if (!counter.has_reached(count)) ::syscall(SYS_futex, &counter.count, FUTEX_WAIT, seen, &sleep_slice, nullptr, 0);
    --counter.sleepers;
    if (counter.has_reached(count)) return;
    // A rank may do its part and then end, so the counter has the last word.
    const bool has_ended = watches_[local].has_ended();
    const bool has_left = peer.has_left;
    if (counter.has_reached(count)) return;
    if (has_left) fail<TransportError>("rank {} has stopped: {}", rank, peer.last_words.data());
    if (has_ended) fail<TransportError>("rank {} has died", rank);
    if (cancelled_) fail<TransportError>("the reducer was closed while it waited for rank {}", rank);
    if (std::chrono::duration<double>(NodeClock::now() - start).count() > options_.timeout_seconds)
      fail<TimeoutError>("rank {} did not take part in the reduction within {} s", rank, options_.timeout_seconds);
    if (options_.while_waiting) options_.while_waiting();
  }
}

SharedNode::Votes SharedNode::least(const Votes& votes) {
  const std::uint64_t ballot = ++ballots_;
  cell(here_.local).votes[ballot % 2] = votes;
  publish(Stage::voted, ballot);
  await(Stage::voted, ballot, size());
  Votes least = votes;
  for (int local = 0; local < size(); ++local) {
    for (std::size_t i = 0; i < least.size(); ++i) least[i] = std::min(least[i], cell(local).votes[ballot % 2][i]);
  }
  return least;
}

void SharedNode::leave(std::string_view message) {
  Cell& own = cell(here_.local);
  if (own.has_left) return;
  message.copy(own.last_words.data(), own.last_words.size() - 1);
  own.has_left = true;
}

}  // namespace tutti
