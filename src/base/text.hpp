#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// Keeps empty pieces. The pieces point into `text`.
std::vector<std::string_view> split(std::string_view text, char separator);
/// Splits at runs of white space. The words point into `text`.
std::vector<std::string_view> split_words(std::string_view text);

std::string join(std::span<const std::string> pieces, std::string_view separator);
std::string join(std::span<const std::string_view> pieces, std::string_view separator);

/// The candidate that `typed` most likely misspells, or an empty view if none is near.
std::string_view nearest_word(std::string_view typed, std::span<const std::string_view> candidates);

/// The word as a POSIX shell must be given it to take it literally.
std::string shell_quote(std::string_view word);

}  // namespace tutti
