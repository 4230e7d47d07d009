#pragma once

#include <string>

#include "sweep/state.hpp"

namespace tutti::sweep {

/// What the log of a job that did not complete says of its end, with the line that says it. Running out of memory
/// comes first, since the other ranks then time out. If it tells nothing, the status is `failed`, and the reason is
/// its first error or last line.
Diagnosis diagnosis_of_log(const std::string& path);

}  // namespace tutti::sweep
