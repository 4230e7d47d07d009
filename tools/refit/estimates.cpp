#include "estimates.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iostream>

#include "base/text.hpp"
#include "report/table.hpp"

namespace tutti::refit {

std::vector<Estimate> estimates_of(const Adjustment& fitted, std::span<const Observation> observations,
                                   std::span<const JacobianRow> jacobian, std::span<const std::string> sources) {
  std::vector<Estimate> estimates(fitted.unknowns().size());
  for (std::size_t row = 0; row < observations.size(); ++row) {
    for (const auto& [index, derivative] : jacobian[row]) {
      Estimate& estimate = estimates[index];
      estimate.sources.insert(sources[row]);
      if (estimate.rows++ > 0) continue;
      const Unknown& unknown = fitted.unknowns()[index];
      const Constant& constant = *constants_matching(unknown.key).front();
      estimate.key = unknown.key;
      estimate.scope = unknown.scope;
      estimate.value = fitted.value(constant, observations[row].cluster, index);
      estimate.standard_error = fitted.standard_error(constant, observations[row].cluster, index);
    }
  }
  std::erase_if(estimates, [](const Estimate& estimate) { return estimate.rows == 0; });
  return estimates;
}

void print_estimates(std::string title, std::vector<Estimate> estimates) {
  std::ranges::stable_sort(estimates, {}, &Estimate::key);
  Table table({std::move(title), "for", "value", "standard error", "rows", "sources"});
  for (const Estimate& estimate : estimates) {
    const std::vector<std::string_view> sources(estimate.sources.begin(), estimate.sources.end());
    table.add_row({estimate.key, estimate.scope.empty() ? "all" : estimate.scope, fmt::format("{:.3g}", estimate.value),
                   fmt::format("{:.2g}", estimate.standard_error), std::to_string(estimate.rows), join(sources, " ")});
  }
  table.print(std::cout);
  std::cout << '\n';
}

}  // namespace tutti::refit
