#include "sweep/wrapper.hpp"

#include <fmt/core.h>

#include "base/process.hpp"
#include "base/text.hpp"
#include "sweep/state.hpp"

namespace tutti::sweep {
namespace {

// A link cannot be made twice, so a job that is requeued, or that arrives after it was given up, runs nothing.
constexpr std::string_view claim_attempt = R"sh(
draft=.record.$HOSTNAME.$$
record() {
  printf '{"format": "tutti-sweep-%s", "version": 1, "time": %s, %s}\n' "$1" "$(date +%s)" "$2" >"$draft" || return
  sync "$draft" 2>/dev/null || true
}
record start "\"job\": \"$SLURM_JOB_ID\"" || exit 1
if ! ln "$draft" start.json; then
  rm -f "$draft"
  echo "This attempt has run already or was given up, so this job does nothing."
  exit 1
fi
rm -f "$draft"
export SWEEP_ATTEMPT=$PWD SWEEP_RUN=${PWD%/*}
stopped_by= status=1
)sh";

// Slurm signals all of a job's processes itself.
constexpr std::string_view run_under_slurm = R"sh(
trap 'stopped_by=signal' TERM INT HUP
if [[ -e cancel ]]; then stopped_by=cancel; else bash ../job.slurm; status=$?; fi
)sh";

// Only this script signals the job, and only while it is its parent, so no stranger's process can be hit.
constexpr std::string_view run_here = R"sh(
trap 'stopped_by=signal' TERM INT HUP
if [[ -e cancel ]]; then stopped_by=cancel; else
  set -m
  SWEEP_LOCAL=1 bash ../job.slurm 9>&- &
  job=$!
  set +m
  SECONDS=0 deadline=
  while kill -0 $job 2>/dev/null; do
    [[ -e cancel ]] && stopped_by=${stopped_by:-cancel}
    (($2 > 0 && SECONDS > $2)) && stopped_by=${stopped_by:-time}
    if [[ $stopped_by && ! $deadline ]]; then kill -TERM -- -$job; deadline=$((SECONDS + 10)); fi
    if [[ $deadline ]] && ((SECONDS > deadline)); then kill -KILL -- -$job; fi
    sleep 0.1
  done
  wait $job
  status=$?
fi
)sh";

constexpr std::string_view record_end = R"sh(
record end "\"exit_status\": $status, \"stopped_by\": \"$stopped_by\"" && mv "$draft" end.json
[[ $stopped_by ]] && exit 1
exit $status
)sh";

std::string wrapper_body(std::string_view run) {
  return fmt::format("export SWEEP_TUTTI={}{}{}{}", shell_quote(own_program()), claim_attempt, run, record_end);
}

}  // namespace

std::string array_wrapper(const std::string& sweep, const std::string& batch, std::string_view header) {
  return fmt::format("#!/bin/bash\n{}cd -P -- {}\"$SLURM_ARRAY_TASK_ID\" || exit 1\n{}", header,
                     shell_quote(queue_folder(sweep) + "/" + batch + "."), wrapper_body(run_under_slurm));
}

std::string local_wrapper() { return "cd -P -- \"$1\" || exit 1\nSLURM_JOB_ID=\n" + wrapper_body(run_here); }

}  // namespace tutti::sweep
