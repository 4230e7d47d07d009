#pragma once

#include <span>

#include "base/warnings.hpp"
#include "traces/import_options.hpp"
#include "traces/recognise.hpp"
#include "traces/trace.hpp"

namespace tutti {

/// The number after "rank", as in trace_rank3_step10.json, or else the last one, as in workload.3.et; or `unlisted`.
Count rank_in_name(std::string_view path);

/// The resolved trace of one file of a kind that lists calls. Throws InputError if it is malformed or has none.
Trace read_trace(Input& input, FileKind kind, const ImportOptions& options, Warnings& warnings);

/// The same for one file per rank. Of files of several kinds, it reads those of `input_format`, or else
/// of the most telling kind; files that list no calls are passed over.
Trace read_trace(std::span<const std::string> paths, std::string_view source, const ImportOptions& options,
                 Warnings& warnings);

}  // namespace tutti
