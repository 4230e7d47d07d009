#pragma once

#include "cli/command.hpp"

namespace tutti {

// Each is defined in the file of its name under commands/.

Command plan_command();
Command predict_command();
Command workload_command();
Command bench_command();
Command grad_reduce_command();
Command replay_command();
Command diagnose_command();
Command explain_command();
Command calibrate_command();
Command sweep_command();
Command inspect_command();
Command presets_command();
Command completion_command();

}  // namespace tutti
