#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "tutti/base/value.hpp"

// The file operations that a sweep's promises rest on. Each throws Error, naming the path, if it fails.

namespace tutti::sweep {

bool exists(const std::string& path);
std::string absolute_path(const std::string& path);

/// Sorted, and without those that begin with a dot.
std::vector<std::string> names_in(const std::string& folder);

/// With its parents. It may exist.
void make_folder(const std::string& path);
void make_link(const std::string& target, const std::string& path);
void remove_folder(const std::string& path);
void move_folder(const std::string& from, const std::string& to);

/// The content of one of the sweep's JSON files; nothing if there is no such file.
std::optional<Value> read_record(const std::string& path, std::string_view kind);
/// Atomic.
void write_record(const std::string& path, std::string_view kind, const Value& content);
/// Atomic, and only if there is no such file: of several who try, exactly one succeeds.
bool claim_record(const std::string& path, std::string_view kind, const Value& content);

/// An exclusive lock, which lasts until this and every child that inherited it have ended, however they end.
class FileLock {
 public:
  /// Waits for it.
  explicit FileLock(const std::string& path);
  /// Nothing if another holds it, or if this user cannot take it.
  static std::optional<FileLock> if_free(const std::string& path);
  static bool is_held(const std::string& path);

  int descriptor() const { return file_.get(); }

 private:
  explicit FileLock(int file) : file_(file) {}

  Descriptor file_;
};

}  // namespace tutti::sweep
