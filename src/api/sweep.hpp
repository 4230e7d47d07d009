#pragma once

#include "api/context.hpp"
#include "api/option_groups.hpp"
#include "sweep/settings.hpp"
#include "sweep/submit.hpp"

// The subcommands of `tutti sweep` that work on the runs that a sweep has.

namespace tutti::api {

struct SweepFolder {
  std::string named;  ///< As the user did. Paths are shown from this.
  std::string path;   ///< Absolute. Empty if the folder is missing.
};

SweepFolder read_sweep_folder(OptionReader& in, std::string_view help = "The sweep's folder");

/// The runs that have one of `statuses` and one of `names`. An empty list takes all.
struct SweepSelection {
  SweepFolder folder;
  std::vector<std::string> names;
  std::vector<sweep::Status> statuses;
};

const OptionGroups& sweep_status_options();
SweepSelection read_sweep_status(const Options& given);
sweep::StatusListing sweep_status(const SweepSelection& selection, Context& context);

struct SweepSubmitRequest {
  SweepFolder folder;
  sweep::SubmitRequest submit;
};

const OptionGroups& sweep_submit_options();
SweepSubmitRequest read_sweep_submit(const Options& given);
sweep::Submission sweep_submit(SweepSubmitRequest request, Context& context);

struct SweepCancelRequest {
  SweepSelection selection;
  bool dry_run = false;
};

const OptionGroups& sweep_cancel_options();
SweepCancelRequest read_sweep_cancel(const Options& given);
sweep::Cancellation sweep_cancel(const SweepCancelRequest& request);

struct SweepReportRequest {
  SweepFolder folder;
  std::optional<Count> warmups;
  std::optional<sweep::Settings> settings;  ///< None for a folder of bench_cluster.
  Cluster cluster;
  Options cluster_options;  ///< As in the result.
};

const OptionGroups& sweep_report_options();
SweepReportRequest read_sweep_report(const Options& given, Warnings& warnings);
sweep::RunResults sweep_report(const SweepReportRequest& request, Context& context);

}  // namespace tutti::api
