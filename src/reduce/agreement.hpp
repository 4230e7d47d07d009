#pragma once

#include <optional>
#include <string>

#include "reduce/pipeline.hpp"

namespace tutti {

// Every call of a reducer starts with one of these on each rank.

/// Nothing if all ranks have this plan. Otherwise every rank gets the same message, which names the first difference.
std::optional<std::string> find_disagreement(ReducePipeline& pipeline, const PlanLayout& layout);

void announce_refusal(ReducePipeline& pipeline, const std::string& reason);

}  // namespace tutti
