#pragma once

#include <optional>
#include <string_view>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "io/place.hpp"
#include "logs/training_log.hpp"

// Both frameworks print "iteration N / TOTAL | key: value | key: value".

namespace tutti::training {

// Each takes from the line what its framework wrote there. A line that is cut or garbled gives nothing.
void read_nanotron_line(std::string_view line, TrainingLog& log);
void read_megatron_line(std::string_view line, TrainingLog& log);

/// The value of the field with exactly this key; empty if there is none. A value counts only if another bar follows
/// it, since a job that is killed may leave half a number.
inline std::string_view field(std::string_view line, std::string_view key) {
  for (line = text_after(line, "|"); contains(line, "|"); line = text_after(line, "|")) {
    const std::string_view pair = text_before(line, "|");
    if (trim(text_before(pair, ":")) == key) return trim(text_after(pair, ":"));
  }
  return {};
}

/// The N of "<marker> N / TOTAL".
inline std::optional<Count> step_number(std::string_view line, std::string_view marker) {
  const std::string_view rest = text_before(text_after(line, marker), "|");
  return contains(rest, "/") ? parse_count(trim(text_before(rest, "/"))) : std::nullopt;
}

inline void raise_peak(std::optional<double>& peak_gib, std::optional<double> mebibytes) {
  if (mebibytes && *mebibytes / 1024 > peak_gib.value_or(0)) peak_gib = *mebibytes / 1024;
}

}  // namespace tutti::training
