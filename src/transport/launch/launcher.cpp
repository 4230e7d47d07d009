#include "transport/launch/launcher.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/process.hpp"
#include "transport/watchdog/flight_recorder.hpp"

namespace tutti {
namespace {

struct LauncherVariables {
  std::string_view launcher;
  const char* sign;  // Set only by this launcher.
  const char* rank;
  const char* size;
  const char* local_size;
  std::array<const char*, 3> job;
};

// Innermost first: torchrun and mpirun are often started by srun. A batch script has SLURM_PROCID but no step.
constexpr LauncherVariables known_launchers[] = {
    {"tutti", "TUTTI_RANK", "TUTTI_RANK", "TUTTI_WORLD_SIZE", "TUTTI_WORLD_SIZE", {}},
    {"torchrun",
     "TORCHELASTIC_RUN_ID",
     "RANK",
     "WORLD_SIZE",
     "LOCAL_WORLD_SIZE",
     {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT"}},
    {"mpirun",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"}},
    {"mpirun", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", {}},           // MPICH's and Intel MPI's.
    {"torchrun", "WORLD_SIZE", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", {"MASTER_PORT"}},  // Set by a script.
    {"srun",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_STEP_TASKS_PER_NODE",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"mpirun", "PMI_LOCAL_SIZE", "PMI_RANK", "PMI_SIZE", "PMI_LOCAL_SIZE", {"PALS_APID"}},  // HPE's PALS.
};

int number_in_variable(const Environment& environment, const char* name, Count least, Count most) {
  const std::string text = environment(name);
  const auto number = parse_count(text);
  if (!number || *number < least || *number > most) {
    fail("the launcher's {}={} must be a whole number from {} to {}", name, text, least, most);
  }
  return static_cast<int>(*number);
}

std::uint64_t digest_of_text(std::string_view text) {
  return std::accumulate(text.begin(), text.end(), std::uint64_t{1}, mix_digest);
}

// gpu-003 of "gpu-[003-006,010],login".
std::string first_slurm_host(std::string_view list) {
  std::string host;
  for (std::size_t i = 0; i < list.size() && list[i] != ','; ++i) {
    if (list[i] != '[') {
      host += list[i];
      continue;
    }
    host += list.substr(i + 1, list.find_first_of(",-]", i) - i - 1);
    i = std::min(list.find(']', i), list.size());
  }
  return host;
}

}  // namespace

std::string process_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<Launch> find_launch(const Environment& environment) {
  for (const LauncherVariables& names : known_launchers) {
    if (environment(names.sign).empty() || environment(names.rank).empty()) continue;
    // Enroot's hook for PyTorch, and many a script, repeat srun's own numbers under torchrun's names.
    const bool is_from_script = std::string_view(names.sign) == "WORLD_SIZE";
    if (is_from_script && environment(names.size) == environment("SLURM_STEP_NUM_TASKS")) continue;
    Launch launch{.launcher = names.launcher, .size = number_in_variable(environment, names.size, 1, 1 << 24)};
    launch.rank = number_in_variable(environment, names.rank, 0, launch.size - 1);
    launch.one_host = launch.size == 1 || environment(names.local_size) == environment(names.size);
    launch.job = environment("TUTTI_TOKEN");
    for (const char* name : names.job) {
      if (name != nullptr) launch.job.append("/").append(environment(name));
    }
    return launch;
  }
  return std::nullopt;
}

bool is_launcher_variable(std::string_view name) {
  for (const std::string_view prefix :
       {"SLURM_", "PMI_", "PMIX_", "OMPI_COMM_WORLD_", "TORCHELASTIC_", "PBS_", "LSB_"}) {
    if (name.starts_with(prefix) && !name.starts_with("PMIX_MCA_")) return true;
  }
  return std::ranges::any_of(known_launchers,
                             [&](const LauncherVariables& names) { return name == names.sign || name == names.rank; });
}

std::optional<Endpoint> parse_endpoint(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const auto port = parse_count(text.substr(colon + 1));
  if (host.empty() || !port || *port < 1 || *port > 65535) return std::nullopt;
  return Endpoint{std::string(host), static_cast<int>(*port)};
}

RendezvousInfo local_rendezvous(const std::string& token) {
  return {{fmt::format("tutti-{}-{:016x}", ::geteuid(), digest_of_text(token))}, token};
}

std::optional<RendezvousInfo> rendezvous_of(const Launch& launch, const std::optional<Endpoint>& given,
                                            const Environment& environment) {
  if (given) return RendezvousInfo{*given, launch.job};
  if (launch.size == 1) return local_rendezvous(random_token());
  // MPICH names no job, but the ranks of a host have one parent.
  if (launch.one_host) return local_rendezvous(launch.job.empty() ? std::to_string(::getppid()) : launch.job);
  if (const std::string host = environment("MASTER_ADDR"); !host.empty() && !environment("MASTER_PORT").empty()) {
    // torchrun's own store holds MASTER_PORT.
    return RendezvousInfo{{host, number_in_variable(environment, "MASTER_PORT", 1, 65534) + 1}, launch.job};
  }
  if (const std::string hosts = environment("SLURM_STEP_NODELIST"); launch.launcher == "srun" && !hosts.empty()) {
    // Below the ports that Linux gives to outgoing connections.
    return RendezvousInfo{{first_slurm_host(hosts), 20000 + static_cast<int>(digest_of_text(launch.job) % 9000)},
                          launch.job};
  }
  return std::nullopt;
}

}  // namespace tutti
