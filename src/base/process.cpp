#include "base/process.hpp"

#include <filesystem>
#include <random>

#include "base/fail.hpp"

namespace tutti {

std::string own_program() {
  std::error_code error;
  const std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) fail<Error>("/proc/self/exe: cannot be read: {}", error.message());
  return path.string();
}

std::string random_token() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", source(), source(), source(), source());
}

}  // namespace tutti
