#pragma once

#include "job/job.hpp"

namespace tutti::megatron {

/// What Megatron itself refuses to run.
std::optional<Rejection> check(const Job& job);

/// Layers of each of the pp * vpp chunks, in the model's order, for a job that `check` accepts.
std::vector<Count> chunk_layers(const Job& job);

/// Whether the job says how to split layers that do not divide evenly.
bool states_split(const Job& job);

}  // namespace tutti::megatron
