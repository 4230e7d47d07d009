#pragma once

#include <iosfwd>

#include "results/bench.hpp"

namespace tutti {

/// Healthy clusters of one kind take up to this many times the expected time, or as many times less.
inline constexpr double healthy_time_ratio = 1.3;

void print_bench(const BenchResult& result, std::ostream& out);
void print_bench_csv(const BenchResult& result, std::ostream& out);

/// The table of nccl-tests. It has one row for concurrent groups: the slowest, with the wrong elements of all.
void print_nccl_tests(const BenchResult& result, std::ostream& out);

/// In place and out of place.
Count total_wrong(const BenchResult& result);
/// Over all rows of that table, in place and out of place, as its footer gives it.
double average_busbw_gbs(const BenchResult& result);

}  // namespace tutti
