#pragma once

#include <string>

#include "tutti/base/dtype.hpp"

namespace tutti {

/// What can be taken without swapping or meeting a control group's limit, such as a container's or a Slurm job's.
/// `root` stands before /proc and /sys.
Count free_host_bytes(const std::string& root = {});

}  // namespace tutti
