// Written by scripts/refit. constants.cpp says what each constant means.

#include "cluster/presets.hpp"

namespace tutti {
namespace {

constexpr ScopedValue serving_table[] = {
    {"", "engine.step_ms", 2.79},
    {"", "engine.operation_us", 20.9},
    {"", "engine.graph_saving_us", 4.3},
    {"", "engine.all_reduce_us", 1.8},
    {"", "engine.request_ms", 46.8},
};

}  // namespace

std::span<const ScopedValue> fitted_serving_values() { return serving_table; }

ServingErrors serving_errors() { return {{0.336, 0.700}, {0.097, 0.350}, {0.243, 0.737}}; }

}  // namespace tutti
