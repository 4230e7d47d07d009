#pragma once

#include <string>
#include <string_view>

#include "base/warnings.hpp"
#include "job/job.hpp"

namespace tutti::sweep {

/// A ready command, in bash.
struct Template {
  std::string_view name;
  std::string_view framework;  ///< The only one it can run. Empty for any.
  std::string_view program;    ///< Unless --program names another.
  std::string_view text;
};

/// Null if there is none. That of a network sweep is apart.
const Template* find_template(std::string_view name);
const Template& bench_template();

struct ConfigFile {
  std::string name;
  std::string text;
};

/// The framework's own file for a run of so many steps. It has no name if the framework has no such file.
ConfigFile framework_config(const Job& job, Count steps, Count node_gpus, Warnings& warnings);

}  // namespace tutti::sweep
