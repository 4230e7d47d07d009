#include "measure/diagnose/diagnose.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <chrono>

#include "base/numbers.hpp"
#include "measure/calls.hpp"
#include "measure/diagnose/diagnosis.hpp"
#include "measure/diagnose/links.hpp"
#include "measure/kernel_runner.hpp"

namespace tutti {
namespace {

constexpr double giga = 1e9;
// A CPU rank may wait some time slices for a core, and TCP waits at least 200 ms for a packet that was lost.
constexpr double cpu_jitter_us = 100'000;
constexpr double gpu_jitter_us = 10'000;

// Ranks that outnumber their host's cores would measure the scheduler, so they are tested in turns that leave half of
// the cores idle.
Count turns_for(Transport& transport) {
  const Count crowd = ranks_per_core(transport);
  return crowd > 1 ? 2 * crowd : 1;
}

// A rank that is not bound tends to stay on its core, and would be blamed for whatever else runs there. This moves it
// to the first that it may use after `core`, and leaves it as free as it was.
void move_to_next_core(int core) {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  do {
    core = (core + 1) % CPU_SETSIZE;
  } while (!CPU_ISSET(core, &allowed));
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(core, &one);
  ::sched_setaffinity(0, sizeof one, &one);
  ::sched_setaffinity(0, sizeof allowed, &allowed);
}

// The elementwise kernel is far beyond the caches: one near their size runs at a rate that depends on the pages it was
// given.
std::array<Kernel, 2> probe_kernels(Device& device) {
  const Count side = device.is_host() ? 256 : 8192;
  return {Matmul{side, side, side, 1, device.matmul_dtype(DType::bf16)}, ElementwiseKernel{512 * mib}};
}

// One rank's side of the tests of devices.
class RankProber {
 public:
  RankProber(Transport& transport, const HostMap& hosts, const DiagnoseOptions& options, Count turns)
      : transport_(transport),
        device_(transport.device()),
        options_(options),
        hosts_(hosts),
        turns_(turns),
        kernels_(probe_kernels(device_)),
        runner_(device_, kernels_) {
    if (options.cluster != nullptr) costs_.emplace(*options.cluster, "");
  }

  /// By rank, on rank 0.
  std::vector<RankHealth> test() {
    const Matmul& matmul = std::get<Matmul>(kernels_[0]);
    const auto elementwise_bytes = static_cast<double>(std::get<ElementwiseKernel>(kernels_[1]).bytes);
    RankHealth own;
    for (Count turn = 0; turn < turns_; ++turn) {
      const bool tested = hosts_.local_rank[transport_.rank()] % turns_ == turn;
      transport_.control().barrier();
      if (tested) own.matmul_gflops = rate_of(matmul, matmul.flops(), last_cores_[0]);
      transport_.control().barrier();
      if (tested) own.memory_gbs = rate_of(kernels_[1], elementwise_bytes, last_cores_[1]);
    }
    std::vector<RankHealth> all;
    for (const auto& items : transport_.control().gather_items(std::vector{own})) all.push_back(items.front());
    return all;
  }

 private:
  using Clock = std::chrono::steady_clock;

  static double seconds_since(Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  // Work over wall time, so that time for which the rank is stopped or displaced counts against it.
  Rate rate_of(const Kernel& kernel, double work, int& last_core) {
    if (last_core >= 0 && device_.is_host()) move_to_next_core(last_core);
    last_core = ::sched_getcpu();
    const int queued = device_.is_host() ? 1 : 8;
    runner_.run(kernel);
    device_.synchronize();
    const Clock::time_point start = Clock::now();
    double runs = 0;
    do {
      for (int i = 0; i < queued; ++i, ++runs) runner_.run(kernel);
      device_.synchronize();
    } while (seconds_since(start) < options_.compute_seconds);
    Rate rate{runs * work / seconds_since(start) / giga};
    if (costs_) rate.expected = work / costs_->kernel(kernel).device_s / giga;
    return rate;
  }

  Transport& transport_;
  Device& device_;
  const DiagnoseOptions& options_;
  const HostMap& hosts_;
  Count turns_;
  std::array<Kernel, 2> kernels_;
  KernelRunner runner_;
  std::optional<CostModel> costs_;
  std::array<int, 2> last_cores_{-1, -1};  ///< Where each kernel was last tested.
};

void keep_best(std::vector<RankHealth>& best, const std::vector<RankHealth>& again) {
  if (best.empty()) best = again;
  for (std::size_t rank = 0; rank < again.size(); ++rank) {
    for (const auto figure : {&RankHealth::matmul_gflops, &RankHealth::memory_gbs})
      (best[rank].*figure).measured = std::max((best[rank].*figure).measured, (again[rank].*figure).measured);
  }
}

}  // namespace

DiagnoseResult diagnose(Transport& transport, const DiagnoseOptions& options,
                        const std::function<void(const DiagnoseResult&, std::string_view next)>& so_far) {
  const bool on_cpu = transport.device().is_host();
  DiagnoseResult result{.setting = setting_of(transport),
                        .cluster = options.cluster != nullptr ? describe(*options.cluster) : "",
                        .link_bytes = options.link_bytes.value_or((on_cpu ? 4 : 128) * mib),
                        .tolerance = options.tolerance.value_or(on_cpu ? 0.35 : gpu_tolerance),
                        .jitter_us = on_cpu ? cpu_jitter_us : gpu_jitter_us};
  transport.control().agree("what to diagnose", fmt::format("messages of {} bytes, all pairs {}, {} passes",
                                                            result.link_bytes, options.all_pairs, options.most_passes));
  if (options.cluster != nullptr) require_room_for(*options.cluster, transport.size());
  const HostMap hosts(transport.hosts());
  const Count turns = turns_for(transport);
  RankProber devices(transport, hosts, options, turns);
  LinkProber links(transport, hosts, result.link_bytes, turns, options.cluster);
  const std::vector<PairRound> rounds = pair_rounds(hosts, options.all_pairs);
  result.rounds = std::ssize(rounds);
  const auto announce = [&](std::string_view test) {
    if (so_far) so_far(result, fmt::format("pass {}: {}", result.passes + 1, test));
  };

  do {
    announce("compute");
    keep_best(result.ranks, devices.test());
    std::size_t links_done = 0;
    for (const PairRound& round : rounds) {
      announce(fmt::format("links, round {} of {}", &round - rounds.data() + 1, rounds.size()));
      for (const LinkHealth& link : links.test(round)) {
        if (links_done == result.links.size()) result.links.emplace_back();
        result.links[links_done++] = link;
      }
    }
    ++result.passes;
    if (transport.may_report()) diagnose_measurements(result, options.cluster_tolerance);
  } while (transport.control().broadcast(is_settled(result) ? "" : "again") == "again" &&
           result.passes < options.most_passes);
  return result;
}

}  // namespace tutti
