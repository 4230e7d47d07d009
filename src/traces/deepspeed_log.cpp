#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "io/limits.hpp"
#include "io/place.hpp"
#include "logs/op_names.hpp"
#include "logs/tools.hpp"
#include "traces/readers.hpp"

namespace tutti {
namespace {

/// From "122.31 KB" or "0B". The units are binary.
Count deepspeed_bytes(std::string_view text, const Place& place) {
  const std::size_t unit_at = std::min(text.find_first_not_of("0123456789. "), text.size());
  const std::size_t power = std::string_view("BKMGT").find(text.substr(unit_at, 1));
  if (power == std::string_view::npos || !text.ends_with('B')) {
    place.reject(fmt::format("the size is \"{:.40}\", but must be a number with a unit such as KB", text));
  }
  const double bytes = place.amount(trim(text.substr(0, unit_at)), "the size") * std::pow(1024.0, power);
  if (bytes > limits::call_bytes)
    place.reject(fmt::format("the size is past the limit of {} bytes", limits::call_bytes));
  return power == 0 ? std::llround(bytes) : 2 * std::llround(bytes / 2);
}

class DeepSpeedLog {
 public:
  DeepSpeedLog(std::string_view source, Warnings& warnings) : warnings_(warnings) {
    part_.source = source;
    part_.world_group();
  }

  void take(std::string_view line, const Place& place) {
    const std::string_view rank = text_before(text_after(line, "[Rank "), "]");
    if (contains(line, "comm op: ")) {
      if (first_rank_.empty()) first_rank_ = rank;
      if (rank == first_rank_) call(text_after(line, "comm op: "), place);
    } else if (contains(line, "Comm. Op")) {
      in_summary_ = true;
      summary_.clear();  // Each summary repeats those before it.
    } else if (contains(line, "world_size")) {
      world_sizes(line, place);
    } else if (line.starts_with("step ") && line.ends_with(" begins")) {
      part_.step_starts.push_back(part_.entries.size());
    } else if (contains(line, "] step=") && (first_rank_.empty() || rank == first_rank_)) {
      progress_line(parse_count(text_before(text_after(line, "] step="), ",")).value_or(0));
    } else if (in_summary_) {
      summary_line(logs::words_of(line), place);
    }
  }

  RankTrace finish() {
    if (part_.step_starts.empty() && every_step_printed_ && printed_ends_.size() > 1) part_.step_starts = printed_ends_;
    if (part_.entries.empty() && !summary_.empty()) list_summary();
    while (!part_.step_starts.empty() && part_.step_starts.back() == part_.entries.size()) part_.step_starts.pop_back();
    part_.rank = parse_count(first_rank_).value_or(unlisted);
    if (part_.rank < 0 || part_.rank >= limits::ranks) part_.rank = unlisted;
    if (model_parallel_) {
      part_.groups[0].lack =
          "the job is model-parallel, and DeepSpeed's log does not say which group each call is "
          "in; put them all in one with --group world=0,1,...";
    }
    warn("DeepSpeed logs rounded sizes and no groups, so sizes are approximate and every call is among all ranks");
    return std::move(part_);
  }

 private:
  void warn(std::string_view what) { warnings_.add(fmt::format("{}: {}", part_.source, what)); }

  /// DeepSpeed's own line ends a step, but comes only every steps_per_print steps.
  void progress_line(Count step) {
    every_step_printed_ = every_step_printed_ && step == std::ssize(printed_ends_);
    printed_ends_.push_back(part_.entries.size());
  }

  void world_sizes(std::string_view line, const Place& place) {
    const auto number_after = [&](std::string_view key) {
      const std::string_view rest = text_after(line, key);
      const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
      return digits.empty() ? 0 : place.count(digits, "the world size", limits::ranks);
    };
    part_.least_world = std::max({part_.least_world, number_after(" world_size = "), number_after(" world_size="),
                                  number_after("dp_world_size=")});
    model_parallel_ = model_parallel_ || number_after("mp_world_size=") > 1;
  }

  std::optional<TraceEntry> entry_of(std::string_view name, std::string_view size, const Place& place) {
    if (name == "log_summary_barrier") return {};
    const std::optional<Collective> op = find_foreign_collective(name);
    if (!op) {
      warn(fmt::format("calls of {:.40} are left out", name));
      return {};
    }
    TraceEntry entry = call_of_input_bytes(*op, deepspeed_bytes(size, place));
    entry.label = part_.keep(name);
    return entry;
  }

  void call(std::string_view text, const Place& place) {
    const std::string_view name = trim(text_before(text, "|"));
    if (!contains(text, "msg size:")) place.reject("this line is cut short before its message size");
    auto entry = entry_of(name, trim(text_before(text_after(text, "msg size:"), "|")), place);
    if (!entry) return;
    if (contains(text, "Caller Func: ")) entry->label = part_.keep(text_before(text_after(text, "Caller Func: "), "]"));
    part_.entries.push_back(*entry);
  }

  void summary_line(const logs::Words& words, const Place& place) {
    if (!words.empty() && (find_foreign_collective(words[0]) || words[0] == "log_summary_barrier")) {
      summary_op_ = words[0];
    } else if (words.size() < 3 || summary_op_.empty() || !is_digits(words[0].substr(0, 1))) {
      in_summary_ = words.empty();
    } else {
      const std::size_t count_at = words[0].ends_with('B') ? 1 : 2;
      const auto entry = entry_of(summary_op_, join(std::span(words).first(count_at), " "), place);
      if (entry) summary_.emplace_back(*entry, place.count(words[count_at], "the count", limits::ranks));
    }
  }

  void list_summary() {
    warn(
        "holds only the summary, which has neither the order of the calls nor the steps; set verbose in "
        "comms_logger for those");
    part_.step_starts.clear();
    for (const auto& [entry, count] : summary_) {
      if (std::ssize(part_.entries) + count > limits::values / 4) {
        Place{part_.source, 1}.reject(fmt::format("counts more than the limit of {} calls", limits::values / 4));
      }
      part_.entries.insert(part_.entries.end(), static_cast<std::size_t>(count), entry);
    }
  }

  Warnings& warnings_;
  RankTrace part_;
  std::string_view first_rank_;
  std::string_view summary_op_;
  std::vector<std::pair<TraceEntry, Count>> summary_;
  std::vector<std::size_t> printed_ends_;  ///< The first is the end of set-up.
  bool every_step_printed_ = true;
  bool in_summary_ = false;
  bool model_parallel_ = false;
};

}  // namespace

Parts read_deepspeed_log(Input& input, const ImportOptions& /*options*/, Warnings& warnings) {
  const std::string text = input.text();
  DeepSpeedLog log(input.source(), warnings);
  for_each_line(text, input.source(), [&](std::string_view line, const Place& place) { log.take(line, place); });
  return one_part(log.finish());
}

}  // namespace tutti
