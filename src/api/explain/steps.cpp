#include "api/explain/steps.hpp"

#include "base/fail.hpp"

namespace tutti::api {

StepExplanation explain_steps(ExplainRequest& request, Context& /*context*/) {
  fail("{}: a {} cannot be explained yet", request.files.source(), description_of(request.files.kind()));
}

}  // namespace tutti::api
