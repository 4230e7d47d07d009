#pragma once

#include <iosfwd>

#include "report/report.hpp"
#include "results/bench.hpp"

namespace tutti {

/// Healthy clusters of one kind take up to this many times the expected time, or as many times less.
inline constexpr double healthy_time_ratio = 1.3;

Report report_of(BenchResult finished);

/// The table of nccl-tests. It has one row for concurrent groups: the slowest, with the wrong elements of all.
void print_nccl_tests(const BenchResult& result, std::ostream& out);

}  // namespace tutti
