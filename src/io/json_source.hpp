#pragma once

#include <rapidjson/reader.h>

#include <cstring>
#include <string>
#include <string_view>

#include "io/input.hpp"
#include "io/limits.hpp"
#include "io/place.hpp"

namespace tutti {

/// An Input as a stream for RapidJSON, which also counts lines.
class JsonSource {
 public:
  explicit JsonSource(Input& input) : input_(input) { refill(); }

  // NOLINTBEGIN(readability-identifier-naming): RapidJSON's names. It only calls the last three to parse in place.
  using Ch = char;
  char Peek() const { return *at_; }
  [[gnu::always_inline]] char Take() {
    const char taken = *at_++;
    line_ += taken == '\n' ? 1 : 0;
    if (at_ == end_) refill();
    return taken;
  }
  static std::size_t Tell() { return 0; }
  static char* PutBegin() { return nullptr; }
  static void Put(char /*unused*/) {}
  static std::size_t PutEnd(char* /*unused*/) { return 0; }
  // NOLINTEND(readability-identifier-naming)

  Place place() const { return {input_.source(), line_}; }
  bool at_end() const { return at_ == end_; }
  /// The letters and digits on either side of the position, as far as they are still held.
  std::string_view word_before() const;
  std::string_view word_ahead() const;

  /// Skips white space and # comments. If inf or nan follows, spells it as RapidJSON does.
  void skip_to_token() {
    if (*at_ == ' ') Take();
    if (!is_plain_token(*at_)) find_token();
    token_ = at_;
  }
  /// What was taken since then.
  std::string_view token() const;
  /// Takes from a string some characters that stand for themselves. Empty at a quote, an escape of JSON, and the end.
  /// The result lasts until the next call.
  std::string_view take_literal();
  [[noreturn]] void refuse_long_string() const;

 private:
  static bool is_plain_token(char c) { return c == '"' || c == ':' || c == ',' || (c >= '0' && c <= '9'); }
  void find_token();
  /// Appends the input's next piece, and drops most of what was taken. A zero follows the last byte.
  [[gnu::noinline]] void refill();
  /// The next bytes, of which there are fewer than `size` only at the end.
  std::string_view ahead(std::ptrdiff_t size);

  Input& input_;
  std::string buffer_;
  char* at_ = buffer_.data();
  char* end_ = at_;
  const char* token_ = at_;  ///< Null once it was dropped.
  Count line_ = 1;
  char single_ = 0;
};

}  // namespace tutti

// RapidJSON lets a stream skip white space and scan strings in bulk, as its own streams do. It has no switches for
// # comments, inf, raw control characters and unknown escapes, so these two also take those.
namespace rapidjson {

template <>
inline void SkipWhitespace(tutti::JsonSource& is) {
  is.skip_to_token();
}

template <>
template <>
inline void Reader::ScanCopyUnescapedString(tutti::JsonSource& source, StackStream<char>& out) {
  for (std::string_view run = source.take_literal(); !run.empty(); run = source.take_literal()) {
    std::memcpy(out.Push(static_cast<SizeType>(run.size())), run.data(), run.size());
    if (static_cast<tutti::Count>(out.Length()) > tutti::limits::string_bytes) source.refuse_long_string();
    if (source.Peek() == '"') return;
  }
}

}  // namespace rapidjson
