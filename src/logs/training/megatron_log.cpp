#include <algorithm>

#include "logs/training/lines.hpp"

namespace tutti::training {

// "  name ........ value". Timers end their dots with a colon, and DeepSpeed lists its own config in the same way.
void MegatronLines::take_argument(std::string_view line) {
  if (contains(line, "---- end of arguments")) listing_ = false;
  if (contains(line, "---- arguments ----")) {
    listing_ = true;
    arguments_.clear();
  }
  // The tokenizer is loaded after the list.
  if (const auto vocab = logs::leading_count(text_after(line, "padded vocab (size:")))
    arguments_["vocab_size"] = std::to_string(*vocab);
  if (!listing_ || !contains(line, " ...") || contains(line, "config.py")) return;
  const std::vector<std::string_view> before = split_words(text_before(line, " ..."));
  std::string_view value = text_after(line, " ...");
  value.remove_prefix(std::min(value.find_first_not_of('.'), value.size()));
  if (!before.empty() && value.starts_with(' '))
    arguments_[lower(before.back())] = trim(text_before(value, " [repeated "));  // As Ray marks a line.
}

void MegatronLines::finish(TrainingLog& log) {
  if (!arguments_.contains("hidden_size") || !arguments_.contains("num_attention_heads")) return;
  log.arguments.assign(arguments_.begin(), arguments_.end());
}

void MegatronLines::take(std::string_view line, TrainingLog& log) {
  take_argument(line);
  for (const std::string_view model : {"GPT", "BERT", "T5"}) {
    if (text_before(text_after(line, "building "), " model ...") == model) log.built_model = model;
  }
  // Several ranks' reports often share a line. Their "MB" are mebibytes.
  constexpr std::string_view memory = "memory (MB)";
  for (std::string_view rest = text_after(line, memory); !rest.empty(); rest = text_after(rest, memory)) {
    raise_peak(log.peak_memory_gib, parse_number(field(text_before(rest, memory), "max allocated")));
  }
  if (const auto ranks = parse_number(text_before(text_after(line, "using world size: "), ","))) log.world_size = ranks;
  const auto number = step_number(line, "iteration ");
  if (!number) return;
  // Some forks add the mean so far, after a slash.
  const auto figure = [&](std::string_view key) { return parse_number(text_before(field(line, key), "/")); };
  double seconds = figure("elapsed time per iteration (ms)").value_or(0) / 1000;
  if (seconds <= 0) seconds = figure("elapsed time per iteration (s)").value_or(0);  // Some forks.
  if (seconds <= 0) return;
  log.program = TrainingProgram::megatron;
  add_step(log, *number,
           {.seconds = seconds,
            .skipped = figure("number of skipped iterations").value_or(0) > 0,
            .gpus = log.world_size,
            .sequences = figure("global batch size")});
}

}  // namespace tutti::training
