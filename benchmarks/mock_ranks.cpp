// Ranks in one process, each with the real watchdog and control and no transport, for control_plane.py:
// `mock_ranks FIRST COUNT SIZE PORT`. Prints what the process has used as JSON.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <fstream>
#include <list>
#include <utility>

#include "base/fail.hpp"
#include "transport/tree_control.hpp"
#include "transport/watchdog/watchdog.hpp"

namespace tutti {
namespace {

constexpr int ranks_per_host = 8;
constexpr double timeout_seconds = 120;

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

// getrusage would count the program that started this one.
double peak_mib() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  double kib = 0;
  status >> kib;
  return kib / 1024;
}

double median_seconds(const std::function<void()>& step) {
  std::array<double, 5> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    step();
    time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

struct Figures {
  double start_cpu_s = 0;
  double barrier_s = 0;
  double gather_s = 0;
};

struct MockRank final : Messenger {
  MockRank(RankTree its_tree, const Interrupts& interrupts)
      : tree(its_tree), watchdog({tree, host, timeout_seconds, timeout_seconds}, interrupts) {}

  void send(int rank, std::string_view bytes) override { watchdog.send(rank, bytes); }
  std::string receive(int rank) override {
    let_others_go();
    return watchdog.receive(rank);
  }
  void let_others_go() {
    if (others) std::exchange(others, nullptr)();
  }

  RankTree tree;
  std::string host = fmt::format("gpu-node-{:05}", tree.rank / ranks_per_host);
  Watchdog watchdog;
  std::optional<TreeControl> control;
  std::function<void()> others;
};

using MockRanks = std::list<MockRank>;

// Each rank has its watchdog's thread, and Linux allows 32,768 threads by default. So sibling leaves of the tree share
// their other thread: a leaf sends before it waits, and there the next takes its turn.
void in_turns(MockRanks::iterator first, MockRanks::iterator end, const std::function<void(MockRank&)>& step) {
  if (first == end) return;
  first->others = [&] { in_turns(std::next(first), end, step); };
  step(*first);
  first->let_others_go();
}

// A process holds one list of hosts, however many ranks it stands for.
Figures run_on_thread(RankTree first, int count, const RendezvousInfo& rendezvous, const Interrupts& interrupts,
                      bool lists_hosts) {
  MockRanks ranks;
  for (int rank = first.rank; rank < first.rank + count; ++rank)
    ranks.emplace_back(RankTree{rank, first.size}, interrupts);
  const auto each = std::bind_front(in_turns, ranks.begin(), ranks.end());
  each([&](MockRank& rank) {
    rank.watchdog.join(rendezvous, rank.tree.rank == 0 ? listen_on(rendezvous.endpoint) : Descriptor(),
                       [&] { rank.let_others_go(); });
  });
  if (lists_hosts && unpack_hosts(ranks.front().watchdog.world().packed_hosts).at(first.rank) != ranks.front().host)
    fail("the hosts are wrong");
  each([](MockRank& rank) {
    const std::string nccl_id(128, 'n');
    Watchdog& watchdog = rank.watchdog;
    if (rank.tree.rank == 0) watchdog.set("world", nccl_id);
    if (watchdog.get("world") != nccl_id) fail("the store is wrong");
    rank.control.emplace(rank, rank.tree, watchdog.world().deputy, Watcher{watchdog.recorder(), watchdog});
  });
  const auto barrier = [&] { each([](MockRank& rank) { rank.control->barrier(); }); };
  barrier();
  each([](MockRank& rank) { rank.watchdog.start(); });
  barrier();  // By now all have left the first.

  Figures figures{.start_cpu_s = cpu_seconds()};
  figures.barrier_s = median_seconds(barrier);
  figures.gather_s = median_seconds([&] {
    each([](MockRank& rank) {
      const auto all =
          rank.control->gather_items(std::vector<double>(21, rank.tree.rank));  // As many as `bench` gathers.
      for (int from = 0; from < std::ssize(all); ++from) {
        if (all[from].back() != from) fail("the gather is wrong");
      }
      rank.control->broadcast("go on");
    });
  });
  each([](MockRank& rank) { rank.watchdog.finish([&] { rank.let_others_go(); }); });
  return figures;
}

void run_ranks(int first, int count, int size, int port) {
  const Interrupts interrupts;
  const RendezvousInfo rendezvous{{"127.0.0.1", port}, "mock"};
  const auto sharing_from = [&](int rank) {
    const int place = rank % RankTree::radix;
    return place == 0 ? 1 : std::min(RankTree::radix - place, first + count - rank);
  };
  std::vector<std::jthread> others;
  for (int rank = first + sharing_from(first); rank < first + count; rank += sharing_from(rank))
    others.emplace_back([&, rank] { run_on_thread({rank, size}, sharing_from(rank), rendezvous, interrupts, false); });
  const Figures figures = run_on_thread({first, size}, sharing_from(first), rendezvous, interrupts, true);
  others.clear();
  fmt::print(R"({{"start_cpu_s": {}, "barrier_s": {}, "gather_s": {}, "peak_mib": {}}})", figures.start_cpu_s,
             figures.barrier_s, figures.gather_s, peak_mib());
}

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  tutti::run_ranks(std::stoi(argv[1]), std::stoi(argv[2]), std::stoi(argv[3]), std::stoi(argv[4]));
}
