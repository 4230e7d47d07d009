#pragma once

#include "base/options.hpp"
#include "io/shell/script.hpp"

namespace tutti {

/// Of --script-args and --script-env. It opens plain files beside the file that names them or, since scripts are often
/// started from their project's root, beside one of the few folders above that.
ScriptInput script_input(const Options& given);

}  // namespace tutti
