#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "io/shell/arithmetic.hpp"
#include "io/shell/script.hpp"
#include "io/shell/variables.hpp"
#include "tutti/base/dtype.hpp"

namespace tutti::shell {

// Text that cannot be known carries one of these marks, so that it stays recognisable through every later expansion.
inline constexpr char unknown_mark = '\x01';  ///< A command's output, or the work of a branch that may not run.
inline constexpr char unset_mark = '\x02';    ///< A variable that the script does not set.

inline bool is_known(std::string_view text) { return text.find_first_of("\x01\x02") == std::string_view::npos; }

/// Whether the text is all of one variable or argument that is not set.
inline bool is_unset(std::string_view text) {
  return text.size() > 2 && text[0] == unset_mark &&
         (name_length(text.substr(2)) == text.size() - 2 || is_digits(text.substr(2)));
}

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, word) != choices.end();
}

/// Marks every word of `now` that was not already in `before`, for a change that may not have happened. Flags that the
/// change would drop stay, marked too.
void blur(const Items& before, Items& now);

/// What all parts of one script share, including text that it hands to eval.
struct Script {
  struct Function {
    std::string body;
    int line = 0;
    bool called = false;
  };

  std::string_view source;  ///< The file that is being read.
  const ScriptInput& input;
  Allocation allocation;
  Variables variables;  ///< The arguments are the array "@".
  std::map<std::string, Function, std::less<>> functions;
  std::vector<Variables::Values> shadowed;  ///< For each function that runs, what its local variables hide.
  std::vector<ShellCommand> commands;
  std::vector<std::string> here_documents;
  std::vector<std::string> written_files;
  bool skipping = false;  ///< The text does not run, and is read only to find its end.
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
  /// Goes back to where a copy of this reader stands.
  void return_to(const WordReader& copy) {
    rest_ = copy.rest_;
    line_ = copy.line_;
  }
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

  /// The text as one word, with its spaces.
  std::string expand_all(std::string_view text);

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
  std::optional<std::string> edited(const std::string& value, std::string_view rule);
  std::string command_output(std::string_view command);

  std::string_view rest_;
  int line_;
  Script& script_;
};

}  // namespace tutti::shell
