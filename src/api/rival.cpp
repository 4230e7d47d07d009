#include "api/rival.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "plan/search_options.hpp"

namespace tutti::api {
namespace {

// Takes "tp=4,pp=8", or flags as `plan` prints them.
Options read_named_layout(const Options& options) {
  const std::string text = replace_all(replace_all(*options.text("why"), "=", " "), ",", " ");
  std::vector<std::pair<std::string, std::string>> named;
  for (const std::string_view word : split_words(text)) {
    if (word == "\\") continue;
    std::string name = replace_all(word.substr(std::min(word.size(), word.find_first_not_of('-'))), "-", "_");
    const bool negated = name.starts_with("no_");
    if (negated) name.erase(0, 3);
    if (name == "framework" || name == "global_batch" || is_searched_option(name)) {
      named.emplace_back(name, negated ? "false" : "");
    } else if (named.empty() || (!named.back().second.empty() && named.back().first != "stage_layers")) {
      options.reject("why", fmt::format("{} is not among framework, {}", word, join(searched_option_names(), ", ")));
    } else {
      named.back().second.append(named.back().second.empty() ? "" : ",").append(word);
    }
  }
  if (named.empty()) options.reject("why", "must name a layout, such as tp=4,pp=8");
  Options held;
  for (const auto& [name, value] : named) held.set(name, value.empty() ? "true" : value, "--why " + name);
  return held;
}

}  // namespace

Options rival_options(const Options& options) {
  Options rest = options;
  for (const std::string_view name : {"dp", "tp", "pp", "vpp", "cp", "ep", "etp", "stage_layers"}) rest.erase(name);
  for (const OptionSpec& limit : search_option_specs()) {
    if (limit.name.starts_with("max_")) rest.erase(limit.name);
  }
  Options rival = read_named_layout(options);
  rival.fill_from(rest);
  if (rival.has("global_batch")) rival.erase("batch_tokens");
  return rival;
}

}  // namespace tutti::api
