// Written by scripts/refit.

#include "cluster/presets.hpp"

namespace tutti {

std::span<const ScopedValue> fitted_values() { return {}; }

MeasuredError left_out_error() { return {}; }
MeasuredError calibrated_error() { return {}; }

}  // namespace tutti
