#pragma once

#include <variant>

#include "api/context.hpp"
#include "api/export.hpp"
#include "api/option_groups.hpp"
#include "results/call_listing.hpp"

namespace tutti::api {

struct ListingOptions {
  Given<std::vector<RankRange>> ranks;  ///< Empty for all. Absent for the first program's first rank and the last's.
  bool every_call = false;
  bool check = false;
  bool schedule = false;
  Export to;
};

struct WorkloadRequest {
  LoadedWorkload input;
  std::optional<Cluster> cluster;
  ListingOptions listing;
};

const OptionGroups& workload_options();
WorkloadRequest read_workload(const Options& given, Warnings& warnings);

/// Throws Error if the check fails.
std::variant<CallListing, ScheduleListing, Exported> workload(const WorkloadRequest& request, Context& context);

}  // namespace tutti::api
