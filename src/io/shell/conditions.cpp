#include "io/shell/conditions.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "base/numbers.hpp"
#include "io/shell/words.hpp"

namespace tutti::shell {
namespace {

/// A variable that the script does not set counts as empty, as it does in ${NAME:-default}.
Truth is_empty(std::string_view word) {
  if (is_unset(word)) return true;
  return is_known(word) ? Truth(word.empty()) : Truth();
}

/// A missing argument is more likely forgotten than meant to be empty, and so decides nothing. Nor does a rank.
bool is_missing_variable(std::string_view word) {
  return is_unset(word) && !is_digits(word.substr(2)) && !contains(word, "RANK") && !contains(word, "SLURM_");
}

Truth compare(const std::string& left, std::string_view sign, const std::string& right, bool patterns) {
  if (is_missing_variable(left) && is_known(right)) return compare("", sign, right, patterns);
  if (left.empty() && is_one_of(sign, {"-eq", "-gt", "-ge"}) && parse_count(right) > 0) return false;
  if (!is_known(left) || !is_known(right)) return {};
  if (sign == "=" || sign == "==" || sign == "!=") {
    const Truth same = patterns ? matches(left, right) : left == right;
    return sign == "!=" ? opposite(same) : same;
  }
  const std::optional<Count> a = parse_count(left);
  const std::optional<Count> b = parse_count(right);
  if (!a || !b) return {};
  if (sign == "-eq" || sign == "-ne") return (*a == *b) == (sign == "-eq");
  if (sign == "-lt" || sign == "-ge") return (*a < *b) == (sign == "-lt");
  if (sign == "-gt" || sign == "-le") return (*a > *b) == (sign == "-gt");
  return {};
}

}  // namespace

Truth opposite(Truth truth) { return truth ? Truth(!*truth) : truth; }

Truth both(Truth left, Truth right) {
  if (left == false || right == false) return false;
  return left && right ? Truth(true) : Truth();
}

Truth either(Truth left, Truth right) { return opposite(both(opposite(left), opposite(right))); }

Truth matches(const std::string& word, const std::string& pattern) {
  constexpr std::size_t longest = 256;  // Matching takes time in the product of the lengths.
  if (pattern == "*") return true;
  if (is_missing_variable(word)) return matches("", pattern);
  if (!is_known(word) || !is_known(pattern) || word.size() > longest || pattern.size() > longest) return {};
  return ::fnmatch(pattern.c_str(), word.c_str(), 0) == 0;
}

Truth test(std::span<const std::string> words, bool patterns) {
  constexpr std::size_t most_words = 64;
  if (words.size() > most_words || std::ranges::count(words, "(") > 0) return {};
  for (const bool is_or : {true, false}) {
    const auto joint = std::ranges::find_if(words, [&](const std::string& word) {
      return is_or ? word == "||" || word == "-o" : word == "&&" || word == "-a";
    });
    if (joint == words.end()) continue;
    const Truth left = test({words.begin(), joint}, patterns);
    const Truth right = test({joint + 1, words.end()}, patterns);
    return is_or ? either(left, right) : both(left, right);
  }
  if (words.size() > 1 && words[0] == "!") return opposite(test(words.subspan(1), patterns));
  if (words.size() == 1) return opposite(is_empty(words[0]));
  if (words.size() == 2 && words[0] == "-z") return is_empty(words[1]);
  if (words.size() == 2 && words[0] == "-n") return opposite(is_empty(words[1]));
  return words.size() == 3 ? compare(words[0], words[1], words[2], patterns) : Truth();
}

}  // namespace tutti::shell
