#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/files.hpp"
#include "io/limits.hpp"
#include "io/place.hpp"
#include "traces/aicb/aiob.hpp"
#include "traces/aicb/layout.hpp"
#include "traces/aicb/simai.hpp"
#include "traces/readers.hpp"

namespace tutti::aicb {
namespace {

struct Token {
  std::string_view text;
  Count line = 0;
};

struct SimaiPass {
  double seconds = 0;
  std::string collective;
  Count bytes = 0;
};

struct SimaiRow {
  std::string_view name;
  SimaiPass forward, input_gradient, weight_gradient;
};

struct SimaiFile {
  std::string policy;
  Degrees degrees;
  std::vector<SimaiRow> rows;
};

void read_simai_header(std::span<const std::string_view> words, const Place& place, SimaiFile& file) {
  file.policy = lower(words[0]);
  for (std::size_t i = 1; i + 1 < words.size(); ++i) {
    const std::string key = lower(text_before(words[i], ":"));
    Count* const field = key == "model_parallel_npu_group" ? &file.degrees.tp
                         : key == "ep"                     ? &file.degrees.ep
                         : key == "pp"                     ? &file.degrees.pp
                         : key == "all_gpus"               ? &file.degrees.gpus
                                                           : nullptr;
    if (key == "mode") file.degrees.of_inference = words[i + 1] == "1";
    if (field != nullptr) *field = place.count(words[i + 1], key, limits::ranks);
  }
}

SimaiPass simai_pass(std::span<const Token> tokens, std::string_view source) {
  const Count ns = Place{source, tokens[0].line}.count(tokens[0].text, "a compute time", limits::call_bytes);
  return {ns > 1 ? static_cast<double>(ns) / 1e9 : 0,  // AICB writes 1 for unknown.
          lower(tokens[1].text), Place{source, tokens[2].line}.count(tokens[2].text, "a size", limits::call_bytes)};
}

SimaiFile parse_simai(std::string_view text, std::string_view source) {
  SimaiFile file;
  std::vector<Token> tokens;
  for_each_line(text, source, [&](std::string_view line, const Place& place) {
    const std::vector<std::string_view> words = split_words(line);
    if (words.empty() || words[0].starts_with('#')) return;
    if (!file.policy.empty()) {
      for (const std::string_view word : words) tokens.push_back({word, place.number});
      if (std::ssize(tokens) > limits::values) place.reject(fmt::format("past the limit of {} values", limits::values));
    } else if (is_simai_policy(words[0])) {
      read_simai_header(words, place, file);
    }
  });
  if (tokens.empty()) fail("{}: a SimAI file needs a policy on line 1 and its number of rows on line 2", source);
  const Place count_place{source, tokens[0].line};
  const Count declared = count_place.count(tokens[0].text, "the number of rows", limits::values);
  const std::size_t width = file.policy == "hybrid_customized" ? 13 : 12;
  std::span<const Token> rest = std::span(tokens).subspan(1);
  for (; rest.size() >= width; rest = rest.subspan(width)) {
    file.rows.push_back({rest[0].text, simai_pass(rest.subspan(2), source), simai_pass(rest.subspan(5), source),
                         simai_pass(rest.subspan(8), source)});
  }
  if (!rest.empty()) {
    Place{source, rest[0].line}.reject(
        fmt::format("the row is cut short, with {} of its {} values", rest.size(), width));
  }
  if (declared != std::ssize(file.rows)) {
    count_place.reject(fmt::format("it declares {} rows, but holds {}", declared, file.rows.size()));
  }
  return file;
}

/// As in AICB, backward takes as long as forward, and sequence parallelism halves a part between column and row.
/// False if no row is of a part that has a time.
bool apply_compute_times(const AiobTimes& times, std::vector<SimaiRow>& rows) {
  bool applied = false;
  for (SimaiRow& row : rows) {
    const std::string_view part = text_before(row.name, "_");
    const std::string_view kind = text_after(row.name, "_");
    if (kind != "layer" && kind != "column" && kind != "row") continue;
    if (part != "attention" && part != "mlp" && part != "embedding") continue;
    const double us = part == "attention" ? times.attention_us()
                      : part == "mlp"     ? times.mlp_us()
                                          : times.embedding_us();
    row.forward.seconds = us / (kind == "layer" ? 1e6 : 2e6);
    row.input_gradient.seconds = row.weight_gradient.seconds = row.forward.seconds / 2;
    applied = true;
  }
  return applied;
}

void list_pass(std::string_view name, const SimaiPass& pass, Role bare, RankTrace& part, Warnings& warnings) {
  part.add_time(name, pass.seconds);
  if (pass.collective == "none") return;
  const std::string_view suffix = text_after(pass.collective, "_");
  const std::optional<Collective> op = find_collective(text_before(pass.collective, "_"));
  if (!op || simai_word(*op).empty() || (!suffix.empty() && suffix != "ep" && suffix != "dp_ep")) {
    return warnings.add(fmt::format("{}: SimAI sends nothing for the word {:.40}, so neither does this workload",
                                    part.source, pass.collective));
  }
  TraceEntry call = call_of_bytes(*op, pass.bytes);
  call.group = part.group(name_of(suffix.empty() ? bare : suffix == "ep" ? Role::ep : Role::ep_dp));
  call.label = part.keep(name);
  if (bare == Role::dp) call.request = TraceEntry::never_awaited;
  part.entries.push_back(call);
}

}  // namespace
}  // namespace tutti::aicb

namespace tutti {

bool is_simai_policy(std::string_view word) {
  const std::string policy = lower(word);
  return policy.starts_with("hybrid_") || word == "MICRO" || word == "DATA" || word == "MODEL" ||
         policy == "distributed_inference";
}

Parts read_simai(Input& input, const ImportOptions& options, Warnings& warnings) {
  using aicb::Role;
  const std::string text = input.text();
  aicb::SimaiFile file = aicb::parse_simai(text, input.source());
  if (const Given<std::string>& path = options.compute_times) {
    if (!aicb::apply_compute_times(parse_aiob_times(read_text(*path), *path), file.rows))
      path.reject(fmt::format("{} has no attention, MLP or embedding rows", input.source()));
  }
  RankTrace part{.source = input.source()};
  for (const aicb::SimaiRow& row : file.rows) aicb::list_pass(row.name, row.forward, Role::tp, part, warnings);
  if (file.policy != "micro") std::ranges::reverse(file.rows);
  for (const aicb::SimaiRow& row : file.rows) {
    aicb::list_pass(row.name, row.input_gradient, Role::tp, part, warnings);
    aicb::list_pass(row.name, row.weight_gradient, Role::dp, part, warnings);
  }
  aicb::place_groups(part, file.degrees, options);
  if (file.degrees.pp > 1) {
    warnings.add(
        fmt::format("{}: SimAI lists one of the {} stages, so the workload has neither the pipeline's "
                    "messages nor its bubble",
                    part.source, file.degrees.pp));
  }
  return one_part(std::move(part));
}

}  // namespace tutti
