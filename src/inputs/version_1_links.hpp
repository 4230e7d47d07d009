#pragma once

#include <string_view>

#include "cluster/cluster.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// Gives `cluster`, which holds the presets and the shape that a cluster file of version 1 names, the links of that
/// file. Throws InputError, with `source` and the key, for a constant that version 1 did not have or allow.
///
/// A file that tutti wrote holds every constant, fitted under formulas that today's cannot imitate, and keeps those
/// formulas. The constants of any other file change the presets.
void migrate_links(const Value& document, std::string_view source, Cluster& cluster);

}  // namespace tutti
