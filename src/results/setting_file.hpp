#pragma once

#include <optional>
#include <string_view>

#include "base/statistics.hpp"
#include "results/setting.hpp"
#include "tutti/base/value.hpp"

// The parts that the result files of bench, replay and diagnose share.

namespace tutti {

/// A result file's first keys: its format and version, and where it was measured.
Value result_header(std::string_view kind, int version, const RunSetting& setting);
RunSetting read_run_setting(const Value& document);

Value spread_to_value(const Spread& spread);
Spread read_spread(const Value& value);

template <typename Number>
Value value_or_null(const std::optional<Number>& number) {
  return number ? Value(*number) : Value();
}

}  // namespace tutti
