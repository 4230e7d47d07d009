// Written by scripts/refit. constants.cpp says what each constant means.

#include "cluster/presets.hpp"

namespace tutti {
namespace {

constexpr ScopedValue serving_table[] = {
    {"", "engine.step_ms", 2.79},       {"", "engine.operation_us", 21.1}, {"", "engine.graph_saving_us", 4.28},
    {"", "engine.all_reduce_us", 1.78}, {"", "engine.request_ms", 49},
};

}  // namespace

std::span<const ScopedValue> fitted_serving_values() { return serving_table; }

ServingErrors serving_errors() { return {{0.331, 0.701}, {0.098, 0.347}, {0.242, 0.727}}; }

}  // namespace tutti
