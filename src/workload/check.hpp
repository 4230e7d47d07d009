#pragma once

#include <optional>
#include <string>

#include "workload/workload.hpp"

namespace tutti {

/// The first fault that makes the workload unsafe to walk: an index out of range, a rank outside its group, sizes that
/// do not suit the operation. Takes time linear in the stored form.
std::optional<std::string> find_validation_error(const Workload& workload);

/// The first fault of any kind: a validation error, members of a group that disagree, a send without its receive,
/// deadlock, or memory that a step does not free. Follows one rank of each program. A workload that is too long to
/// follow is refused at once.
std::optional<std::string> find_fault(const Workload& workload);

}  // namespace tutti
