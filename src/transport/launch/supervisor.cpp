#include "transport/launch/supervisor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <map>
#include <vector>

#include "base/fail.hpp"
#include "base/process.hpp"
#include "device/module.hpp"
#include "transport/launch/direct_line.hpp"
#include "transport/launch/launcher.hpp"
#include "transport/watchdog/signals.hpp"

namespace tutti {
namespace {

using Variables = std::map<std::string, std::string>;

Variables inherited_variables() {
  Variables variables;
  for (char** each = environ; *each != nullptr; ++each) {
    const std::string_view entry = *each;
    const std::string_view name = entry.substr(0, entry.find('='));
    if (name.size() < entry.size() && !is_launcher_variable(name))
      variables.emplace(name, entry.substr(name.size() + 1));
  }
  return variables;
}

// As variables and not flags, so that the user's own settings win and other MPIs ignore them.
void add_mpi_settings(Variables& variables) {
  variables.insert({
      {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
      {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
      {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
      {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
      // A rank bound to a core would share it with its own posted calls.
      {"OMPI_MCA_hwloc_base_binding_policy", "none"},
      {"PRTE_MCA_hwloc_default_binding_policy", "none"},
      {"OMPI_MCA_orte_execute_quiet", "1"},
      {"OMPI_MCA_plm", "isolated"},  // Needs no ssh.
      {"OMPI_MCA_pml", "ob1"},
      {"OMPI_MCA_btl", "self,vader"},
      {"OMPI_MCA_btl_tcp_if_include", "lo"},
      {"OMPI_MCA_oob_tcp_if_include", "lo"},
  });
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// In a process group of its own, so that Ctrl-C reaches it once, through the supervisor.
pid_t spawn(std::vector<std::string> command, const Variables& variables, int signal_if_orphaned) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  const std::vector<char*> arguments = pointers_to(command);
  const std::vector<char*> environment = pointers_to(entries);
  const std::string error_message = fmt::format("tutti: {} cannot be run\n", command[0]);
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) fail<Error>("another rank cannot be started: {}", std::strerror(errno));
  if (child > 0) return child;
  ::setpgid(0, 0);
  ::signal(SIGTTOU, SIG_IGN);
  ::prctl(PR_SET_PDEATHSIG, signal_if_orphaned);
  ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  if (::getppid() == parent) ::execvpe(arguments[0], arguments.data(), environment.data());
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, error_message.data(), error_message.size());
  ::_exit(2);
}

class Supervisor {
 public:
  ~Supervisor() {
    signal_all(SIGKILL);
    for (const auto& [process, rank] : running_) ::waitpid(process, nullptr, 0);
  }

  void start_ranks(const std::vector<std::string>& command, Variables variables, int ranks) {
    variables["TUTTI_WORLD_SIZE"] = std::to_string(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      variables["TUTTI_RANK"] = std::to_string(rank);
      running_[spawn(command, variables, SIGKILL)] = rank;
    }
  }

  void start_mpi(std::vector<std::string> command, Variables variables, int ranks) {
    // The launcher of the MPI that the module was built with.
    const std::string built_with = TUTTI_MPIEXEC;
    command.insert(command.begin(),
                   {::access(built_with.c_str(), X_OK) == 0 ? built_with : "mpiexec", "-n", std::to_string(ranks)});
    add_mpi_settings(variables);
    lines_.emplace(variables.at("TUTTI_TOKEN"));
    mpi_ranks_ = ranks;
    // LD_PRELOAD cannot quote a path, so the module is named by a descriptor of this process.
    loopback_module_ = Descriptor(::open(find_module("loopback").c_str(), O_RDONLY | O_CLOEXEC));
    if (!loopback_module_) fail<UnavailableError>("--ranks with MPI needs libtutti_loopback.so beside the mpi module");
    variables["LD_PRELOAD"] += fmt::format(" /proc/{}/fd/{}", ::getpid(), loopback_module_.get());
    running_[spawn(std::move(command), variables, SIGTERM)] = mpi_launcher;
  }

  int wait() {
    using namespace std::chrono_literals;
    while (true) {
      reap();
      if (running_.empty()) return status_;
      pollfd watched{interrupts_.descriptor(), POLLIN, 0};
      ::poll(&watched, 1, 5);
      if (lines_) lines_->answer();
      if (interrupts_.take() && !std::exchange(interrupted_, true)) {
        lines_ && lines_->count() == mpi_ranks_ ? lines_->signal(SIGTERM) : signal_all(SIGTERM);
        kill_within(12s);
      }
      if (Clock::now() < kill_time_) continue;
      signal_all(SIGKILL);
      killed_ = true;
      status_ = std::max(status_, 1);
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int mpi_launcher = -1;

  void reap() {
    std::erase_if(running_, [this](const auto& child) {
      int how = 0;
      const pid_t ended = ::waitpid(child.first, &how, WNOHANG);
      if (ended > 0 && !killed_) note_end(child.second, how);
      if (ended < 0) status_ = std::max(status_, 1);
      return ended != 0;
    });
  }

  // With status 1 or 2 the fault has been reported. Otherwise the other ranks need time to do that.
  void note_end(int rank, int how) {
    using namespace std::chrono_literals;
    if (how == 0) return;
    const int code = WIFEXITED(how) ? WEXITSTATUS(how) : 128 + WTERMSIG(how);
    const bool reported = code == 1 || code == 2;
    status_ = std::max(status_, reported ? code : 1);
    kill_within(reported ? 1s : 12s);
    if (reported || interrupted_) return;
    const std::string who = rank == mpi_launcher ? "a rank or mpiexec" : fmt::format("rank {}", rank);
    const std::string cause = code > 128 && code < 128 + NSIG
                                  ? fmt::format("signal {} ({})", code - 128, ::strsignal(code - 128))
                                  : fmt::format("status {}", code);
    std::fputs(fmt::format("tutti: {} ended with {}\n", who, cause).c_str(), stderr);
  }

  void kill_within(Clock::duration time) { kill_time_ = std::min(kill_time_, Clock::now() + time); }

  void signal_all(int number) const {
    if (lines_) lines_->signal(number);
    for (const auto& [process, rank] : running_) ::kill(process, number);
  }

  Interrupts interrupts_;
  Descriptor loopback_module_;
  std::optional<DirectLines> lines_;
  int mpi_ranks_ = 0;
  std::map<pid_t, int> running_;
  Clock::time_point kill_time_ = Clock::time_point::max();
  int status_ = 0;
  bool interrupted_ = false;
  bool killed_ = false;
};

}  // namespace

int supervise_ranks(std::span<const std::string> arguments, int ranks, bool with_mpi) {
  std::vector<std::string> command(arguments.begin(), arguments.end());
  command[0] = own_program();
  Variables variables = inherited_variables();
  variables["TUTTI_TOKEN"] = random_token();
  variables["TUTTI_SUPERVISED"] = "1";
  ::signal(SIGCHLD, SIG_DFL);  // If it were ignored, exit statuses would be lost.
  Supervisor supervisor;
  if (with_mpi) {
    supervisor.start_mpi(std::move(command), std::move(variables), ranks);
  } else {
    supervisor.start_ranks(command, std::move(variables), ranks);
  }
  return supervisor.wait();
}

}  // namespace tutti
