#include "io/shell/script.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/limits.hpp"
#include "io/shell/arithmetic.hpp"
#include "io/shell/conditions.hpp"
#include "io/shell/launchers.hpp"
#include "io/shell/words.hpp"

namespace tutti::shell {
namespace {

/// Marks every word of `now` that was not already in `before`, for a change that may not have happened.
void blur(const Items& before, Items& now) {
  for (std::size_t i = 0; i < now.size(); ++i) {
    const std::string_view old = i < before.size() ? std::string_view(before[i]) : "";
    if (i < before.size() && old == now[i]) continue;
    const std::size_t kept = now[i].starts_with(old) ? old.size() : 0;
    std::string marked = now[i].substr(0, kept);
    for (std::size_t at = kept; at < now[i].size(); ++at) {
      const bool begins_word = now[i][at] > ' ' && (at == kept || now[i][at - 1] <= ' ');
      if (begins_word) marked += unknown_mark;
      marked += now[i][at];
    }
    now[i] = is_known(marked) ? marked + unknown_mark : marked;
  }
  if (now.size() < before.size()) now.emplace_back(1, unknown_mark);
}

/// Follows a script's assignments and branches, and lists its commands.
class Walker {
 public:
  Walker(std::string_view text, int first_line, Script& script, std::vector<Command>& commands)
      : in_(text, first_line, script), script_(script), commands_(commands) {}

  void walk_all() {
    statements();
    if (!in_.rest().empty()) in_.reject(fmt::format("\"{}\" closes nothing", in_.rest().substr(0, closer().size())));
  }

 private:
  std::string_view next_word() {
    in_.skip_blanks();
    constexpr std::size_t longest_keyword = 16;
    const std::string_view start = in_.rest().substr(0, longest_keyword);
    return start.substr(0, start.find_first_of(" \t\r\n;&|<>()"));
  }

  bool take_word(std::string_view word) { return next_word() == word && in_.take(word); }

  void expect(std::string_view word, std::string_view opener, int line) {
    if (!in_.take(word)) fail("{}: line {}: this {} lacks its {}", script_.source, line, opener, word);
  }

  /// The word or sign that ends the present list, if it comes next.
  std::string_view closer() {
    const std::string_view word = next_word();
    if (is_one_of(word, {"then", "elif", "else", "fi", "do", "done", "esac", "}"})) return word;
    if (in_.rest().starts_with(";;")) return ";;";
    return in_.rest().starts_with(')') ? ")" : "";
  }

  void skip_line_ends() {
    while (in_.take("\n")) {
      for (const std::string& delimiter : std::exchange(here_documents_, {})) {
        for (bool ended = false; !ended && !in_.rest().empty();) {
          const std::string_view line = in_.rest().substr(0, in_.rest().find('\n'));
          ended = trim(line) == delimiter;
          in_.advance(line.size() + 1);
        }
      }
    }
  }

  Variables::Values end_record() {
    Variables::Values before = script_.variables.end_record();
    for (const auto& [name, items] : before) in_.charge(name.size() + (items ? join(*items, " ").size() : 0));
    return before;
  }

  /// Sets the variables, and gives the values that they had.
  Variables::Values exchange(Variables::Values values) {
    for (auto& [name, items] : values) items = script_.variables.set(name, std::move(items));
    return values;
  }

  Truth subshell(const std::function<Truth()>& walk) {
    script_.variables.begin_record();
    const Truth outcome = walk();
    exchange(end_record());
    return outcome;
  }

  /// Walks text that runs only if `runs`. What it changes is undone if it does not run, and marked if it may not.
  Truth branch(Truth runs, const std::function<Truth()>& walk) {
    if (runs == true) return walk();
    if (runs == false) {
      const std::size_t listed = commands_.size();
      const Truth outcome = subshell(walk);
      commands_.resize(listed);
      return outcome;
    }
    script_.variables.begin_record();
    const Truth outcome = walk();
    for (const auto& [name, before] : end_record()) {
      const Items* found = script_.variables.find(name);
      if (found == nullptr && !before) continue;
      Items now = found != nullptr ? *found : Items();
      blur(before.value_or(Items()), now);
      script_.variables.set(name, std::move(now));
    }
    return outcome;
  }

  Truth statements() {
    Truth outcome;
    for (;;) {
      skip_line_ends();
      if (in_.rest().empty() || !closer().empty()) return outcome;
      if (in_.take(";") || in_.take("&") || in_.take("|")) continue;
      script_.variables.begin_record();
      outcome = and_or_list();
      Variables::Values before = end_record();
      if (in_.take("&")) exchange(std::move(before));  // A background job has a shell of its own.
    }
  }

  Truth and_or_list() {
    Truth outcome = pipeline();
    for (;;) {
      const bool is_and = in_.take("&&");
      if (!is_and && !in_.take("||")) return outcome;
      skip_line_ends();
      const Truth next = branch(is_and ? outcome : opposite(outcome), [&] { return pipeline(); });
      outcome = is_and ? both(outcome, next) : either(outcome, next);
    }
  }

