#pragma once

#include "base/options.hpp"

namespace tutti::api {

/// The options of a search for the layout that --why names, in which the other degrees are free, so that it is seen at
/// its best.
Options rival_options(const Options& options);

}  // namespace tutti::api
