#pragma once

#include <sstream>

#include "formats/inspecting.hpp"

namespace tutti {

/// What a command says of a file or folder.
struct Answer {
  Report report;
  std::string warnings;

  Answer(const Command& command, const std::string& path, const std::string& flags = {}) {
    Options options = options_of_flags(flags);
    if (!path.empty()) options.add("files", path);
    Invocation invocation;
    report = command.run(options, invocation);
    warnings = join(invocation.warnings.messages(), "\n");
  }

  const Value& at(std::string_view key) const { return report.data.at(key); }

  /// One member of each item of a list, with spaces between.
  std::string each(std::string_view list, std::string_view key) const {
    std::vector<std::string> members;
    for (const Value& item : at(list).as_array()) members.push_back(item.at(key).to_text());
    return join(members, " ");
  }

  /// On one line.
  std::string text() const {
    std::ostringstream out;
    report.writer("table")(out);
    return replace_all(out.str(), "\n  ", " ");
  }
};

}  // namespace tutti
