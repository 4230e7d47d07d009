#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "tutti/base/dtype.hpp"

namespace tutti {

/// The bytes of a file or a buffer, a piece at a time, with gzip undone. Text in UTF-16 comes as UTF-8, and a
/// byte-order mark is dropped. Throws InputError, naming the source, if it is unreadable, cut or past a limit.
class Input {
 public:
  explicit Input(const std::string& path);
  /// `bytes` must outlive this.
  Input(std::string_view bytes, std::string_view source);
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;
  ~Input();

  const std::string& source() const { return source_; }

  /// The first 256 KiB or more, or all if there is less. Call it before `next`, which then still gives everything.
  std::string_view head();
  /// The next piece, which lasts until the next call. Empty at the end.
  std::string_view next();
  /// All that is left.
  std::string bytes();
  /// All that is left, with \n line ends. Refuses binary data.
  std::string text();

 private:
  class Layers;

  std::string source_;
  std::unique_ptr<Layers> layers_;
  std::string head_;
  bool head_pending_ = false;
};

/// Appends a code point as UTF-8.
void append_utf8(std::string& text, char32_t code);

}  // namespace tutti
