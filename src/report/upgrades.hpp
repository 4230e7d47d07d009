#pragma once

#include <iosfwd>
#include <span>

#include "predict/upgrades.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// A list of each `resource` with its `speedup`.
Value upgrades_value(std::span<const Upgrade> upgrades);

/// That list, which is the result's `would_help`, as a table of the gains in throughput, after an empty line. Nothing
/// if it is empty.
void print_upgrades(const Value& result, std::ostream& out);

}  // namespace tutti
