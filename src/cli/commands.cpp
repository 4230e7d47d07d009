#include "cli/commands.hpp"

namespace tutti {

std::vector<Command> all_commands() {
  return {
      plan_command(),   predict_command(),  workload_command(), bench_command(),
      replay_command(), diagnose_command(), explain_command(),  calibrate_command(),
      sweep_command(),  inspect_command(),  presets_command(),  completion_command(),
  };
}

}  // namespace tutti