  /// Of several commands, each has a shell of its own.
  Truth pipeline() {
    for (bool piped = false;; piped = true) {
      script_.variables.begin_record();
      const Truth outcome = command();
      in_.skip_blanks();
      while (take_redirection()) in_.skip_blanks();
      Variables::Values before = end_record();
      const bool goes_on = !in_.rest().starts_with("||") && (in_.take("|&") || in_.take("|"));
      if (piped || goes_on) exchange(std::move(before));
      if (!goes_on) return piped ? Truth() : outcome;
      skip_line_ends();
    }
  }

  Truth command() {
    const WordReader::Level level(in_);
    in_.skip_blanks();
    const int line = in_.line();
    if (take_word("!")) return opposite(command());
    if (take_word("[[")) return double_bracket_test();
    if (take_word("if")) return if_statement(line);
    if (take_word("case")) return case_statement(line);
    if (is_one_of(next_word(), {"for", "while", "until", "select"})) return loop(line);
    if (in_.rest().starts_with("((")) return arithmetic_command();
    const bool braces = take_word("{");
    if (!braces && !in_.take("(")) return simple_command();
    const Truth outcome = braces ? statements() : subshell([&] { return statements(); });
    expect(braces ? "}" : ")", braces ? "{" : "(", line);
    return outcome;
  }

  Truth if_statement(int line) {
    Truth taken = false;
    do {
      const Truth condition = branch(opposite(taken), [&] { return statements(); });
      expect("then", "if", line);
      branch(both(opposite(taken), condition), [&] { return statements(); });
      taken = either(taken, condition);
    } while (take_word("elif"));
    if (take_word("else")) branch(opposite(taken), [&] { return statements(); });
    expect("fi", "if", line);
    return {};
  }

  Truth case_statement(int line) {
    in_.skip_blanks();
    const std::string subject = in_.whole_word();
    skip_line_ends();
    expect("in", "case", line);
    Truth taken = false;
    for (skip_line_ends(); !take_word("esac"); skip_line_ends()) {
      in_.take("(");
      Truth fits = false;
      do {
        in_.skip_blanks();
        fits = either(fits, matches(subject, in_.whole_word()));
      } while (in_.take("|"));
      expect(")", "case", line);
      branch(both(opposite(taken), fits), [&] { return statements(); });
      taken = either(taken, fits);
      if (in_.take(";;")) in_.take("&");
    }
    return {};
  }

  void set_unknown(const std::string& name) {
    script_.variables.set(name, Items{fmt::format("{}${}", unknown_mark, name)});
  }

  /// The body is walked once, with the loop's variable unknown.
  Truth loop(int line) {
    if (take_word("for") || take_word("select")) {
      if (in_.take("(")) in_.enclosed('(', ')');
      in_.skip_blanks();
      const std::string name = in_.whole_word();
      set_unknown(name);
    } else {
      in_.whole_word();
    }
    branch(false, [&] { return statements(); });
    expect("do", "loop", line);
    branch({}, [&] { return statements(); });
    expect("done", "loop", line);
    return {};
  }

  Truth double_bracket_test() {
    Items words;
    while (!take_word("]]")) {
      if (in_.rest().empty()) in_.reject("a [[ is opened and never closed");
      if (in_.take("\n")) continue;
      const bool pair = in_.rest().starts_with("&&") || in_.rest().starts_with("||");
      if (in_.at_word_end()) {
        words.emplace_back(in_.rest().substr(0, pair ? 2 : 1));
        in_.advance(words.back().size());
      } else {
        words.push_back(in_.whole_word());
      }
    }
    return test(words, true);
  }

  Truth arithmetic_command() {
    in_.advance(1);
    const std::string_view inside = in_.enclosed('(', ')');
    const std::string result = let(inside.substr(1, inside.size() - 2));
    return is_known(result) ? Truth(result != "0") : Truth();
  }

  /// An arithmetic expression that may assign. Forms other than NAME = ... leave the variable unknown.
  std::string let(std::string_view expression) {
    expression = trim(expression);
    const std::string name(expression.substr(0, name_length(expression)));
    const std::string_view after = trim(expression.substr(name.size()));
    const bool assigns = after.starts_with('=') && !after.starts_with("==");
    std::string result = in_.arithmetic(assigns ? after.substr(1) : expression);
    if (assigns || is_one_of(after.substr(0, 2), {"+=", "-=", "*=", "/=", "%=", "++", "--"})) {
      script_.variables.set(name, Items{result});
    }
    return result;
  }

  bool take_redirection() {
    const std::string_view rest = in_.rest();
    const std::size_t sign = rest.starts_with("&>") ? 1 : rest.find_first_not_of("0123456789");
    if (sign == std::string_view::npos || (rest[sign] != '<' && rest[sign] != '>')) return false;
    const std::string_view whole = rest.substr(sign, rest.find_first_not_of("<>&|-", sign) - sign);
    in_.advance(sign + whole.size());
    if (in_.take("(")) in_.enclosed('(', ')');
    std::string target = in_.whole_word();
    if (whole == "<<" || whole == "<<-") here_documents_.push_back(std::move(target));
    return true;
  }

