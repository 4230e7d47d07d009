#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "tutti/base/dtype.hpp"

// A job's output as its launcher leaves it: coloured, redrawn, and behind any prefix.

namespace tutti::logs {

/// Calls `visit` for each line, without its terminal codes. A carriage return ends a line too, as a progress bar's
/// does.
void for_each_log_line(std::string_view text, const std::function<void(std::string_view)>& visit);

/// Whether Megatron, nanotron, torchtitan or the Trainer prints this only before its first step.
bool announces_start(std::string_view line);

/// The whole number that the text begins or ends with, apart from spaces. Nothing if it is too long to be a count.
std::optional<Count> leading_count(std::string_view text);
std::optional<Count> trailing_count(std::string_view text);

/// The number that follows the first `key`, past any spaces, quotes, colons and equals signs.
std::optional<double> number_after(std::string_view line, std::string_view key);

/// The seconds of "1:02:03.5" or "02:03", with which the text begins. A comma may stand for the point.
std::optional<double> leading_clock_s(std::string_view text);

}  // namespace tutti::logs
