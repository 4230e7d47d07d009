#include "api/keywords.hpp"
#include "api/plan.hpp"
#include "api/predict.hpp"
#include "api/workload.hpp"
#include "report/plan_report.hpp"
#include "report/prediction_report.hpp"
#include "report/row_results.hpp"
#include "report/workload_report.hpp"
#include "tutti/tutti.hpp"

namespace tutti {
namespace {

Answer answer_of(Report report, const api::Context& context) {
  report.name_omissions(context.warnings.omissions());
  return {std::move(report.data), context.warnings.messages()};
}

}  // namespace

Answer plan(const Value& options) {
  api::Context context;
  const Options given = api::options_of_keywords("plan", api::plan_options(), options);
  return answer_of(report_of(api::plan(api::read_plan(given, context.warnings), context)), context);
}

Answer predict(const Value& options) {
  api::Context context;
  const Options given = api::options_of_keywords("predict", api::predict_options(), options);
  return answer_of(report_of(api::predict(api::read_predict(given, context.warnings), context)), context);
}

Answer workload(const Value& options) {
  api::Context context;
  const Options given = api::options_of_keywords("workload", api::workload_options(), options);
  return answer_of(report_of(api::workload(api::read_workload(given, context.warnings), context)), context);
}

}  // namespace tutti
