#pragma once

#include "serving/engine.hpp"

namespace tutti {

/// Means over the requests.
struct LoadFigures {
  double ttft_s = 0;  ///< From sending a request to its first token.
  double tpot_s = 0;  ///< For each later token, with the delay from others' prompts. 0 if there is none.
  double output_tokens_per_s = 0;
  double queue_s = 0;  ///< Of `ttft_s`: the wait for room in the cache or in a step.
  double start_s = 0;  ///< Of `ttft_s`: what the clients' first requests add by arriving at once.
  double running = 0;  ///< Sequences that a replica decodes at a time.
};

/// `fitting` is the sequences that a replica's cache holds, at least one.
LoadFigures predict_load(Engine& engine, const ServerLoad& load, Count fitting);

/// The job's own load. Throws InputError if no sequence fits.
inline LoadFigures predict_load(Engine& engine) {
  return predict_load(engine, engine.job().load, engine.require_room().sequences);
}

/// The time in the server's front end, which one batch does not pass.
double front_end_s(const Cluster& cluster);

/// The step that holds so many tokens of prompts of that length, beside any decodes.
StepBatch with_prompts(StepBatch step, double tokens, Count prompt_len);

}  // namespace tutti
