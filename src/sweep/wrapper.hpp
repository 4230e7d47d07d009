#pragma once

#include <string>
#include <string_view>

// The script that is submitted in place of a run's own. It claims the attempt, runs job.slurm and records its end.

namespace tutti::sweep {

/// For a job array whose tasks each have a link in the sweep's queue folder. `header` holds the #SBATCH lines.
std::string array_wrapper(const std::string& sweep, const std::string& batch, std::string_view header);

/// For bash -c, with the attempt's folder and its time limit in seconds, or 0, as $1 and $2.
std::string local_wrapper();

}  // namespace tutti::sweep
