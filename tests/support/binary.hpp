#pragma once

#include <sys/wait.h>

#include <cstdio>
#include <string>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/json.hpp"

// For suites made with RUNS_BINARY.

namespace tutti {

struct Printed {
  int status = 0;  ///< As a shell gives it: 128 and the number of a signal that ended the script.
  std::string text;

  Value json() const { return parse_json(text, "the output"); }
};

/// Runs a shell script, in which `tutti` is the binary under test, and keeps its standard output.
inline Printed run_script(const std::string& script) {
  const std::string command = "PATH=\"$(dirname " + shell_quote(TUTTI_BINARY) + "):$PATH\"; " + script;
  std::FILE* pipe = ::popen(command.c_str(), "r");
  if (pipe == nullptr) fail<Error>("no shell could be started for: {}", script);
  Printed printed;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) printed.text += static_cast<char>(letter);
  const int outcome = ::pclose(pipe);
  printed.status = WIFEXITED(outcome) ? WEXITSTATUS(outcome) : 128 + WTERMSIG(outcome);
  return printed;
}

}  // namespace tutti
