// Ranks as threads, each with the real watchdog and control and no transport, for control_plane.py:
// `mock_ranks FIRST COUNT SIZE PORT`. Prints what the process has used as JSON.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <fstream>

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

// A process holds one list of hosts, however many ranks it stands for.
Figures run_rank(RankTree tree, const RendezvousInfo& rendezvous, const Interrupts& interrupts, bool lists_hosts) {
  const std::string host = fmt::format("gpu-node-{:05}", tree.rank / ranks_per_host);
  Watchdog watchdog({tree, host, timeout_seconds, timeout_seconds}, interrupts);
  watchdog.join(rendezvous, tree.rank == 0 ? listen_on(rendezvous.endpoint) : Descriptor());
  if (lists_hosts && unpack_hosts(watchdog.world().packed_hosts).at(tree.rank) != host) fail("the hosts are wrong");
  const std::string nccl_id(128, 'n');
  if (tree.rank == 0) watchdog.set("world", nccl_id);
  if (watchdog.get("world") != nccl_id) fail("the store is wrong");
  TreeControl control(watchdog, tree, watchdog.world().deputy, {watchdog.recorder(), watchdog});
  control.barrier();
  watchdog.start();
  control.barrier();  // By now all have left the first.

  Figures figures{.start_cpu_s = cpu_seconds()};
  figures.barrier_s = median_seconds([&] { control.barrier(); });
  figures.gather_s = median_seconds([&] {
    const auto all = control.gather_items(std::vector<double>(21, tree.rank));  // As many as `bench` gathers.
    for (int rank = 0; rank < std::ssize(all); ++rank) {
      if (all[rank].back() != rank) fail("the gather is wrong");
    }
    control.broadcast("go on");
  });
  watchdog.finish();
  return figures;
}

void run_ranks(int first, int count, int size, int port) {
  const Interrupts interrupts;
  const RendezvousInfo rendezvous{{"127.0.0.1", port}, "mock"};
  std::vector<std::jthread> others;
  for (int rank = first + 1; rank < first + count; ++rank)
    others.emplace_back([&, rank] { run_rank({rank, size}, rendezvous, interrupts, false); });
  const Figures figures = run_rank({first, size}, rendezvous, interrupts, true);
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
