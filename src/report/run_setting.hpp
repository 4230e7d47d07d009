#pragma once

#include <iosfwd>
#include <string>

#include "results/setting.hpp"

// What the reports of bench, replay and diagnose share.

namespace tutti {

/// "16 ranks on 2 hosts over nccl (NCCL 2.28.9), NVIDIA H100"
std::string describe(const RunSetting& setting);

/// Says that the run ended early, if `error` is not empty.
void print_early_end(std::ostream& out, std::string_view error);

}  // namespace tutti
