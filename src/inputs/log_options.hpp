#pragma once

#include "base/option_reader.hpp"
#include "io/limits.hpp"
#include "logs/benchmark_log.hpp"
#include "logs/op_names.hpp"

namespace tutti {

inline Given<Collective> read_logged_op(OptionReader& in) {
  return in.parsed({"op", "NAME", "The collective of a benchmark log that does not name it"}, find_foreign_collective,
                   "must be an operation such as all_reduce");
}

/// The job defines --gpus.
inline BenchmarkLogOptions read_benchmark_log_options(OptionReader& in) {
  return {.op = read_logged_op(in), .gpus = in.count({"gpus"}, {1, limits::ranks})};
}

}  // namespace tutti
