#include "logs/training/lines.hpp"

namespace tutti::training {

void read_megatron_line(std::string_view line, TrainingLog& log) {
  // Several ranks' reports often share a line. Their "MB" are mebibytes.
  constexpr std::string_view memory = "memory (MB)";
  for (std::string_view rest = text_after(line, memory); !rest.empty(); rest = text_after(rest, memory)) {
    raise_peak(log.peak_memory_gib, parse_number(field(text_before(rest, memory), "max allocated")));
  }
  if (const auto ranks = parse_number(text_before(text_after(line, "using world size: "), ","))) log.world_size = ranks;
  const auto number = step_number(line, "iteration ");
  if (!number) return;
  const auto figure = [&](std::string_view key) { return parse_number(field(line, key)); };
  double seconds = figure("elapsed time per iteration (ms)").value_or(0) / 1000;
  if (seconds <= 0) seconds = figure("elapsed time per iteration (s)").value_or(0);  // Some forks.
  if (seconds <= 0) return;
  log.steps[*number] = {.seconds = seconds,
                        .skipped = figure("number of skipped iterations").value_or(0) > 0,
                        .gpus = log.world_size,
                        .sequences = figure("global batch size")};
}

}  // namespace tutti::training
