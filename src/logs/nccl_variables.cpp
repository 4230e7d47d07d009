#include <fmt/core.h>

#include <set>

#include "base/text.hpp"
#include "logs/tools.hpp"

namespace tutti::logs {
namespace {

std::set<std::string> values_of_variable(std::string_view text, std::string_view name) {
  std::set<std::string> values;
  for (std::size_t at = text.find(name); at != text.npos; at = text.find(name, at + 1)) {
    // An echoed script may have the line commented out.
    const std::size_t line_start = text.rfind('\n', at) + 1;
    if (trim(text.substr(line_start, at - line_start)).starts_with('#')) continue;
    for (const std::string_view joint : {" set by environment to ", "=\"", "='", "="}) {
      if (!text.substr(at + name.size()).starts_with(joint)) continue;
      const std::string_view rest = text.substr(at + name.size() + joint.size());
      const std::string_view value = rest.substr(0, rest.find_first_of(" \t\r\n\"'"));
      if (!value.empty()) values.insert(lower(value));
      break;
    }
  }
  return values;
}

NcclList stated_list(std::string_view text, std::string_view name, std::optional<NcclList> (*parse)(std::string_view),
                     std::string_view source, Warnings& warnings) {
  const std::set<std::string> values = values_of_variable(text, name);
  if (values.empty()) return {};
  if (values.size() > 1) {
    warnings.add(
        fmt::format("{}: {} has several values, so it is ignored: give each run a file of its own", source, name));
    return {};
  }
  const std::optional<NcclList> list = parse(*values.begin());
  if (!list) warnings.add(fmt::format("{}: {}={} is not modelled, and is ignored", source, name, *values.begin()));
  return list.value_or(NcclList{});
}

}  // namespace

NcclEnvironment stated_nccl_environment(std::string_view text, std::string_view source, Warnings& warnings) {
  return {stated_list(text, "NCCL_ALGO", parse_nccl_algorithms, source, warnings),
          stated_list(text, "NCCL_PROTO", parse_nccl_protocols, source, warnings)};
}

}  // namespace tutti::logs
