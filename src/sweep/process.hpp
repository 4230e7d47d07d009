#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sweep/disk.hpp"

// Programs are looked up on the PATH and given their words directly, never through a shell.
// One that cannot be started is an UnavailableError.

namespace tutti::sweep {

struct Finished {
  int status = 0;  ///< 128 + N after signal N.
  std::string out;
  std::string errors;
};

/// The program inherits `lock`, which so outlives this process if that is killed meanwhile.
Finished run_program(const std::vector<std::string>& words, std::string_view input = {},
                     const FileLock* lock = nullptr);

/// Appends all that the program prints to `log`. It inherits `lock`. Gives its process id.
int start_program(const std::vector<std::string>& words, const std::string& log, const FileLock& lock);

/// Waits for one of these children, and removes it from the list.
void wait_for_one(std::vector<int>& processes);

}  // namespace tutti::sweep
