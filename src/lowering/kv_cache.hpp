#pragma once

#include "job/job.hpp"
#include "modules/module.hpp"

namespace tutti {

/// The cache is handed out in blocks of so many tokens.
inline constexpr Count cache_block = 16;

/// What one rank keeps of a sequence of `length` tokens, of which a step adds `in_flight`, for the operators of a
/// layer: keys and values, an indexer's keys, and recurrent states.
Count cache_bytes(const Module& layer, const Job& job, Count length, Count in_flight);

/// The same for one operator's recurrent state, without its convolution's.
Count state_bytes(const op::DeltaRule& op, const Job& job);
Count state_bytes(const op::StateSpaceScan& op, const Job& job);

/// Of one token on one rank.
Count cached_elems(const op::Attention& op, Count tp);

}  // namespace tutti
