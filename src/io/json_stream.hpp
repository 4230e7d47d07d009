#pragma once

#include <string>
#include <string_view>

#include "io/input.hpp"
#include "io/place.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// Walks through JSON of any size in constant memory: the caller reads the values it needs and skips the rest.
/// Beyond the standard it takes what Python and PyTorch write (NaN, Infinity, inf, raw control characters, unknown
/// escapes) and what people type (comments, a comma before a closing bracket). Faults throw InputError with the line.
class JsonStream {
 public:
  explicit JsonStream(Input& input) : input_(&input), source_(input.source()) {}
  JsonStream(std::string_view text, std::string_view source)
      : source_(source), at_(text.data()), end_(text.data() + text.size()) {}

  /// The first character of the next value, or 0 at the end.
  char peek() { return at_ != end_ && *at_ > '/' ? *at_ : peek_past_space(); }

  /// Calls `visit(key)` for each member. It must consume the value, and the key lasts only until it does.
  template <typename Visit>
  void members(Visit visit) {
    open('{');
    for (bool first = true; more('}', first); first = false) visit(key());
  }
  /// Calls `visit()` for each item, which it must consume.
  template <typename Visit>
  void items(Visit visit) {
    open('[');
    for (bool first = true; more(']', first); first = false) visit();
  }

  /// A string's content or another scalar's spelling, until the next call. Empty for a list or object, which it skips.
  std::string_view scalar();
  /// A number, which may be in quotes.
  double number();
  /// Refuses an object that gives one key two different values.
  Value value();
  void skip();
  /// Checks that nothing follows.
  void finish();

  /// Where the next value begins. It lasts as long as this stream.
  Place place() {
    peek();
    return {source_, line_};
  }
  [[noreturn]] void reject(std::string_view cause) const;

 private:
  bool refill();
  char peek_past_space();
  void skip_comment();
  char take_in_string();
  void open(char bracket);
  bool more(char closing, bool first);
  std::string_view key();
  std::string_view string();
  void append_escape();
  char32_t hex_unit();
  std::string_view word();
  Value literal();
  Value any_value();
  [[noreturn]] void expected(std::string_view what);

  Input* input_ = nullptr;
  std::string source_;
  const char* at_ = nullptr;
  const char* end_ = nullptr;
  std::string token_;  ///< Holds a token that has escapes or spans two pieces.
  std::string key_;
  Count line_ = 1;
  Count values_ = 0;
  int depth_ = 0;
};

/// A key that has two different values, if there is one.
const std::string* conflicting_key(const Value::Object& members);

}  // namespace tutti
