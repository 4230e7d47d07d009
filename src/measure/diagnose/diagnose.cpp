#include "measure/diagnose/diagnose.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <chrono>

#include "base/numbers.hpp"
#include "base/statistics.hpp"
#include "measure/call_data.hpp"
#include "measure/calls.hpp"
#include "measure/diagnose/diagnosis.hpp"
#include "measure/diagnose/rounds.hpp"
#include "measure/kernel_runner.hpp"

namespace tutti {
namespace {

constexpr double giga = 1e9;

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

// One rank's side of the tests.
class Prober {
 public:
  Prober(Transport& transport, const DiagnoseOptions& options, Count link_bytes)
      : transport_(transport),
        device_(transport.device()),
        options_(options),
        hosts_(transport.hosts()),
        turns_(turns_for(transport)),
        link_bytes_(link_bytes),
        kernels_(probe_kernels(device_)),
        runner_(device_, kernels_),
        in_(device_.allocate(link_bytes, "the link test's message")),
        out_(device_.allocate(link_bytes, "the link test's message")) {
    if (options.cluster != nullptr) costs_.emplace(*options.cluster, "");
  }

  const HostMap& hosts() const { return hosts_; }

  /// By rank, on rank 0.
  std::vector<RankHealth> test_ranks() {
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

  /// On rank 0.
  std::vector<LinkHealth> test_links(const PairRound& round) {
    std::vector<LinkHealth> own;
    ++serial_;
    for (Count turn = 0; turn < turns_; ++turn) {
      transport_.control().barrier();
      for (Count i = turn; i < std::ssize(round); i += turns_) {
        const auto [first, second] = round[i];
        if (first != transport_.rank() && second != transport_.rank()) continue;
        own.push_back(test_link(first, second, ceil_div(std::ssize(round) - turn, turns_)));
      }
    }
    // Both ends count wrong elements, and the first has the times.
    const std::vector<std::vector<LinkHealth>> by_rank = transport_.control().gather_items(own);
    std::vector<LinkHealth> links;
    for (const auto& [first, second] : by_rank.empty() ? PairRound{} : round) {
      links.emplace_back(by_rank[first].front()).wrong += by_rank[second].front().wrong;
    }
    return links;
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

  std::array<Call, 2> there_and_back(Count first, Count second, Count bytes) const {
    const bool begins = transport_.rank() == first;
    const auto peer = static_cast<int>(begins ? second : first);
    const Call send{.op = Collective::send, .peer = peer, .in = in_.data(), .elems = bytes};
    const Call recv{.op = Collective::recv, .peer = peer, .out = out_.data(), .elems = bytes};
    return begins ? std::array{send, recv} : std::array{recv, send};
  }

  double median_one_way_seconds(const std::array<Call, 2>& calls, int trips) {
    std::vector<double> times(trips);
    for (double& time : times) {
      const Clock::time_point start = Clock::now();
      for (const Call& call : calls) transport_.world().run(call);
      transport_.synchronize();
      time = seconds_since(start) / 2;
    }
    return spread_of(std::move(times)).median;
  }

  LinkHealth test_link(Count first, Count second, Count pairs_at_once) {
    constexpr int large_trips = 5;
    constexpr int small_trips = 21;
    const std::array<Call, 2> large = there_and_back(first, second, link_bytes_);
    const CallIdentity identity{transport_.world().members(), transport_.rank(), serial_};
    LinkHealth link{first, second};
    for (const Call& call : large) prepare_data(device_, call, identity);
    link.gbs.measured = static_cast<double>(link_bytes_) / median_one_way_seconds(large, large_trips) / giga;
    for (const Call& call : large) link.wrong += count_wrong(device_, call, identity);
    link.latency_us = median_one_way_seconds(there_and_back(first, second, 1), small_trips) * 1e6;
    if (costs_) {
      Placement placement = placement_on(*options_.cluster, hosts_, std::array{first, second});
      placement.job_gpus = 2 * pairs_at_once;
      const double expected_s = costs_->collective(Collective::send, link_bytes_, placement).device_s;
      link.gbs.expected = static_cast<double>(link_bytes_) / expected_s / giga;
    }
    return link;
  }

  Transport& transport_;
  Device& device_;
  const DiagnoseOptions& options_;
  HostMap hosts_;
  Count turns_;
  Count link_bytes_;
  std::array<Kernel, 2> kernels_;
  KernelRunner runner_;
  Buffer in_;
  Buffer out_;
  std::optional<CostModel> costs_;
  std::array<int, 2> last_cores_{-1, -1};  ///< Where each kernel was last tested.
  std::uint64_t serial_ = 0;
};

void keep_best(Rate& best, const Rate& again) { best.measured = std::max(best.measured, again.measured); }

void keep_best(RankHealth& best, const RankHealth& again) {
  keep_best(best.matmul_gflops, again.matmul_gflops);
  keep_best(best.memory_gbs, again.memory_gbs);
}

// Wrong data is never excused.
void keep_best(LinkHealth& best, const LinkHealth& again) {
  keep_best(best.gbs, again.gbs);
  best.latency_us = std::min(best.latency_us, again.latency_us);
  best.wrong += again.wrong;
}

// Adds the figures from `place` on, or improves those that an earlier pass left there.
template <typename Health>
void merge_pass(std::vector<Health>& best, std::size_t place, const std::vector<Health>& again) {
  for (const Health& health : again) {
    if (place == best.size()) {
      best.push_back(health);
    } else {
      keep_best(best[place], health);
    }
    ++place;
  }
}

}  // namespace

DiagnoseResult diagnose(Transport& transport, const DiagnoseOptions& options,
                        const std::function<void(const DiagnoseResult&, std::string_view next)>& so_far) {
  const bool on_cpu = transport.device().is_host();
  DiagnoseResult result{.setting = setting_of(transport),
                        .cluster = options.cluster != nullptr ? describe(*options.cluster) : "",
                        .link_bytes = options.link_bytes.value_or((on_cpu ? 4 : 128) * mib),
                        .tolerance = options.tolerance.value_or(on_cpu ? 0.35 : gpu_tolerance)};
  transport.control().agree("what to diagnose", fmt::format("messages of {} bytes, all pairs {}, {} passes",
                                                            result.link_bytes, options.all_pairs, options.most_passes));
  if (options.cluster != nullptr) require_room_for(*options.cluster, transport.size());
  Prober prober(transport, options, result.link_bytes);
  const std::vector<PairRound> rounds = pair_rounds(prober.hosts(), options.all_pairs);
  result.rounds = std::ssize(rounds);
  const auto announce = [&](std::string_view test) {
    if (so_far) so_far(result, fmt::format("pass {}: {}", result.passes + 1, test));
  };

  do {
    announce("compute");
    merge_pass(result.ranks, 0, prober.test_ranks());
    std::size_t links_done = 0;
    for (const PairRound& round : rounds) {
      announce(fmt::format("links, round {} of {}", &round - rounds.data() + 1, rounds.size()));
      merge_pass(result.links, links_done, prober.test_links(round));
      links_done += round.size();
    }
    ++result.passes;
    if (transport.may_report()) diagnose_measurements(result, options.cluster_tolerance);
  } while (transport.control().broadcast(is_settled(result) ? "" : "again") == "again" &&
           result.passes < options.most_passes);
  return result;
}

}  // namespace tutti
