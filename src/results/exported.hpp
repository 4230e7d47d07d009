#pragma once

#include <string>

namespace tutti {

/// What --to made: the text of a job's file, or else the path that a workload was written to.
struct Exported {
  std::string text;
  std::string path;
};

}  // namespace tutti
