#include <chrono>

#include "logs/training/lines.hpp"

namespace tutti::training {
namespace {

/// The seconds since 1970 of the last "2025-06-16 22:30:50,322" in the text. The last is the program's own.
std::optional<double> last_time_stamp_s(std::string_view text) {
  constexpr std::size_t date_size = 10;
  for (std::size_t end = text.size(); end > date_size + 1; --end) {
    const std::string_view rest = text.substr(end - date_size - 2);
    if (rest[4] != '-' || rest[7] != '-' || !is_digits(rest.substr(0, 4))) continue;
    const auto month = logs::leading_count(rest.substr(5, 2));
    const auto day = logs::leading_count(rest.substr(8, 2));
    const auto clock_s = logs::leading_clock_s(rest.substr(date_size + 1));
    if (!month || !day || !clock_s) continue;
    const auto year = std::chrono::year(static_cast<int>(logs::leading_count(rest).value_or(0)));
    const std::chrono::sys_days date = year / static_cast<int>(*month) / static_cast<int>(*day);
    return std::chrono::duration<double>(date.time_since_epoch()).count() + *clock_s;
  }
  return std::nullopt;
}

constexpr std::pair<std::string_view, std::string_view> torchtitan_pauses[] = {
    {"Saving the checkpoint", "a checkpoint"},
    {"Saving a full checkpoint", "a checkpoint"},
    {"validate step:", "an evaluation"},
    {"Dumping profiler traces", "the profiler"},
    {"Dumping traces", "the profiler"}};

}  // namespace

void TorchtitanLines::take(std::string_view line) {
  for (const auto& [sign, pause] : torchtitan_pauses) {
    if (!contains(line, sign)) continue;
    pause_ = pause;
    return;
  }
  if (contains(line, "[GC]") && pause_.empty()) pause_ = "garbage collection";
  if (const auto batch = logs::number_after(line, ", global batch size ")) sequences_ = batch;
  constexpr std::string_view start = "Training starts at step ";
  const bool starts = contains(line, start);
  const bool reports = contains(line, " loss:") && (contains(line, " tps:") || contains(line, " wps:"));
  if (!starts && !reports) return;
  const std::string_view marker = starts ? start : "step:";
  const auto number = logs::leading_count(text_after(line, marker));
  const auto now_s = last_time_stamp_s(text_before(line, marker));
  if (!number || !now_s) return;
  // Another rank's line may come late, but its stamp is then early, as far as the hosts' clocks agree.
  constexpr double most_skew_s = 10;
  if (last_ && (starts || *number < last_->first) && *now_s > last_->second + (starts ? 0 : most_skew_s)) {
    earlier_steps_ += drop_steps(steps_);
    last_.reset();
    pause_ = {};
  }
  if (starts) {
    if (steps_.empty()) last_ = {*number - 1, *now_s};
    return;
  }
  // Every rank prints each step. The first line counts, and the others' may come after those of later steps.
  if (last_ && *number <= last_->first) return;
  if (last_ && *now_s > last_->second) {
    steps_[*number] = {.seconds = (*now_s - last_->second) / static_cast<double>(*number - last_->first),
                       .sequences = sequences_,
                       .pause = pause_};
  }
  last_ = {*number, *now_s};
  pause_ = {};
}

void TorchtitanLines::finish(TrainingLog& log) {
  if (steps_.empty() && earlier_steps_ == 0) return;
  log.earlier_steps = earlier_steps_;
  log.program = TrainingProgram::torchtitan;
  log.steps = std::move(steps_);
}

}  // namespace tutti::training
