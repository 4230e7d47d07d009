#include "cli/on_ranks.hpp"

#include <utility>

#include "io/files.hpp"
#include "measure/calls.hpp"
#include "tutti/base/error.hpp"

namespace tutti {

void KeptResults::keep(PartialReport report) {
  const std::lock_guard lock(mutex_);
  report_ = std::move(report);
}

void KeptResults::print(std::string_view error) {
  const std::lock_guard lock(mutex_);
  if (report_) invocation_.print_early(std::exchange(report_, nullptr)(error));
}

Report report_from_ranks(const Options& options, Invocation& invocation, const RankNeeds& needs,
                         const std::function<Report(Transport&, KeptResults&)>& measure) {
  Report report;
  const RankOutcome outcome = run_ranks(options, invocation.arguments, needs, [&](Transport& transport) {
    if (transport.rank() != 0) invocation.progress = [](std::string_view) {};
    for (const std::string_view name : {"output", "html", "timeline"}) {
      if (const auto path = options.text(name); path && transport.rank() == 0) require_destination(std::string(*path));
    }
    KeptResults kept(invocation);
    const KeepOnFault on_fault(transport, [&](std::string_view error) { kept.print(error); });
    try {
      report = measure(transport, kept);
    } catch (const Error& error) {
      if (transport.rank() == 0) kept.print(error.what());
      throw;
    }
  });
  return outcome.prints ? report : Report{.status = outcome.status, .silent = true};
}

void warn_if_crowded(Transport& transport, Warnings& warnings) {
  if (ranks_per_core(transport) > 1) {
    warnings.add("a host has more ranks than cores for them, so the times include their waits for a core");
  }
}

}  // namespace tutti
