#pragma once

#include "api/explain.hpp"

namespace tutti::api {

/// Reads the request's training or watchdog logs into it, with the job that they hold if a cluster is given for it.
/// False if `given` must describe the job, if anything does.
bool read_logs(ExplainRequest& request, const Options& given, Warnings& warnings);

/// For training and watchdog logs, once they are read.
LogExplanation explain_logs(ExplainRequest& request, Context& context);
LogExplanation explain_dumps(ExplainRequest& request, Context& context);

}  // namespace tutti::api
