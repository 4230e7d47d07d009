#pragma once

#include <string>

namespace tutti {

/// Where the time of a run's measured steps went, and why.
struct StepExplanation {
  std::string source;
};

}  // namespace tutti
