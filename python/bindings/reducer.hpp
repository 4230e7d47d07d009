#pragma once

#include <nanobind/nanobind.h>

namespace tutti {

void bind_reducer(nanobind::module_& module);

}  // namespace tutti
