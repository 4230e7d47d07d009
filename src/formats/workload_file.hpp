#pragma once

#include <iosfwd>

#include "tutti/base/value.hpp"
#include "workload/workload.hpp"

// tutti's own form of a workload, which loses nothing.

namespace tutti {

void write_workload_file(const Workload& workload, std::ostream& out);

/// Throws InputError, naming `source`, if the file is malformed or of a later version.
Workload read_workload_file(const Value& document, std::string_view source);

}  // namespace tutti
