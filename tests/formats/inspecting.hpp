#pragma once

// Files as `tutti inspect` and the importer read them.

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "formats/sample.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "support/recordings.hpp"
#include "support/scratch.hpp"
#include "traces/workload_formats.hpp"

namespace tutti {

inline Report inspected(const std::string& path, const std::string& flags = {}) {
  Options options = options_of_flags(flags);
  options.add("files", path);
  Invocation invocation;
  return inspect_command().run(options, invocation);
}

inline std::string warnings_of(const std::string& path, const std::string& flags = {}) {
  Options options = options_of_flags(flags);
  options.add("files", path);
  Invocation invocation;
  inspect_command().run(options, invocation);
  return join(invocation.warnings.messages(), "\n");
}

inline std::string fact(const std::string& path, std::string_view key, const std::string& flags = {}) {
  return to_json(inspected(path, flags).data.at(key), -1);
}

inline Workload imported(const std::string& path, const std::string& flags = {}) {
  Warnings warnings;
  return import_workload(path, read_options(options_of_flags(flags), read_import_options), warnings);
}

inline std::vector<std::string> step_of(const std::string& path, Count rank, const std::string& flags = {}) {
  return recorded_form(imported(path, flags), rank, Phase::step);
}

inline std::string changed(const Scratch& scratch, const std::string& name, std::string_view from,
                           std::string_view to) {
  return scratch.file("changed0", replace_all(read_text(sample(name)), from, to));
}

}  // namespace tutti
