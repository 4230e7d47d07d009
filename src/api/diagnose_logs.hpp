#pragma once

#include "api/diagnose.hpp"
#include "results/log_diagnosis.hpp"

namespace tutti::api {

/// For a request with `paths`. It runs nothing.
LogDiagnosis diagnose_logs(const DiagnoseRequest& request, Context& context);

}  // namespace tutti::api
