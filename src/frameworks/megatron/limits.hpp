#pragma once

#include "frameworks/framework.hpp"

namespace tutti::megatron {

/// What Megatron itself refuses to run.
std::optional<Rejection> check(const Job& job);

/// As in Framework.
std::optional<Rejection> fails_to_start(const Job& job, const Pipeline& pipeline);

}  // namespace tutti::megatron
