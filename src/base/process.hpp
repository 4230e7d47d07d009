#pragma once

#include <string>

// What the system tells a process that starts others.

namespace tutti {

/// The path of the running program.
std::string own_program();

/// 32 hexadecimal digits from the system's source of randomness.
std::string random_token();

}  // namespace tutti
