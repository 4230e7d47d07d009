#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "tutti/base/dtype.hpp"

struct gzFile_s;

namespace tutti {

/// The bytes of a file or a buffer, a piece at a time. Throws InputError, naming the source, if it is unreadable, cut
/// or past a limit.
class Input {
 public:
  /// Undoes gzip and drops a byte-order mark. A file with UTF-16's mark is held whole, and comes as UTF-8.
  explicit Input(const std::string& path);
  /// Gives the bytes as they are. They must outlive this.
  Input(std::string_view bytes, std::string_view source) : source_(source), unread_(bytes) {}
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;
  ~Input() = default;

  const std::string& source() const { return source_; }

  /// The first piece, of about 256 KiB or all there is. Call it before `next`, which then still gives everything.
  std::string_view head() const;
  /// The next piece, which lasts until the next call. Empty at the end.
  std::string_view next();
  /// All that is left.
  std::string bytes();
  /// All that is left, with \n line ends. Refuses binary data.
  std::string text();

 private:
  struct CloseFile {
    void operator()(gzFile_s* file) const;
  };

  std::string_view read_piece();

  std::string source_;
  std::unique_ptr<gzFile_s, CloseFile> file_;
  std::unique_ptr<char[]> piece_;  // NOLINT(*-c-arrays): not zeroed, so a small file touches few pages.
  std::string converted_;
  std::string_view unread_;
};

}  // namespace tutti
