#include "job/actions.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"

namespace tutti {
namespace {

using Lists = std::vector<std::vector<Action>>;  // Until the table is made, chunks are counted through the model.

constexpr std::string_view pass_letters = "FBIW";  // In the order of Action::Kind.

std::string pass_name(Action::Kind kind, Count chunk, Count microbatch) {
  return fmt::format("{}{}{}", chunk, pass_letters[static_cast<std::size_t>(kind)], microbatch);
}

std::string place_of(const Lists& stages, std::size_t stage, std::size_t place) {
  const Action& action = stages[stage][place];
  return fmt::format("rank {}, action {} ({})", stage, place + 1,
                     pass_name(action.kind, action.chunk, action.microbatch));
}

std::optional<Action> parse_action(std::string_view word) {
  constexpr std::size_t most_digits = 9;
  const std::string letters = lower(pass_letters);
  const std::string lowered = lower(word);
  const std::size_t letter = lowered.find_first_of(letters);
  if (letter > most_digits || word.size() - letter > most_digits) return std::nullopt;
  const std::string_view chunk = word.substr(0, letter);
  const std::string_view microbatch = word.substr(letter + 1);
  if (!is_digits(chunk) || !is_digits(microbatch)) return std::nullopt;
  return Action{.kind = static_cast<Action::Kind>(letters.find(lowered[letter])),
                .chunk = parse_count(chunk).value_or(0),
                .microbatch = parse_count(microbatch).value_or(0)};
}

std::vector<Action> parse_stage(std::string_view line, std::size_t stage) {
  std::string text = replace_all(replace_all(line, ")OVERLAP_F_B", "]"), "(", "[");
  text = replace_all(replace_all(text, "[", " [ "), "]", " ] ");
  std::ranges::replace_if(text, [](char each) { return each == ',' || each == ';' || each == '"'; }, ' ');
  std::vector<std::string_view> words = split_words(text);
  if (!words.empty() && is_digits(words.front())) {
    if (words.front() != std::to_string(stage))
      fail("the line of rank {} stands where rank {}'s must", words.front(), stage);
    words.erase(words.begin());
  }
  std::vector<Action> actions;
  const auto add = [&](std::string_view word) -> Action& {
    const std::optional<Action> action = parse_action(word);
    if (!action) {
      fail("rank {}, action {}: '{:.20}' must be a chunk, one of F, B, I and W, and a micro-batch, as in 3F0", stage,
           actions.size() + 1, word);
    }
    return actions.emplace_back(*action);
  };
  for (std::size_t index = 0; index < words.size(); ++index) {
    if (words[index] != "[") {
      add(words[index]);
      continue;
    }
    const std::size_t first = actions.size();
    const bool is_closed = index + 3 < words.size() && words[index + 3] == "]";
    if (!is_closed || !add(words[index + 1]).is_forward() || add(words[index + 2]).kind != Action::Kind::backward)
      fail("rank {}, action {}: brackets must hold a forward and then a backward, as in [0F3 3B1]", stage, first + 1);
    actions[first].paired = true;
    index += 3;
  }
  if (actions.empty()) fail("rank {} has no actions", stage);
  return actions;
}

std::vector<Count> place_chunks(const Lists& stages) {
  std::map<Count, Count> holders;
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    for (std::size_t place = 0; place < stages[stage].size(); ++place) {
      const Count holder = holders.try_emplace(stages[stage][place].chunk, stage).first->second;
      if (holder != static_cast<Count>(stage))
        fail("{}: that chunk is on rank {}", place_of(stages, stage, place), holder);
    }
  }
  std::vector<Count> stage_of;
  std::vector<Count> held(stages.size());
  for (const auto& [chunk, stage] : holders) {
    if (chunk != std::ssize(stage_of)) fail("no rank runs chunk {}", stage_of.size());
    stage_of.push_back(stage);
    ++held[stage];
  }
  for (std::size_t stage = 0; stage < held.size(); ++stage) {
    if (held[stage] != held.front())
      fail("rank {} runs {} chunks and rank 0 runs {}, but all must run as many", stage, held[stage], held.front());
  }
  if (stage_of.front() != 0 || (stage_of.back() != 0 && stage_of.back() != std::ssize(stages) - 1))
    fail("the first chunk must be on rank 0, and the last on rank 0 or the last rank");
  return stage_of;
}

/// How many of its three steps each micro-batch has taken on each chunk: the forward and the two gradients.
class Progress {
 public:
  static int step_of(const Action& action) {
    return action.is_forward() ? 0 : action.kind == Action::Kind::weight_gradient ? 2 : 1;
  }
  int steps(Count chunk, Count microbatch) const {
    const auto found = steps_.find({chunk, microbatch});
    return found == steps_.end() ? 0 : found->second;
  }
  void take(const Action& action) {
    steps_[{action.chunk, action.microbatch}] += action.kind == Action::Kind::backward ? 2 : 1;
  }

