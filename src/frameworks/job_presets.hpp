#pragma once

#include "base/options.hpp"

namespace tutti {

/// The options of a named job, for --from.
std::optional<Options> find_job_preset(std::string_view name);
std::vector<std::string_view> job_preset_names();

}  // namespace tutti
