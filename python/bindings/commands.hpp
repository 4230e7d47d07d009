#pragma once

#include <nanobind/nanobind.h>

namespace tutti {

/// Adds the calls of api/, and the classes that hold their objects and results.
void bind_commands(nanobind::module_& module);

}  // namespace tutti
