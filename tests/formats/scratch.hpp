#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "formats/files.hpp"

namespace tutti {

/// A folder that lasts as long as this.
class Scratch {
 public:
  Scratch() : folder_(::testing::TempDir() + "tuttiXXXXXX") { EXPECT_NE(::mkdtemp(folder_.data()), nullptr); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name = {}) const { return folder_ + "/" + name; }

  /// Gives the path.
  std::string file(const std::string& name, std::string_view content) const {
    write_atomically(path(name), content);
    return path(name);
  }

 private:
  std::string folder_;
};

inline std::string sample(const std::string& name) { return "data/formats/" + name; }

}  // namespace tutti
