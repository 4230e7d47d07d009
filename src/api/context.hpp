#pragma once

#include <functional>
#include <string_view>

#include "base/warnings.hpp"

// Each command has a header here, with three things that the command line, Python and include/tutti/ share:
//   NAME_options()   every option that it takes;
//   read_NAME(...)   a typed request from those, with the files that they name. It throws all their faults together;
//   NAME(request)    a typed result, which report/ presents.

namespace tutti::api {

/// What a command tells its caller besides its result.
struct Context {
  Warnings warnings;
  std::function<void(std::string_view)> progress = [](std::string_view) {};  ///< One line, replacing the last.
};

}  // namespace tutti::api
