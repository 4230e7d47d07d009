#pragma once

#include <string>

namespace tutti {

/// Throws InputError if `write_atomically` is bound to fail for this path, and touches nothing. It is for commands
/// whose result is costly to get again.
void require_destination(const std::string& path);

}  // namespace tutti
