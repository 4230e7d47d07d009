#pragma once

#include "logs/benchmark_log.hpp"

namespace tutti {

std::string operation_of(const BenchmarkRun& run);
/// "nccl-tests: all_reduce on 16 ranks, 2 hosts"
std::string title_of(const BenchmarkRun& run);

}  // namespace tutti
