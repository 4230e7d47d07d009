#include "io/shell/words.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/limits.hpp"
#include "io/shell/arithmetic.hpp"
#include "io/shell/conditions.hpp"

namespace tutti::shell {
namespace {

/// The length of a backslash that ends its line, with the line end and the stray spaces that editors leave before it.
std::size_t continuation_length(std::string_view text) {
  if (!text.starts_with('\\')) return 0;
  const std::size_t end = text.find_first_not_of(" \t\r", 1);
  if (end == std::string_view::npos) return text.size();
  return text[end] == '\n' ? end + 1 : 0;
}

std::string unknown_text(std::string_view shown) { return unknown_mark + std::string(shown); }

std::string with_marked_words(std::string_view text) {
  std::string marked;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] > ' ' && (at == 0 || (text[at - 1] <= ' ' && text[at - 1] != unknown_mark))) marked += unknown_mark;
    marked += text[at];
  }
  return marked;
}

}  // namespace

void blur(const Items& before, Items& now) {
  Items dropped(before.begin() + std::min(std::ssize(now), std::ssize(before)), before.end());
  for (std::size_t i = 0; i < now.size(); ++i) {
    const std::string_view old = i < before.size() ? std::string_view(before[i]) : "";
    if (old == now[i]) continue;
    const std::size_t kept = now[i].starts_with(old) ? old.size() : 0;
    std::string marked = now[i].substr(0, kept) + with_marked_words(std::string_view(now[i]).substr(kept));
    const bool drops_flags = kept == 0 && contains(old, "--") && !marked.ends_with(with_marked_words(old));
    if (drops_flags && before.size() == 1) marked += ' ' + with_marked_words(old);
    if (drops_flags && before.size() > 1) dropped.emplace_back(old);
    if (is_known(marked) && kept == 0 && !trim(old).empty()) marked += unknown_mark;
    now[i] = std::move(marked);
  }
  for (const std::string& item : dropped) now.push_back(item.empty() ? unknown_text("") : with_marked_words(item));
}

struct WordReader::Fields {
  Items items;
  bool splits = true;
  bool open = false;  ///< Whether more text joins the last item.

  void append(std::string_view text) {
    if (!open) items.emplace_back();
    open = true;
    items.back() += text;
  }

  void append_expanded(const Items& values, bool quoted) {
    if (!splits) return append(join(values, " "));
    for (const std::string& value : values) {
      if (&value != values.data()) open = false;
      if (quoted) {
        append(value);
        continue;
      }
      for (const char c : value) {
        if (c == ' ' || c == '\t' || c == '\n') {
          open = false;
        } else {
          append({&c, 1});
        }
      }
    }
  }
};

WordReader::Level::Level(WordReader& reader) : depth_(reader.script_.depth) {
  if (depth_ >= limits::nesting) reader.reject(fmt::format("nested deeper than the limit of {}", limits::nesting));
  ++depth_;
}

void WordReader::reject(std::string_view cause) const { fail("{}: line {}: {}", script_.source, line_, cause); }

void WordReader::charge(std::size_t bytes) {
  script_.expanded_bytes += static_cast<Count>(bytes);
  if (script_.expanded_bytes > 4 * limits::script_bytes) {
    reject(fmt::format("the script expands to more than the limit of {} MiB", 4 * limits::script_bytes / mib));
  }
}

void WordReader::advance(std::size_t count) {
  const std::string_view passed = rest_.substr(0, count);
  line_ += static_cast<int>(std::ranges::count(passed, '\n'));
  rest_.remove_prefix(passed.size());
}

void WordReader::skip_blanks() {
  for (;;) {
    advance(rest_.find_first_not_of(" \t\r"));
    const std::size_t continuation = continuation_length(rest_);
    if (continuation == 0) break;
    advance(continuation);
  }
  if (rest_.starts_with('#')) advance(rest_.find('\n'));
}

bool WordReader::take(std::string_view text) {
  skip_blanks();
  const bool found = rest_.starts_with(text);
  if (found) advance(text.size());
  return found;
}

bool WordReader::at_word_end() const {
  return rest_.empty() || std::string_view(" \t\r\n;&|<>()").find(rest_.front()) != std::string_view::npos;
}

Items WordReader::fields() {
  Fields out;
  read_word(out);
  return std::move(out.items);
}

std::string WordReader::whole_word() {
  Fields out{.splits = false};
  read_word(out);
  return join(out.items, "");
}

