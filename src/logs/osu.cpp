#include <fmt/core.h>

#include <cctype>

#include "base/text.hpp"
#include "io/limits.hpp"
#include "io/place.hpp"
#include "logs/op_names.hpp"
#include "logs/tools.hpp"

namespace tutti::logs {
namespace {

/// From a title such as "# OSU MPI-CUDA Allreduce Latency Test v5.9".
LoggedRun osu_run(std::string_view title) {
  Words words = split_words(text_before(text_after(title, "# OSU "), " Test"));
  // A one-sided test names its call in place of the library: "# OSU MPI_Put Latency Test".
  if (contains(title, " MPI_")) return {{.tool = "osu", .test = join(words, " ")}, false};
  if (!words.empty()) words.erase(words.begin());
  BenchmarkRun run{.tool = "osu", .test = join(words, " ")};
  if (run.test == "Latency" || run.test == "Bandwidth") {
    run.op = Collective::send;
    run.ranks = 2;
  } else if (!words.empty()) {
    run.op = find_foreign_collective(words[0]);
  }
  const bool per_member = mpi_sizes_per_member(run.op);
  return {std::move(run), per_member};
}

/// Such as Open MPI's "15 more processes have sent help message", which begins as a row does.
bool is_prose(const Words& words) {
  const auto is_word = [](std::string_view word) { return std::isalpha(static_cast<unsigned char>(word[0])) != 0; };
  return words.size() > 2 && is_word(words[1]) && is_word(words[2]);
}

}  // namespace

std::vector<LoggedRun> read_osu(std::string_view text, std::string_view source, Warnings& /*warnings*/) {
  std::vector<LoggedRun> runs;
  bool in_run = false;
  bool in_table = false;
  bool is_bandwidth = false;
  std::size_t last_decimals = 0;
  for_each_line(text, source, [&](std::string_view line, const Place& place) {
    const Words words = words_of(line);
    if (contains(line, "# OSU ")) runs.push_back(osu_run(line));
    if (opens_run(line)) {
      in_run = contains(line, "# OSU ");
      in_table = false;
    }
    if (words.empty() || !in_run) return;
    BenchmarkRun& run = runs.back().run;
    if (words[0].starts_with('#')) {
      if (!contains(line, "MB/s") && !contains(line, "(us)")) return;
      is_bandwidth = contains(line, "MB/s");
      in_table = true;
    } else if (is_prose(words)) {
      return;
    } else if (in_table && run.op == Collective::barrier && parse_number(words[0])) {
      run.points.push_back({0, place.amount(words[0], "the latency")});
    } else if (in_table && is_digits(words[0])) {
      // A number that is cut still reads as one, but has lost decimals.
      const bool ends_file = words.back().end() == text.end();
      const std::size_t decimals = words.size() == 2 ? text_after(words[1], ".").size() : last_decimals;
      if (words.size() < 2 || (ends_file && decimals < last_decimals)) place.reject("this result row is cut short");
      last_decimals = decimals;
      const Count bytes = place.count(words[0], "the size", limits::call_bytes);
      const double figure = place.amount(words[1], is_bandwidth ? "the bandwidth" : "the latency");
      if (is_bandwidth && figure == 0) return;  // Too slow for two decimals, so no time follows from it.
      run.points.push_back(
          {bytes, is_bandwidth ? static_cast<double>(bytes) / figure : figure, words.back() == "Fail" ? 1 : 0});
    }
  });
  return runs;
}

}  // namespace tutti::logs