 private:
  std::map<std::pair<Count, Count>, int> steps_;
};

void check_passes(const Lists& stages, const ActionTable& table) {
  constexpr std::string_view steps[] = {"forward", "backward", "weight gradient"};
  constexpr Action::Kind kinds[] = {Action::Kind::forward, Action::Kind::backward, Action::Kind::weight_gradient};
  Progress progress;
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    for (std::size_t place = 0; place < stages[stage].size(); ++place) {
      const Action& action = stages[stage][place];
      const int taken = progress.steps(action.chunk, action.microbatch);
      const int step = Progress::step_of(action);
      if (taken > step) fail("{}: that {} has run before", place_of(stages, stage, place), steps[step]);
      if (taken < step) fail("{}: its {} must come first", place_of(stages, stage, place), steps[taken]);
      progress.take(action);
    }
  }
  for (Count chunk = 0; chunk < std::ssize(table.stage_of); ++chunk) {
    for (Count microbatch = 0; microbatch < table.microbatches; ++microbatch) {
      const int taken = progress.steps(chunk, microbatch);
      if (taken == std::ssize(steps)) continue;
      fail("rank {} lacks {}, the {} of micro-batch {} on chunk {}", table.stage_of[chunk],
           pass_name(kinds[taken], chunk, microbatch), steps[taken], microbatch, chunk);
    }
  }
}

/// Plays the lists. A pair starts when both of its passes can.
void check_deadlock(const Lists& stages, const ActionTable& table) {
  Progress progress;
  std::vector<std::size_t> next(stages.size());
  // The pass of another chunk that a stage waits for.
  const auto awaited = [&](std::size_t stage) -> std::optional<Action> {
    const std::size_t first = next[stage];
    for (std::size_t place = first; place <= first + (stages[stage][first].paired ? 1 : 0); ++place) {
      Action source = stages[stage][place];
      source.chunk += source.is_forward() ? -1 : 1;
      if (source.kind == Action::Kind::weight_gradient || source.chunk < 0 ||
          source.chunk == std::ssize(table.stage_of))
        continue;
      if (progress.steps(source.chunk, source.microbatch) <= Progress::step_of(source)) return source;
    }
    return std::nullopt;
  };
  for (bool moved = true; std::exchange(moved, false);) {
    for (std::size_t stage = 0; stage < stages.size(); ++stage) {
      for (; next[stage] < stages[stage].size() && !awaited(stage); moved = true) {
        if (stages[stage][next[stage]].paired) progress.take(stages[stage][next[stage]++]);
        progress.take(stages[stage][next[stage]++]);
      }
    }
  }
  std::size_t stage = 0;
  while (stage < stages.size() && next[stage] == stages[stage].size()) ++stage;
  if (stage == stages.size()) return;
  std::vector<std::string> waits;
  for (std::vector<bool> seen(stages.size()); !seen[stage];) {
    seen[stage] = true;
    const Action source = awaited(stage).value_or(Action{});
    waits.push_back(fmt::format("{} waits for the {} of micro-batch {} on chunk {}",
                                place_of(stages, stage, next[stage]), source.is_forward() ? "forward" : "backward",
                                source.microbatch, source.chunk));
    stage = static_cast<std::size_t>(table.stage_of[source.chunk]);
  }
  fail("the schedule deadlocks: {}", join(waits, "; "));
}

}  // namespace

std::vector<Count> ActionTable::chunks_of(Count stage) const {
  std::vector<Count> chunks;
  for (Count chunk = 0; chunk < std::ssize(stage_of); ++chunk) {
    if (stage_of[chunk] == stage) chunks.push_back(chunk);
  }
  return chunks;
}

bool starts_as_actions(std::string_view text) {
  text = trim(text);
  const std::size_t end = text.find(' ');
  return end != std::string_view::npos && parse_action(text.substr(0, end));
}

ActionTable parse_actions(std::string_view text) {
  const std::string lines = replace_all(text, "|", "\n");
  Lists stages;
  for (std::string_view line : split(lines, '\n')) {
    line = trim(text_before(line, "#"));
    const bool is_header = stages.empty() && contains(lower(line), "actions");
    const bool is_blank = line.find_first_not_of(",; \t") == std::string_view::npos;
    if (!is_blank && !is_header) stages.push_back(parse_stage(line, stages.size()));
  }
  if (stages.size() < 2) fail("a schedule needs a line of actions for each of at least two ranks");
  ActionTable table{.stage_of = place_chunks(stages)};
  for (const std::vector<Action>& actions : stages)
    table.microbatches =
        std::max(table.microbatches, std::ranges::max(actions, {}, &Action::microbatch).microbatch + 1);
  check_passes(stages, table);
  check_deadlock(stages, table);
  table.stages = std::move(stages);
  for (Count stage = 0; stage < std::ssize(table.stages); ++stage) {
    const std::vector<Count> chunks = table.chunks_of(stage);
    for (Action& action : table.stages[stage]) action.chunk = std::ranges::find(chunks, action.chunk) - chunks.begin();
  }
  return table;
}

std::string spelled(const ActionTable& table, Count stage, bool marks_pairs) {
  const std::vector<Count> chunks = table.chunks_of(stage);
  std::string text;
  bool is_open = false;
  for (const Action& action : table.stages[stage]) {
    const bool opens = marks_pairs && action.paired;
    text += fmt::format("{}{}{}{}", text.empty() ? "" : " ", opens ? "[" : "",
                        pass_name(action.kind, chunks[action.chunk], action.microbatch), is_open ? "]" : "");
    is_open = opens;
  }
  return text;
}

std::string spelled(const ActionTable& table) {
  std::vector<std::string> stages;
  stages.reserve(table.stages.size());
  for (Count stage = 0; stage < std::ssize(table.stages); ++stage) stages.push_back(spelled(table, stage, true));
  return join(stages, " | ");
}

}  // namespace tutti