  bool take_assignment() {
    const std::string name(in_.rest().substr(0, name_length(in_.rest())));
    const std::string_view after = in_.rest().substr(name.size());
    const bool appends = after.starts_with("+=");
    if (name.empty() || (!appends && !after.starts_with('='))) return false;
    in_.advance(name.size() + (appends ? 2 : 1));
    const bool is_array = in_.rest().starts_with('(');
    Items value = is_array ? array_items() : Items{in_.whole_word()};
    Items stored = script_.variables.set(name, std::nullopt).value_or(Items());
    if (!appends || stored.empty()) {
      stored = std::move(value);
    } else if (is_array) {
      stored.insert(stored.end(), value.begin(), value.end());
    } else {
      stored.front() += value.front();
    }
    script_.variables.set(name, std::move(stored));
    return true;
  }

  Items array_items() {
    const int line = in_.line();
    in_.advance(1);
    Items items;
    for (skip_line_ends(); !in_.at_word_end(); skip_line_ends()) {
      for (std::string& field : in_.fields()) items.push_back(std::move(field));
    }
    expect(")", "array", line);
    return items;
  }

  /// Takes the assignments ahead of a command's words, and gives their values without leaving them set.
  Variables::Values leading_assignments() {
    script_.variables.begin_record();
    in_.skip_blanks();
    while (take_redirection() || take_assignment()) in_.skip_blanks();
    return exchange(end_record());
  }

  /// Leading assignments hold while the command runs, but not while its words expand. Without words, they stay.
  Truth simple_command() {
    Variables::Values leading = leading_assignments();
    Command words;
    bool declares = true;
    for (;;) {
      in_.skip_blanks();
      if (take_redirection() || (declares && take_assignment())) continue;
      const bool named_function = words.size() == 2 && words[0].text == "function";
      if (in_.take("()") || named_function) {
        skip_line_ends();
        return branch({}, [&] { return command(); });
      }
      if (in_.take("(")) {  // Not a shell's syntax, but a title above bare flags may hold it.
        in_.enclosed('(', ')');
        continue;
      }
      if (in_.at_word_end()) break;
      const int line = in_.line();
      for (std::string& field : in_.fields()) words.push_back({std::move(field), line});
      declares = words.empty() || is_one_of(words[0].text, {"export", "declare", "local", "readonly", "typeset"});
    }
    const bool stay = words.empty();
    Variables::Values before = exchange(std::move(leading));
    const Truth outcome = declares ? Truth(true) : carry_out(std::move(words));
    if (!stay) exchange(std::move(before));
    return outcome;
  }

  Truth carry_out(Command words) {
    const std::string name = words[0].text;
    Items arguments;
    for (std::size_t i = 1; i < words.size(); ++i) arguments.push_back(words[i].text);
    if (name == "[" && !arguments.empty()) arguments.pop_back();
    if (name == "[" || name == "test") return test(arguments, false);
    if (is_one_of(name, {"true", "false", ":"})) return name != "false";
    if (is_one_of(name, {"unset", "let", "read"})) {
      for (const std::string& argument : arguments) {
        if (name == "unset") script_.variables.set(argument, std::nullopt);
        if (name == "read") set_unknown(argument);
        if (name == "let") let(argument);
      }
      return {};
    }
    if (name == "eval") return walk_inner(join(arguments, " "), words[0].line);
    if (const std::optional<ShellWord> inner = take_inner_script(words)) {
      commands_.push_back(std::move(words));
      return subshell([&] { return walk_inner(inner->text, inner->line); });
    }
    commands_.push_back(std::move(words));
    return {};
  }

  Truth walk_inner(const std::string& text, int line) {
    in_.charge(text.size());
    Walker(text, line, script_, commands_).walk_all();
    return {};
  }

  WordReader in_;
  Script& script_;
  std::vector<Command>& commands_;
  Items here_documents_;  ///< The delimiters of those that begin after this line.
};

}  // namespace
}  // namespace tutti::shell

namespace tutti {

std::vector<std::vector<ShellWord>> parse_shell_script(std::string_view text, std::string_view source) {
  if (std::ssize(text) > limits::script_bytes) {
    fail("{}: holds more than {} MiB, the limit for a script", source, limits::script_bytes / mib);
  }
  shell::Script script{.source = source};
  shell::take_sbatch_lines(text, script);
  std::vector<shell::Command> commands;
  shell::Walker(text, 1, script, commands).walk_all();
  const std::string left = shell::launch_left_in_variable(script, commands);
  shell::Walker(left, 1, script, commands).walk_all();
  for (shell::Command& command : commands) {
    for (ShellWord& word : command) {
      word.known = shell::is_known(word.text);
      std::erase_if(word.text, [](char c) { return c == shell::unknown_mark || c == shell::unset_mark; });
    }
  }
  return commands;
}

}  // namespace tutti
