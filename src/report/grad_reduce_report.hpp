#pragma once

#include "report/report.hpp"
#include "results/grad_reduce.hpp"

namespace tutti {

Report report_of(const GradReduceResult& result);

}  // namespace tutti
