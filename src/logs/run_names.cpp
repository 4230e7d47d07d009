#include "logs/run_names.hpp"

#include <fmt/core.h>

#include "base/units.hpp"

namespace tutti {

std::string operation_of(const BenchmarkRun& run) {
  return run.op ? std::string(name_of(*run.op)) : run.test.empty() ? "unnamed operation" : run.test;
}

std::string title_of(const BenchmarkRun& run) {
  return fmt::format(
      "{}: {}{}{}{}", run.tool, operation_of(run), run.ranks > 0 ? fmt::format(" on {} ranks", run.ranks) : "",
      run.nodes() > 0 ? ", " + counted(run.nodes(), "host") : "", run.device.empty() ? "" : ", " + run.device);
}

}  // namespace tutti
