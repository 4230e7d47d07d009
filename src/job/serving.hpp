#pragma once

#include <compare>

#include "tutti/base/dtype.hpp"

namespace tutti {

/// `prefill` and `decode` are one step of inference. `serve` is a server under a load, which takes steps of many
/// shapes.
enum class Mode : std::uint8_t { train, prefill, decode, serve };

/// Clients that start together, and each send their next request as soon as the last has ended.
struct ServerLoad {
  Count prompt_len = 0;
  Count output_len = 0;
  Count concurrency = 1;  ///< The clients of all replicas together.
  Count requests = 1;     ///< That each sends. 1 is one batch.
};

/// What one replica runs in one step of inference.
struct StepBatch {
  Count prompts = 0;        ///< Sequences whose prompt, or a piece of it, runs.
  Count prompt_tokens = 0;  ///< Of each of those in this step.
  Count prefix = 0;         ///< Of each of those, from earlier steps.
  Count decodes = 0;        ///< Sequences that get one more token.
  Count context = 0;        ///< The tokens of each of those so far.
  Count mean_tokens = 0;    ///< Of the replicas that share their experts, if they have fewer than this one.

  Count tokens() const { return prompts * prompt_tokens + decodes; }
  Count sequences() const { return prompts + decodes; }
  Count replica_tokens() const { return mean_tokens > 0 ? mean_tokens : tokens(); }

  auto operator<=>(const StepBatch&) const = default;
};

}  // namespace tutti
