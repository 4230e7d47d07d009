#pragma once

#include <memory>
#include <string>

#include "device/entry_points.hpp"

namespace tutti {

/// Multiplies with the sgemm_ and dgemm_ of a shared library, such as the one that a training job uses. Its integers
/// must have 32 bits. Throws UnavailableError if it cannot be loaded or lacks either function.
std::unique_ptr<Multiplier> open_named_blas(const std::string& library);

}  // namespace tutti
