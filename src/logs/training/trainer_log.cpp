#include <algorithm>
#include <cctype>
#include <cmath>
#include <utility>

#include "logs/training/lines.hpp"

namespace tutti::training {
namespace {

/// The Trainer's bar has no label, unlike those that load and tokenize. What precedes it may be a launcher's prefix.
bool may_label_training(std::string_view before) {
  before = trim(before.substr(0, before.find_last_not_of("0123456789") + 1));
  if (!before.ends_with(':')) return true;
  const std::string whole = lower(before);
  for (const std::string_view other : {"eval", "valid", "loading", "fetching", "tokeniz"}) {
    if (contains(whole, other)) return false;
  }
  const std::vector<std::string_view> words = split_words(before);
  const std::string_view last = words.back();
  if (contains(lower(last), "train") || contains(lower(last), "step") || contains(whole, "epoch")) return true;
  if (last.ends_with("]:") || last.ends_with(">:")) return true;
  // A task or a host is one word, which only another prefix or a time stamp precedes. A label has a capital.
  const auto is_prose = [](std::string_view word) {
    return std::ranges::all_of(word, [](unsigned char letter) { return std::isalpha(letter) != 0; });
  };
  if (words.size() > 1 && is_prose(words[words.size() - 2])) return false;
  return !is_prose(text_before(last, ":")) || lower(last) == last;
}

/// For one step, from "2.83s/it" or "3.81it/s".
std::optional<double> shown_seconds(std::string_view rate) {
  const bool inverse = contains(rate, "it/s");
  const auto figure = parse_number(trim(text_before(rate, inverse ? "it/s" : "s/it")));
  if (!(figure > 0)) return std::nullopt;
  return inverse ? 1 / *figure : *figure;
}

}  // namespace

// A bar shows the elapsed time in whole seconds, and a rate that is finer but smoothed over the last redraws. Undoing
// the smoothing gives the time since the last one. It counts where the elapsed time agrees.
void TrainerLines::Bar::advance(Count to, double now_s, std::optional<double> shown_s, std::string_view pause) {
  constexpr double kept = 0.7;  // tqdm's default smoothing is 0.3.
  const auto count = static_cast<double>(to - step);
  const double by_clock_s = now_s - elapsed_s;
  const double before_s = smoothed_s;
  smoothed_steps = kept * smoothed_steps + (1 - kept) * count;
  smoothed_s = shown_s.value_or(0) * smoothed_steps;
  double seconds = (smoothed_s - kept * before_s) / (1 - kept);
  if (seconds <= 0 || std::abs(seconds - by_clock_s) > 1)
    seconds = by_clock_s > 0 ? by_clock_s : shown_s.value_or(0) * count;
  if (seconds > 0) steps[to] = {.seconds = seconds / count, .pause = pause};
}

// " 12%|##   | 120/1000 [05:40<41:30,  2.83s/it]"
void TrainerLines::take_bar(std::string_view line) {
  const std::string_view counts = text_after(text_after(line, "%|"), "|");
  const std::string_view times = text_after(counts, " [");
  if (!contains(times, "]")) return;
  const std::string_view rate = text_before(text_after(text_before(times, "]"), ","), ",");
  const auto step = logs::leading_count(counts);
  const auto total = logs::leading_count(text_after(counts, "/"));
  const auto now_s = logs::leading_clock_s(times);
  if (!step || !total || !now_s || !(rate.ends_with("it/s") || rate.ends_with("s/it"))) return;
  if (!may_label_training(text_before(line, "%|"))) return;
  const auto [known, is_new] = bars_.try_emplace(*total);
  Bar& bar = known->second;
  if (std::exchange(around_loss_, nullptr) == &bar && bar.step > 0) ++bar.losses;
  if (*step < bar.step) bar.losses = 0;
  if (bar.losses > 1) {
    bar.trains = true;
    training_ = &bar;
  }
  drawn_ = &bar;
  // Several ranks' bars may be a little apart.
  if (*step < bar.step && *now_s <= bar.elapsed_s / 2) bar.earlier_steps += drop_steps(bar.steps);
  if (!is_new && *step == bar.step && *step > 0) return;  // Redrawn below a line of figures.
  const std::optional<double> shown_s = shown_seconds(rate);
  if (*step > bar.step && (!is_new || *step == 1) && *now_s >= bar.elapsed_s) {
    const bool is_main = &bar == training_ ||
                         std::ranges::none_of(bars_, [&](const auto& each) { return each.second.longest_s > *now_s; });
    bar.advance(*step, *now_s, shown_s, is_main ? std::exchange(pause_, {}) : std::string_view());
  } else {
    // The bar starts, or the log begins in its middle.
    bar.smoothed_steps = shown_s ? 1 : 0;
    bar.smoothed_s = shown_s.value_or(0);
    if (shown_s && *step > 0) bar.steps[*step] = {.seconds = *shown_s};
  }
  bar.step = *step;
  bar.elapsed_s = *now_s;
  bar.longest_s = std::max(bar.longest_s, *now_s);
}

void TrainerLines::take(std::string_view line) {
  constexpr std::size_t most_bars = 1000;
  if (contains(line, "%|") && bars_.size() < most_bars) take_bar(line);
  if (contains(line, "{'loss'")) around_loss_ = drawn_;
  if (contains(line, "'eval_runtime'") || contains(line, "Running Evaluation")) pause_ = "an evaluation";
  if (contains(line, "Saving model checkpoint")) pause_ = "a checkpoint";
  is_trainer_ =
      is_trainer_ || contains(line, "Running training") || (contains(line, "{'") && contains(line, "'epoch'"));
  if (const std::string_view batch = text_after(line, "Total train batch size"); !batch.empty())
    sequences_ = logs::number_after(replace_all(batch, ",", ""), "=");
  if (const auto rate = logs::number_after(line, "train_steps_per_second"); rate > 0) steps_per_s_ = rate;
}

void TrainerLines::finish(TrainingLog& log) {
  if (steps_per_s_) {
    log.program = TrainingProgram::trainer;
    log.mean_step_s = 1 / *steps_per_s_;
  }
  if (bars_.empty()) return;
  // Evaluation has bars too, within the time of the training's.
  const auto longest = std::ranges::max_element(bars_, {}, [](const auto& each) { return each.second.longest_s; });
  Bar& main = training_ != nullptr ? *training_ : longest->second;
  log.earlier_steps = main.earlier_steps;
  for (auto& [total, bar] : bars_) {
    if (bar.trains && &bar != &main) log.earlier_steps += bar.earlier_steps + drop_steps(bar.steps);
  }
  if (main.steps.empty()) return;
  log.program = is_trainer_ || steps_per_s_ ? TrainingProgram::trainer : TrainingProgram::progress_bar;
  log.steps = std::move(main.steps);
  for (auto& [number, step] : log.steps) step.sequences = sequences_;
}

}  // namespace tutti::training
