#pragma once

#include <functional>
#include <iosfwd>
#include <span>

#include "report/report.hpp"
#include "results/call_listing.hpp"

namespace tutti {

/// A total of bytes, as a whole number unless it is too large for one.
Value exact_bytes(double bytes);

struct ListingStyle {
  bool with_data = true;  ///< A listing that is only printed is streamed, and must not first build data for every rank.
  std::function<void(Count)> on_rank;  ///< Called as the CSV reaches each.
};

Report report_of(const CallListing& listing, const ListingStyle& style = {});
Report report_of(const ScheduleListing& listing, const ListingStyle& style = {});

/// Each rank's calls and bytes per phase, operation, group and purpose, most bytes first.
Value workload_summary(const Workload& workload, std::span<const RankRange> ranks);
void print_workload_summary(const Value& summary, std::ostream& out);

/// Every call of the ranks. The CSV and the text are written as they are found, in constant memory.
void print_calls_csv(const Workload& workload, std::span<const RankRange> ranks, std::ostream& out,
                     const std::function<void(Count)>& on_rank = {});
void print_calls(const Workload& workload, std::span<const RankRange> ranks, std::ostream& out);
Value calls_value(const Workload& workload, std::span<const RankRange> ranks);

}  // namespace tutti
