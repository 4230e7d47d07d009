#pragma once

#include "report/report.hpp"
#include "results/serving.hpp"

namespace tutti {

Report report_of(const LoadResult& result);
Report report_of(const ServingPlanResult& result);

/// Sets `ttft_ms`, `tpot_ms`, which is null without a second token, and `output_tokens_per_s`.
void add_load_figures(const LoadFigures& figures, Value& value);

/// Makes the data of a predicted step those of inference: its cache, and what is known of its error.
void add_inference(const Job& job, const CacheRoom& room, const Cluster& cluster, Value& prediction);
/// A line on the `kv_cache` of such data.
void print_cache(const Value& cache, std::ostream& out);

/// "dp 2 x tp 4, ep 8, deepep"
std::string server_text(const Job& job);
/// "64 clients with prompts of 1,024 tokens and outputs of 128", or the step's phase and batch.
std::string serving_batch_text(const Job& job);

/// The median error of each figure, or null, and the same as a sentence.
Value serving_errors_value(const Cluster& cluster);
std::string serving_trust(const Cluster& cluster);

}  // namespace tutti
