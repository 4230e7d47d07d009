#pragma once

#include <string_view>

#include "logs/benchmark_log.hpp"
#include "results/bench.hpp"
#include "tutti/base/value.hpp"

// What `tutti bench --format json` writes.

namespace tutti {

Value bench_result_to_value(const BenchResult& result);

bool is_bench_result(const Value& document);

/// Throws InputError, naming `source` and the row, if the document is of another kind, too new or malformed.
BenchResult read_bench_result(const Value& document, std::string_view source);

/// As the other tools' logs are read: a run for each operation, type and group.
std::vector<BenchmarkRun> runs_of(const BenchResult& result);

}  // namespace tutti
