#pragma once

#include "api/on_ranks.hpp"
#include "cli/command.hpp"

namespace tutti {

/// Gives rank 0's report there, and a silent one elsewhere. If the run fails, the results so far are printed first.
template <typename Request, typename Result>
Report report_from_ranks(api::RanksOutcome<Result> (*run)(Request, api::Context&, const api::RanksCaller<Result>&),
                         Request request, const Options& given, Invocation& invocation) {
  api::RanksCaller<Result> caller{.arguments = invocation.arguments, .on_early_end = [&](Result so_far) {
                                    invocation.print_early(report_of(std::move(so_far)));
                                  }};
  for (const std::string_view name : {"output", "html"}) {
    if (const auto path = given.text(name)) caller.result_files.emplace_back(*path);
  }
  invocation.has_measured = true;
  auto [result, status] = run(std::move(request), invocation, caller);
  return result ? report_of(*std::move(result)) : Report{.status = status, .silent = true};
}

}  // namespace tutti
