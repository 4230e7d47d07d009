#pragma once

#include <memory>
#include <span>

#include "base/warnings.hpp"
#include "traces/import_options.hpp"

namespace tutti::api {

/// The files that one run left, all of one kind.
class RunFiles {
 public:
  /// A path may be a folder, or lie a few levels above the files. Of files of several kinds it keeps those of `wanted`,
  /// or else of the most telling kind.
  RunFiles(std::span<const std::string> paths, const Given<FileKind>& wanted, Warnings& warnings);

  /// How messages name them all.
  const std::string& source() const { return source_; }
  FileKind kind() const { return kind_; }
  const std::vector<std::string>& paths() const { return paths_; }

  /// Call it once for each of `paths`, from any thread. A file given alone may be a pipe.
  std::unique_ptr<RecognisedFile> open(std::size_t index);

 private:
  std::string source_;
  FileKind kind_ = FileKind::unknown;
  std::vector<std::string> paths_;
  std::unique_ptr<RecognisedFile> only_;
};

}  // namespace tutti::api