void WordReader::read_word(Fields& out) {
  while (!at_word_end()) read_part(out);
}

void WordReader::read_part(Fields& out) {
  const char first = rest_.front();
  if (const std::size_t continuation = continuation_length(rest_); continuation > 0) {
    advance(continuation);
  } else if (first == '\\') {
    out.append(rest_.substr(1, 1));
    advance(2);
  } else if (first == '\'') {
    const std::size_t closing = rest_.find('\'', 1);
    if (closing == std::string_view::npos) reject("a ' is opened and never closed");
    out.append(rest_.substr(1, closing - 1));
    advance(closing + 1);
  } else if (first == '"') {
    read_double_quoted(out);
  } else if (first == '$' || first == '`') {
    out.append_expanded(expansion(), false);
  } else {
    out.append(rest_.substr(0, 1));
    advance(1);
  }
}

void WordReader::read_double_quoted(Fields& out) {
  const int opened = line_;
  advance(1);
  if (rest_.starts_with('"')) out.append("");
  while (!rest_.starts_with('"')) {
    if (rest_.empty()) fail("{}: line {}: a \" is opened and never closed", script_.source, opened);
    if (const std::size_t continuation = continuation_length(rest_); continuation > 0) {
      advance(continuation);
    } else if (rest_.front() == '$' || rest_.front() == '`') {
      out.append_expanded(expansion(), true);
    } else {
      if (rest_.front() == '\\' && std::string_view("$`\"\\").find(rest_[1]) != std::string_view::npos) advance(1);
      out.append(rest_.substr(0, 1));
      advance(1);
    }
  }
  advance(1);
}

std::string_view WordReader::enclosed(char opening, char closing) {
  int depth = 1;
  char quote = '\0';
  for (std::size_t i = 0; i < rest_.size(); ++i) {
    const char c = rest_[i];
    if (c == '\\' && quote != '\'') {
      ++i;
    } else if (quote != '\0') {
      if (c == quote) quote = '\0';
    } else if (c == closing && --depth == 0) {
      const std::string_view inside = rest_.substr(0, i);
      charge(i);
      advance(i + 1);
      return inside;
    } else if (c == opening) {
      ++depth;
    } else if (opening != '`' && (c == '"' || c == '\'')) {
      quote = c;
    }
  }
  reject(fmt::format("a {} is opened and never closed", opening));
}

Items WordReader::expansion() {
  const Level level(*this);
  const auto starts = [&](std::string_view opening) {
    const bool found = rest_.starts_with(opening);
    if (found) advance(opening.size());
    return found;
  };
  if (starts("`")) return {command_output(enclosed('`', '`'))};
  if (starts("${")) return parameter(enclosed('{', '}'));
  if (starts("$[")) return {arithmetic(enclosed('[', ']'))};
  if (starts("$(")) {
    const std::string_view inside = enclosed('(', ')');
    return {inside.starts_with('(') ? arithmetic(inside) : command_output(inside)};
  }
  advance(1);
  const bool special = rest_.substr(0, 1).find_first_of("0123456789@*#?!$") == 0;
  const std::string_view name = rest_.substr(0, special ? 1 : name_length(rest_));
  advance(name.size());
  return name.empty() ? Items{"$"} : variable(name, "");
}

Items WordReader::variable(std::string_view name, std::string_view subscript) {
  const bool is_argument = is_one_of(name, {"@", "*", "#"}) || (is_digits(name) && name != "0");
  const Items* found = script_.variables.find(is_argument ? "@" : name);
  const Count position = is_digits(name) ? parse_count(name).value_or(0) : 0;
  if (found == nullptr || position > std::ssize(*found) || (is_digits(name) && position == 0))
    return {fmt::format("{}${}", unset_mark, name)};
  const Items& items = *found;
  for (const std::string& item : items) charge(item.size() + 1);
  if (position > 0) return {items[static_cast<std::size_t>(position - 1)]};
  if (name == "#" || subscript == "#")
    return {is_known(join(items, "")) ? std::to_string(items.size()) : unknown_text(fmt::format("${}", name))};
  if (is_argument) subscript = name;
  if (subscript == "@") return items;
  if (subscript == "*") return {join(items, " ")};
  const std::optional<Count> index = subscript.empty() ? 0 : parse_count(arithmetic(subscript));
  if (!index || *index < 0) return {unknown_text(fmt::format("${}", name))};
  return {*index < std::ssize(items) ? items[static_cast<std::size_t>(*index)] : ""};
}

