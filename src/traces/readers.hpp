#pragma once

#include "base/warnings.hpp"
#include "io/input.hpp"
#include "traces/import_options.hpp"
#include "traces/trace.hpp"

// A reader for each format that lists calls. Each throws InputError with the file, the place and the cause.

namespace tutti {

using Parts = std::vector<RankTrace>;

Parts read_aicb(Input& input, const ImportOptions& options, Warnings& warnings);
Parts read_simai(Input& input, const ImportOptions& options, Warnings& warnings);
Parts read_param_trace(Input& input, const ImportOptions& options, Warnings& warnings);
Parts read_chakra(Input& input, const ImportOptions& options, Warnings& warnings);
Parts read_kineto(Input& input, const ImportOptions& options, Warnings& warnings);
Parts read_execution_trace(Input& input, const ImportOptions& options, Warnings& warnings);
Parts read_flight_recorder(Input& input, const ImportOptions& options, Warnings& warnings);
Parts read_deepspeed_log(Input& input, const ImportOptions& options, Warnings& warnings);

/// A dump has only each rank's totals of an all-to-all. Where they are uneven and add up, this gives the calls splits
/// in proportion to them. The trace must be resolved.
void split_uneven_all_to_alls(Trace& trace, Warnings& warnings);

inline Parts one_part(RankTrace part) {
  Parts parts;
  parts.push_back(std::move(part));
  return parts;
}

}  // namespace tutti
