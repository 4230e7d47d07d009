#pragma once

#include "api/bench.hpp"

// The options that say what bench times.

namespace tutti::api {

/// Their groups, followed by the others.
OptionGroups with_bench_plan(const OptionGroups& others);

/// Fills in the plan and the least bandwidth.
BenchRequest read_bench_plan(OptionReader& in);

/// For the flags that scripts pass to every operation alike, which are therefore not refused.
void warn_of_idle_options(const OptionReader& in, const BenchPlan& plan, Warnings& warnings);

}  // namespace tutti::api
