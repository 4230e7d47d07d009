#pragma once

#include <iosfwd>

#include "measure/bench/result.hpp"

namespace tutti {

void print_bench(const BenchResult& result, std::ostream& out);
void print_bench_csv(const BenchResult& result, std::ostream& out);

/// The table of nccl-tests. It has one row for concurrent groups: the slowest, with the wrong elements of all.
void print_nccl_tests(const BenchResult& result, std::ostream& out);

/// In place and out of place.
Count wrong_in(const BenchPoint& point);
Count total_wrong(const BenchResult& result);
/// Over all rows of that table, in place and out of place, as its footer gives it.
double average_busbw_gbs(const BenchResult& result);

}  // namespace tutti
