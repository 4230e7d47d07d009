// Written by scripts/refit. constants.cpp says what each constant means.

#include "cluster/presets.hpp"

namespace tutti {
namespace {

constexpr ScopedValue serving_table[] = {
    {"", "engine.step_ms", 2.76},       {"", "engine.operation_us", 15.2}, {"", "engine.graph_saving_us", 4.13},
    {"", "engine.all_reduce_us", 1.93}, {"", "engine.request_ms", 43.3},
};

}  // namespace

std::span<const ScopedValue> fitted_serving_values() { return serving_table; }

ServingErrors serving_errors() { return {{0.326, 0.695}, {0.099, 0.349}, {0.237, 0.804}}; }

}  // namespace tutti
