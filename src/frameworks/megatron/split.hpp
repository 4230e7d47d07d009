#pragma once

#include "job/job.hpp"

namespace tutti::megatron {

/// The settings for the end stages suit the pipeline, and leave no chunk empty.
std::optional<Rejection> check_chunks(const Job& job);

/// Layers of each of the pp * vpp chunks, in the model's order, for a job that `check_chunks` accepts.
std::vector<Count> chunk_layers(const Job& job);

/// Whether the job says how to split layers that do not divide evenly.
bool states_split(const Job& job);

}  // namespace tutti::megatron
