#include "logs/log_lines.hpp"

#include <algorithm>
#include <string>

#include "base/interrupt.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"

namespace tutti::logs {
namespace {

constexpr std::string_view decimal_digits = "0123456789";

/// A code is an escape, a bracket, and numbers up to a letter.
std::string without_terminal_codes(std::string_view line) {
  constexpr std::string_view opening = "\x1b[";
  std::string plain;
  while (!line.empty()) {
    plain += text_before(line, opening);
    line = text_after(line, opening);
    const std::size_t letter = line.find_first_not_of("0123456789;?");
    line.remove_prefix(letter < line.size() ? letter + 1 : line.size());
  }
  return plain;
}

std::optional<Count> short_count(std::string_view digits) {
  constexpr std::size_t most_digits = 15;
  return digits.size() <= most_digits ? parse_count(digits) : std::nullopt;
}

}  // namespace

void for_each_log_line(std::string_view text, const std::function<void(std::string_view)>& visit) {
  while (!text.empty()) {
    check_interrupt();
    const auto end = std::ranges::find_if(text, [](char letter) { return letter == '\n' || letter == '\r'; });
    const std::string_view line(text.begin(), end);
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (contains(line, "\x1b")) {
      visit(without_terminal_codes(line));
    } else {
      visit(line);
    }
  }
}

bool announces_start(std::string_view line) {
  constexpr std::string_view signs[] = {
      "using world size: ", "---- arguments ----",      "[before the start of training step]",
      "[Start training]",   "Training starts at step ", "* Running training *"};
  return std::ranges::any_of(signs, [&](std::string_view sign) { return contains(line, sign); });
}

std::optional<Count> leading_count(std::string_view text) {
  text = trim(text);
  return short_count(text.substr(0, text.find_first_not_of(decimal_digits)));
}

std::optional<Count> trailing_count(std::string_view text) {
  text = trim(text);
  return short_count(text.substr(text.find_last_not_of(decimal_digits) + 1));
}

std::optional<double> number_after(std::string_view line, std::string_view key) {
  line = text_after(line, key);
  line.remove_prefix(std::min(line.find_first_not_of(" '\":="), line.size()));
  return parse_number(line.substr(0, line.find_first_not_of("0123456789.e+-")));
}

std::optional<double> leading_clock_s(std::string_view text) {
  const std::string clock = replace_all(text.substr(0, text.find_first_not_of("0123456789:.,")), ",", ".");
  const std::vector<std::string_view> parts = split(clock, ':');
  if (parts.size() < 2 || parts.size() > 3 || clock.size() > 20) return std::nullopt;
  double seconds = 0;
  for (const std::string_view part : parts) {
    const std::optional<double> number = parse_number(part);
    if (!number) return std::nullopt;
    seconds = 60 * seconds + *number;
  }
  return seconds;
}

}  // namespace tutti::logs
