#pragma once

#include <string>
#include <vector>

#include "tutti/base/error.hpp"
#include "tutti/base/value.hpp"

// The commands that need no cluster, as calls. Their options are an object whose keys are the flags' names with
// underscores: {"model": "llama-3-8b", "seq_len": 4096}, and `from_file` for --from. A switch takes a boolean, a list
// stands for several values, `set` also takes an object, and null is the same as leaving the key out. An unknown key or
// a bad value is an InputError.

namespace tutti {

struct Answer {
  Value data;  ///< What the command prints with --format json.
  std::vector<std::string> warnings;
};

Answer plan(const Value& options);
Answer predict(const Value& options);
Answer workload(const Value& options);

}  // namespace tutti
