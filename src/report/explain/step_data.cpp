#include "io/versioned.hpp"
#include "report/step_explanation_report.hpp"

namespace tutti {

Report report_of(StepExplanation explanation) {
  return {.data = versioned("explanation", 1, Value::object({{"file", std::move(explanation.source)}}))};
}

}  // namespace tutti
