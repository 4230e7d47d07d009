#pragma once

#include <string_view>

#include "base/warnings.hpp"
#include "cluster/cluster.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// Carries the `constants` of a cluster file of version 1 over to `cluster`, which holds the presets that the file
/// names: every section but `nvlink` and `network`. Throws InputError, with `source` and the key, for a constant that
/// version 1 did not have or allow.
void migrate_compute_constants(const Value& constants, std::string_view source, Cluster& cluster, Warnings& warnings);

}  // namespace tutti
