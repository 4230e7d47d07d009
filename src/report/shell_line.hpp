#pragma once

#include <span>
#include <string>

#include "base/text.hpp"

namespace tutti {

/// The words as a command line on which a POSIX shell takes each literally.
inline std::string shell_line(std::span<const std::string> words) {
  std::string line;
  for (const std::string& word : words) line.append(line.empty() ? "" : " ").append(shell_quote(word));
  return line;
}

}  // namespace tutti
