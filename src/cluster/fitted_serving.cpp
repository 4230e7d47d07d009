// Written by scripts/refit. constants.cpp says what each constant means.

#include "cluster/presets.hpp"

namespace tutti {
namespace {

constexpr ScopedValue serving_table[] = {
    {"", "engine.step_ms", 2.85},
    {"", "engine.operation_us", 22.4},
    {"", "engine.graph_saving_us", 4.82},
    {"", "engine.all_reduce_us", 1.91},
    {"", "engine.request_ms", 44.7},
};

}  // namespace

std::span<const ScopedValue> fitted_serving_values() { return serving_table; }

ServingErrors serving_errors() { return {{0.337, 0.683}, {0.099, 0.361}, {0.242, 0.729}}; }

}  // namespace tutti
