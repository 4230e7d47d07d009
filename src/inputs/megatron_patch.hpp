#pragma once

#include "inputs/job_source.hpp"

namespace tutti {

/// The source's own text with the job's layout in it, and whatever else the flags beside --from changed. All else
/// stays. Gives nothing if the source is no script of Megatron's flags, and also, with a warning, if the changed text
/// would not read as the job.
std::optional<std::string> patch_megatron_script(const JobSource& source, const Options& given, const Job& job,
                                                 Warnings& warnings);

}  // namespace tutti
