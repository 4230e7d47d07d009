#pragma once

#include "modules/module.hpp"

namespace tutti {

/// Which tokens a tensor-parallel rank takes into a block of experts.
enum class ExpertTokens : std::uint8_t {
  all,
  split,             ///< Its share, and the block ends in a gather.
  split_from_first,  ///< They stay split from the first such block on, and are gathered only for attention.
  split_throughout,  ///< The same from the embeddings on.
};

struct InferenceOptions {
  Count tp = 1;
  Count vocab = 0;  ///< Padded.
  ExpertTokens expert_tokens = ExpertTokens::all;
};

/// Megatron's modules, whose projections are fused as a serving engine's are, rewritten to run forward only: residual
/// sums fold into the norms, experts are one operator, and the head takes only each sequence's last token.
ModuleTree inference_modules(const Model& model, const InferenceOptions& options);

}  // namespace tutti
