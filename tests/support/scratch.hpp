#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace tutti {

/// A folder that lasts as long as this.
class Scratch {
 public:
  Scratch() : folder_(::testing::TempDir() + "tuttiXXXXXX") { EXPECT_NE(::mkdtemp(folder_.data()), nullptr); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name = {}) const { return folder_ + "/" + name; }

  /// Writes a file, with any folders above it, and gives its path.
  std::string file(const std::string& name, std::string_view content) const {
    std::filesystem::create_directories(std::filesystem::path(path(name)).parent_path());
    std::ofstream out(path(name), std::ios::binary);
    EXPECT_TRUE((out << content).flush().good()) << path(name);
    return path(name);
  }

 private:
  std::string folder_;
};

}  // namespace tutti
