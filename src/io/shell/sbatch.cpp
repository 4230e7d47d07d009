#include "io/shell/sbatch.hpp"

#include "base/text.hpp"

namespace tutti {
namespace {

void append_sbatch_words(std::string_view line, std::vector<std::string>& words) {
  char quote = 0;
  bool in_word = false;
  for (std::size_t at = 0; at < line.size() && (quote != 0 || line[at] != '#'); ++at) {
    const char letter = line[at];
    if (quote == 0 && (letter == ' ' || letter == '\t' || letter == '\r')) {
      in_word = false;
      continue;
    }
    if (!in_word) words.emplace_back();
    in_word = true;
    if (letter == '\\' && at + 1 < line.size()) {
      words.back() += line[++at];
    } else if (quote == 0 && (letter == '"' || letter == '\'')) {
      quote = letter;
    } else if (letter == quote) {
      quote = 0;
    } else {
      words.back() += letter;
    }
  }
}

}  // namespace

std::vector<std::string> sbatch_words(std::string_view script) {
  constexpr std::string_view mark = "#SBATCH";
  std::vector<std::string> words;
  for (const std::string_view line : split(script, '\n')) {
    if (line.starts_with(mark)) append_sbatch_words(line.substr(mark.size()), words);
  }
  return words;
}

std::optional<std::string> sbatch_value(std::span<const std::string> words, std::string_view name,
                                        std::string_view letter) {
  for (std::size_t i = words.size(); i-- > 0;) {
    const std::string& word = words[i];
    const bool is_short = !letter.empty() && word.starts_with(letter);
    if (word == name || (is_short && word == letter)) return i + 1 < words.size() ? words[i + 1] : "";
    if (is_short) return word.substr(letter.size());
    if (text_before(word, "=") == name) return word.substr(name.size() + 1);
  }
  return std::nullopt;
}

}  // namespace tutti
