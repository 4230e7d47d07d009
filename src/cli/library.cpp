#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "inputs/job_file.hpp"
#include "tutti/tutti.hpp"

namespace tutti {
namespace {

const OptionSpec& spec_of_keyword(const Command& command, std::string_view keyword) {
  std::vector<std::string_view> known;
  for (const OptionGroup& group : command.groups) {
    for (const OptionSpec& spec : group.options) {
      if (spec.name == keyword) return spec;
      known.push_back(spec.name);
    }
  }
  const std::string_view nearest = nearest_word(keyword, known);
  if (nearest.empty()) fail("{}: unknown option of {}; see tutti {} --help", keyword, command.name, command.name);
  fail("{}: unknown option of {}; did you mean {}?", keyword, command.name, nearest);
}

std::string word_of_keyword(std::string_view keyword, const Value& value) {
  if (value.is_null() || value.is_array() || value.is_object())
    fail("{}: needs a number, a boolean or text here, not {}", keyword, value.to_text());
  return value.to_text();
}

void add_keyword(Options& options, const OptionSpec& spec, const std::string& keyword, const Value& value) {
  if (keyword == "layer_types") return options.set(keyword, layer_types_text(value, keyword), keyword);
  const bool repeats = spec.kind == OptionSpec::Kind::repeated || spec.kind == OptionSpec::Kind::positionals;
  std::vector<std::string> words;
  if (value.is_array()) {
    if (value.as_array().empty() && !repeats) fail("{}: the list is empty", keyword);
    for (const Value& item : value.as_array()) words.push_back(word_of_keyword(keyword, item));
  } else if (value.is_object() && repeats) {
    for (const auto& [name, item] : value.as_object()) words.push_back(name + "=" + word_of_keyword(keyword, item));
  } else {
    words.push_back(word_of_keyword(keyword, value));
  }
  // With a space, since "16,384" could be one number.
  if (!repeats) return options.set(keyword, join(words, ", "), keyword);
  for (std::string& word : words) options.add(keyword, std::move(word), keyword);
}

Answer call_command(const Command& command, const Value& keywords) {
  Options options;
  for (const auto& [keyword, value] : keywords.as_object("the options")) {
    const OptionSpec& spec = spec_of_keyword(command, keyword);
    if (!value.is_null()) add_keyword(options, spec, keyword, value);
  }
  Invocation invocation;
  Report report = command.run(options, invocation);
  return {std::move(report.data), invocation.warnings.messages()};
}

}  // namespace

Answer plan(const Value& options) { return call_command(plan_command(), options); }
Answer predict(const Value& options) { return call_command(predict_command(), options); }
Answer workload(const Value& options) { return call_command(workload_command(), options); }

}  // namespace tutti
