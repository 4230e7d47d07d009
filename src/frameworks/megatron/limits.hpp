#pragma once

#include "job/job.hpp"

namespace tutti::megatron {

/// What Megatron itself refuses to run.
std::optional<Rejection> check(const Job& job);

}  // namespace tutti::megatron
