#include "inputs/script_input.hpp"

#include <sys/stat.h>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/files.hpp"
#include "io/limits.hpp"
#include "io/shell/arithmetic.hpp"

namespace tutti {
namespace {

std::optional<ScriptInput::File> open_beside(std::string_view name, std::string_view named_in) {
  constexpr int most_folders_up = 4;
  std::string folder(named_in.substr(0, named_in.rfind('/') + 1));
  // A bare name could be of any file further up.
  const bool has_folder = contains(name.substr(name.starts_with("./") ? 2 : 0), "/");
  for (int up = 0; up <= (has_folder ? most_folders_up : 0); ++up, folder += "../") {
    const std::string path = folder + std::string(name);
    struct stat status{};
    if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    if (status.st_size > limits::script_bytes)
      fail("{}: holds more than {} MiB, the limit for a script", path, limits::script_bytes / mib);
    return ScriptInput::File{path, read_text(path)};
  }
  return std::nullopt;
}

}  // namespace

ScriptInput script_input(const Options& given) {
  ScriptInput input{.arguments = std::string(given.text("script_args").value_or("")), .open = open_beside};
  for (const std::string& assignment : given.all("script_env")) {
    const std::string_view name = text_before(assignment, "=");
    if (name.empty() || name == assignment || shell::name_length(name) != name.size())
      fail("--script-env {}: must be NAME=VALUE", shell_quote(assignment));
    input.variables.emplace_back(name, text_after(assignment, "="));
  }
  return input;
}

}  // namespace tutti