/// Takes ${NAME#PATTERN} with its three relatives, and ${NAME,,}.
std::optional<std::string> WordReader::edited(const std::string& value, std::string_view rule) {
  if (!is_known(value)) return std::nullopt;
  if (rule == ",,") return lower(value);
  if (!rule.starts_with('#') && !rule.starts_with('%')) return std::nullopt;
  const bool longest = rule.size() > 1 && rule[1] == rule[0];
  const std::string pattern = expand_all(rule.substr(longest ? 2 : 1));
  for (std::size_t step = 0; step <= value.size(); ++step) {
    charge(value.size() + pattern.size());
    const std::size_t length = longest ? value.size() - step : step;
    const std::size_t start = rule[0] == '#' ? 0 : value.size() - length;
    const Truth fits = matches(value.substr(start, length), pattern);
    if (!fits) return std::nullopt;
    if (*fits) return std::string(value).erase(start, length);
  }
  return value;
}

Items WordReader::parameter(std::string_view body) {
  if (body == "#") return variable(body, "");
  if (body.starts_with('#') && (body.ends_with("[@]") || body.ends_with("[*]")))
    return variable(text_before(body.substr(1), "["), "#");
  const std::size_t length = name_length(body) > 0 ? name_length(body) : body.find_first_not_of("0123456789@*");
  const std::string_view name = body.substr(0, length);
  body.remove_prefix(name.size());
  std::string_view subscript;
  if (body.starts_with('[')) {
    WordReader inner(body.substr(1), line_, script_);
    subscript = inner.enclosed('[', ']');
    body = inner.rest();
  }
  Items value = variable(name, subscript);
  if (body.empty()) return value;
  if (const auto changed = value.size() == 1 ? edited(value[0], body) : std::nullopt) return {*changed};

  const bool or_empty = body.starts_with(':');
  const std::string_view rule = body.substr(or_empty ? 1 : 0, 1);
  const std::string whole = join(value, "");
  const bool absent = value.empty() || is_unset(whole) || (or_empty && whole.empty());
  if (name.empty() || rule.find_first_of("-=+?") != 0) return {unknown_text(fmt::format("${}", name))};
  if (rule == "?" || (rule != "+" && !absent)) return value;
  if (rule == "+" && absent) return {""};
  if (rule == "+" && !is_known(join(value, ""))) return value;
  value = {expand_all(body.substr(or_empty ? 2 : 1))};
  if (rule == "=") script_.variables.set(std::string(name), value);
  return value;
}

std::string WordReader::expand_all(std::string_view text) {
  WordReader inner(text, line_, script_);
  Fields out{.splits = false};
  while (!inner.rest_.empty()) inner.read_part(out);
  return join(out.items, "");
}

std::string WordReader::arithmetic(std::string_view expression) {
  const std::optional<Count> result = evaluate(expand_all(expression), [&](std::string_view name) {
    return evaluate(join(variable(name, ""), ""), [](std::string_view) { return std::nullopt; });
  });
  return result ? std::to_string(*result) : unknown_text("$((...))");
}

std::string WordReader::command_output(std::string_view command) {
  command = trim(command);
  if (command.starts_with('#')) return {};  // The idiom for a comment among continued lines.
  if (command.starts_with("expr ")) return arithmetic(command.substr(5));
  const std::string_view echoed = text_before(command.substr(std::min(command.size(), std::size_t{5})), "|");
  if (command.starts_with("echo ") && !contains(command, "|")) return expand_all(trim(echoed));
  if (command.starts_with("echo ") && trim(text_after(command, "|")) == "bc") return arithmetic(echoed);
  // The ways in which scripts count what the scheduler gave them.
  const Allocation& given = script_.allocation;
  std::optional<Count> count;
  if (contains(command, "wc -l") && !contains(command, "head")) {
    if (contains(command, "PBS_NODEFILE"))
      count = contains(command, "uniq") || contains(command, "sort -u") ? given.nodes : given.tasks;
    if (contains(command, "scontrol show hostname")) count = given.nodes;
    if (contains(command, "nvidia-smi -L") || contains(command, "--list-gpus")) count = given.gpus_per_node;
  }
  if (contains(command, "torch.cuda.device_count()")) count = given.gpus_per_node;
  return count ? std::to_string(*count) : unknown_text("$(...)");
}

}  // namespace tutti::shell
