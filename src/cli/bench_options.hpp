#pragma once

#include "cli/command.hpp"
#include "measure/bench/plan.hpp"

namespace tutti {

api::OptionGroups bench_option_groups();

/// The options with nccl-tests' environment variables beneath them, and its -g and -t turned into --ranks.
Options with_nccl_tests_conventions(Options options, Warnings& warnings);

/// Throws InputError for options that are bad, contradict each other or would have no effect.
BenchPlan read_bench_plan(const Options& options);

/// For the flags that scripts pass to every operation alike, which are therefore not refused.
void warn_of_idle_options(const Options& options, const BenchPlan& plan, Warnings& warnings);

}  // namespace tutti
