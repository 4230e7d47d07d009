#pragma once

#include "traces/trace.hpp"

namespace tutti {

/// The members of each group, beside the ranks' files. ASTRA-sim takes it as --comm-group-configuration.
inline constexpr std::string_view group_file = "comm_groups.json";

/// Gives the groups that list no members those of that file, if there is one. Each file is read once.
void read_group_files(Trace& trace);

}  // namespace tutti
