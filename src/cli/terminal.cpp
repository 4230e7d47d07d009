#include "cli/terminal.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>

namespace tutti {
namespace {

bool errors_go_to_terminal() {
  const char* terminal = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace

std::string for_standard_error(std::string_view text, Tone tone) {
  const char* no_color = std::getenv("NO_COLOR");
  if (!errors_go_to_terminal() || (no_color != nullptr && *no_color != '\0')) return std::string(text);
  return fmt::format("\033[1;{}m{}\033[0m", static_cast<int>(tone), text);
}

void show_progress(std::string_view line) {
  if (errors_go_to_terminal()) fmt::print(stderr, "\r\033[K{}", line);
}

}  // namespace tutti
