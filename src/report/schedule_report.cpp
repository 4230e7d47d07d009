#include <fmt/core.h>

#include <ostream>

#include "report/job_text.hpp"
#include "report/table.hpp"
#include "report/workload_report.hpp"

namespace tutti {

Report report_of(const ScheduleListing& listing, const ListingStyle& /*style*/) {
  const auto print_csv = [table = listing.actions](std::ostream& out) {
    out << "rank,actions\n";
    for (Count stage = 0; stage < std::ssize(table.stages); ++stage)
      out << stage << ',' << spelled(table, stage, false) << '\n';
  };
  const auto print = [listing](std::ostream& out) {
    out << input_text(listing.input);
    for (Count stage = 0; stage < std::ssize(listing.actions.stages); ++stage) {
      out << '\n';
      print_wrapped(out, fmt::format("Stage {}: {}", stage, spelled(listing.actions, stage, true)), "  ");
    }
    out << '\n';
    print_wrapped(out,
                  "3F0 is the forward of micro-batch 0 through chunk 3. B is a whole backward, I its part for the "
                  "inputs and W its part for the weights. Passes in brackets may overlap.");
  };
  Value::Array stages;
  for (Count stage = 0; stage < std::ssize(listing.actions.stages); ++stage)
    stages.push_back(Value::object({{"rank", stage}, {"actions", spelled(listing.actions, stage, true)}}));
  return {.data = Value::object({{"schedule", std::move(stages)}}), .views = {{"csv", print_csv}, {"table", print}}};
}

}  // namespace tutti
