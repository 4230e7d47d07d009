#include "transport/launch/rank_process.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "base/fail.hpp"
#include "base/process.hpp"
#include "device/module.hpp"
#include "transport/host/host_backend.hpp"
#include "transport/watchdog/watchdog.hpp"
#include "transport/watchdog/wire.hpp"
#include "transport/watched_transport.hpp"

namespace tutti {
namespace {

auto mpi_entry() { return module_function<decltype(tutti_open_mpi)>("mpi", "tutti_open_mpi", "an MPI library"); }
auto gloo_entry() { return module_function<decltype(tutti_open_gloo)>("gloo", "tutti_open_gloo", "Gloo"); }
auto nccl_entry() {
  return module_function<decltype(tutti_open_nccl)>("nccl", "tutti_open_nccl", "NCCL and the CUDA toolkit");
}

std::string own_host_name() {
  char name[256] = "";
  ::gethostname(name, sizeof name - 1);
  return name[0] != '\0' ? name : "localhost";
}

// CUDA and NCCL read these as they start. The user's own settings win.
void set_gpu_defaults(const std::string& address) {
  // Loading a kernel at its first launch waits for those that run, and one of NCCL's may be waiting for this rank.
  ::setenv("CUDA_MODULE_LOADING", "EAGER", 0);
  // Streams that share a hardware queue hold each other up. There are 8 by default, and at most 32.
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  if (address == "127.0.0.1") ::setenv("NCCL_SOCKET_IFNAME", "lo", 0);
}

// What each rank tells the others through MPI.
struct Whereabouts {
  char host[128] = "";
  ino_t network = 0;  // Containers may share a name and not their sockets.
  char token[40] = "";
};

std::vector<Whereabouts> gather_whereabouts(MpiFabric& mpi) {
  Whereabouts mine;
  own_host_name().copy(mine.host, sizeof mine.host - 1);
  random_token().copy(mine.token, sizeof mine.token - 1);
  if (struct stat network{}; ::stat("/proc/self/ns/net", &network) == 0) mine.network = network.st_ino;
  GroupSpec everyone{std::vector<int>(mpi.size()), mpi.rank(), "start"};
  std::iota(everyone.members.begin(), everyone.members.end(), 0);
  std::vector<Whereabouts> all(mpi.size());
  make_host_backend(mpi, {.posts = false})
      ->open(everyone)
      ->run({.op = Collective::all_gather, .in = &mine, .out = all.data(), .elems = sizeof mine});
  return all;
}

class RankProcess {
 public:
  RankProcess(const Launch& launch, const RankSettings& settings)
      : launch_(launch),
        settings_(settings),
        watchdog_({launch.rank, own_host_name(), settings.timeout_seconds, start_seconds(settings.timeout_seconds)}) {}

  void run(const std::function<void(Transport&)>& body) {
    using Kind = RankError::Kind;
    RankError rank_error;
    try {
      open();
      body(*transport_);
      return close();
    } catch (const InputError& error) {
      rank_error = {Kind::bad_input, error.what()};
    } catch (const UnavailableError& error) {
      rank_error = {Kind::bad_input, error.what()};
    } catch (const std::bad_alloc&) {
      rank_error = {Kind::failed, "out of memory"};
    } catch (const std::exception& error) {
      rank_error = {Kind::failed, error.what()};
    }
    watchdog_.give_up(std::move(rank_error));
  }

 private:
  // The supervisor notices a rank that fails to start, so a short timeout need not cover starting.
  static double start_seconds(double timeout_seconds) {
    return process_environment("TUTTI_SUPERVISED").empty() ? timeout_seconds : std::max(timeout_seconds, 30.0);
  }

  void open() {
    if (settings_.transport == "mpi") {
      open_mpi();
    } else {
      hosts_ = watchdog_.join(rendezvous_of(launch_, settings_.rendezvous, process_environment), launch_.size);
    }
    const std::string& host = hosts_[launch_.rank];
    const auto local_ranks = static_cast<int>(std::ranges::count(hosts_, host));
    if (settings_.transport == "nccl") {
      set_gpu_defaults(watchdog_.address());
      const auto open_nccl = nccl_entry();
      backend_.reset(open_nccl(
          watchdog_, open_cuda(static_cast<int>(std::count(hosts_.begin(), hosts_.begin() + launch_.rank, host)))));
      fabric_ = make_store_fabric(watchdog_);
    } else {
      if (settings_.transport == "gloo") fabric_.reset(gloo_entry()(watchdog_, watchdog_.address()));
      backend_ = make_host_backend(*fabric_, {.local_ranks = local_ranks, .posts = settings_.posts});
    }
    watchdog_.guard(backend_.get());
    transport_ = make_watched_transport({settings_.transport, launch_.rank, hosts_, settings_.timeout_seconds,
                                         backend_.get(), fabric_.get(), &watchdog_.recorder(), &watchdog_});
    transport_->control().barrier();
    watchdog_.start();
  }

  void open_mpi() {
    std::vector<Whereabouts> all;
    {
      const FlightRecorder::Waiting waiting(watchdog_.recorder(), nullptr, "the start of MPI");
      MpiFabric* mpi = mpi_entry()(settings_.posts);
      fabric_.reset(mpi);
      if (mpi->size() != launch_.size || mpi->rank() != launch_.rank) {
        fail(
            "{} started this process as rank {} of {}, but MPI has it as rank {} of {}: use the mpirun of {}, srun "
            "--mpi=pmix, or --transport gloo",
            launch_.launcher, launch_.rank, launch_.size, mpi->rank(), mpi->size(), mpi->library());
      }
      all = gather_whereabouts(*mpi);
    }
    for (const Whereabouts& each : all) hosts_.emplace_back(each.host);
    const auto is_beside_rank_0 = [&](const Whereabouts& each) {
      return each.host == hosts_[0] && each.network == all[0].network;
    };
    if (settings_.rendezvous) {
      watchdog_.join({*settings_.rendezvous, all[0].token}, launch_.size);
    } else if (std::ranges::all_of(all, is_beside_rank_0)) {
      watchdog_.join(local_rendezvous(all[0].token), launch_.size);
    }
  }

  void close() {
    transport_->synchronize();
    if (!watchdog_.has_joined()) compare_records();
    watchdog_.finish();
    const FlightRecorder::Waiting waiting(watchdog_.recorder(), nullptr, "the closing of the transport");
    transport_.reset();
    watchdog_.guard(nullptr);
    backend_.reset();
    fabric_.reset();
  }

  // What the coordinator would do at the end.
  void compare_records() {
    std::vector<RankStatus> ranks;
    for (const std::string& record : transport_->control().gather(to_wire(watchdog_.recorder().record()))) {
      ranks.push_back({.host = hosts_[ranks.size()], .record = WireReader(record).read<RankRecord>()});
    }
    if (const std::string found = find_disagreement(ranks, true); !found.empty()) throw TransportError(found);
  }

  Launch launch_;
  RankSettings settings_;
  Watchdog watchdog_;
  std::vector<std::string> hosts_;
  std::unique_ptr<Fabric> fabric_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace

void require_transport(std::string_view transport) {
  if (transport == "mpi") mpi_entry();
  if (transport == "gloo") gloo_entry();
  if (transport == "nccl") nccl_entry();
}

void run_as_rank(const Launch& launch, const RankSettings& settings, const std::function<void(Transport&)>& body) {
  // If the run fails this is never destroyed, since closing a transport waits for ranks that may be gone.
  auto* process = new RankProcess(launch, settings);
  process->run(body);
  delete process;
}

}  // namespace tutti
