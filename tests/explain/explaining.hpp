#pragma once

#include <sstream>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "io/json.hpp"
#include "support/errors.hpp"
#include "support/recordings.hpp"
#include "support/scratch.hpp"

namespace tutti {

/// What `tutti explain` gives for a file or a folder.
struct Explained {
  explicit Explained(const std::string& path, const std::string& flags = {}) {
    Options options = options_of_flags(flags);
    options.add("files", path);
    Invocation invocation;
    const Report report = explain_command().run(options, invocation);
    data = report.data;
    warnings = join(invocation.warnings.messages(), "\n");
    std::ostringstream out;
    report.writer("table")(out);
    text = out.str();
  }

  /// By keys and indices with dots between them.
  const Value& at(std::string_view path) const {
    const Value* value = &data;
    for (const std::string_view key : split(path, '.'))
      value = is_digits(key) ? &value->as_array().at(std::stoul(std::string(key))) : &value->at(key);
    return *value;
  }
  double ms(std::string_view path) const { return 1000 * at(path).as_number(); }
  std::string json(std::string_view path) const { return to_json(at(path), -1); }

  std::vector<std::string> kinds() const {
    std::vector<std::string> all;
    for (const Value& cause : at("causes").as_array()) all.push_back(cause.at("kind").as_string());
    return all;
  }

  Value data;
  std::string warnings;
  std::string text;
};

}  // namespace tutti
