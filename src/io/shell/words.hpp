#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/shell/variables.hpp"
#include "tutti/base/dtype.hpp"

namespace tutti::shell {

// Text that cannot be known carries one of these marks, so that it stays recognisable through every later expansion.
inline constexpr char unknown_mark = '\x01';  ///< A command's output, or the work of a branch that may not run.
inline constexpr char unset_mark = '\x02';    ///< A variable that the script does not set.

inline bool is_known(std::string_view text) { return text.find_first_of("\x01\x02") == std::string_view::npos; }

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, word) != choices.end();
}

/// What all parts of one script share, including text that it hands to eval.
struct Script {
  std::string_view source;
  Variables variables;
  Count expanded_bytes = 0;
  int depth = 0;
};

/// Reads shell text a word at a time, and expands what it can.
class WordReader {
 public:
  WordReader(std::string_view text, int first_line, Script& script) : rest_(text), line_(first_line), script_(script) {}

  std::string_view rest() const { return rest_; }
  int line() const { return line_; }
  void advance(std::size_t count);
  /// Skips spaces, line continuations and a comment, but not a line end.
  void skip_blanks();
  /// Consumes `text` if it comes next after blanks.
  bool take(std::string_view text);
  bool at_word_end() const;

  /// The fields that the next word expands to.
  Items fields();
  /// The next word without splitting, as in an assignment.
  std::string whole_word();
  /// Consumes up to the bracket that closes one already taken, and gives the text between.
  std::string_view enclosed(char opening, char closing);
  /// The result in digits, or marked text.
  std::string arithmetic(std::string_view expression);

  /// Counts text towards the limit on a script's expansion.
  void charge(std::size_t bytes);
  [[noreturn]] void reject(std::string_view cause) const;

  /// Counts one level of nesting while it lives.
  class Level {
   public:
    explicit Level(WordReader& reader);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --depth_; }

   private:
    int& depth_;
  };

 private:
  struct Fields;

  void read_word(Fields& out);
  void read_part(Fields& out);
  void read_double_quoted(Fields& out);
  Items expansion();
  Items parameter(std::string_view body);
  Items variable(std::string_view name, std::string_view subscript);
  std::string command_output(std::string_view command);
  std::string expand_all(std::string_view text);

  std::string_view rest_;
  int line_;
  Script& script_;
};

}  // namespace tutti::shell
