#pragma once

#include <string>
#include <string_view>

namespace tutti {

enum class Tone : int { error = 31, warning = 33 };

/// The text in colour if standard error is a terminal and NO_COLOR is not set, and otherwise as it is.
std::string for_standard_error(std::string_view text, Tone tone);

/// Replaces the last line of progress on standard error, if that is a terminal.
void show_progress(std::string_view line);

}  // namespace tutti
