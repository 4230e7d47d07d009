#pragma once

#include "api/explain.hpp"

namespace tutti::api {

/// For profiler traces and tables of timers.
StepExplanation explain_steps(ExplainRequest& request, Context& context);

}  // namespace tutti::api
