#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "io/limits.hpp"
#include "io/place.hpp"
#include "logs/op_names.hpp"
#include "logs/tools.hpp"

namespace tutti::logs {
namespace {

LoggedRun imb_run(std::string_view test, std::string_view source, Warnings& warnings) {
  const bool pairwise = test == "PingPong" || test == "PingPing" || test == "Sendrecv";
  const std::optional<Collective> op = pairwise ? Collective::send : find_foreign_collective(test);
  if (op == Collective::reduce_scatter) {
    warnings.add(
        fmt::format("{}: the sizes of {} are taken as the whole input; divide or multiply by the ranks if "
                    "your version of the benchmark counts one rank's share",
                    source, test));
  }
  return {{.tool = "imb", .test = std::string(test), .op = op, .all_send = test != "PingPong"},
          mpi_sizes_per_member(op)};
}

BenchmarkPoint imb_point(const Words& header, const Words& row, const Place& place) {
  if (row.size() < header.size()) place.reject("this result row is cut short");
  const auto time = std::ranges::find_if(header, [](std::string_view name) {
    return name == "t_avg[usec]" || name == "t[usec]" || name == "t_pure[usec]";
  });
  if (time == header.end()) place.reject("the table has no column t_avg[usec] or t[usec]");
  return {header[0] == "#bytes" ? place.count(row[0], "#bytes", limits::call_bytes) : 0,
          place.amount(row[static_cast<std::size_t>(time - header.begin())], *time)};
}

}  // namespace

std::vector<LoggedRun> read_imb(std::string_view text, std::string_view source, Warnings& warnings) {
  std::vector<LoggedRun> runs;
  Words header;
  Count unclosed_row = 0;  // The line of the last row, until the closing line comes.
  const auto end_log = [&] {
    if (unclosed_row == 0) return;
    warnings.add(
        fmt::format("{}: line {}: no closing line with MPI_Finalize follows this row; the run may have been stopped",
                    source, std::exchange(unclosed_row, 0)));
  };
  for_each_line(text, source, [&](std::string_view line, const Place& place) {
    const Words words = words_of(line);
    if (contains(line, "entering MPI_Finalize")) unclosed_row = 0;
    if (contains(line, "List of Benchmarks to run")) end_log();
    if (contains(line, "# Benchmarking ")) runs.push_back(imb_run(word_after(words, "Benchmarking"), source, warnings));
    if (words.empty() || runs.empty()) return;
    BenchmarkRun& run = runs.back().run;
    if (words[0].starts_with('#')) {
      if (opens_run(line) || contains(line, "MPI_Finalize")) header.clear();
      if (contains(line, "#repetitions")) header = words;
      if (contains(line, "#processes =")) run.ranks = place.count(word_after(words, "="), "#processes", limits::ranks);
    } else if (!header.empty() && is_digits(words[0])) {
      if (words.size() > 1 && !is_digits(words[1])) {
        return warnings.add(fmt::format("{}: line {}: the benchmark skipped this size", source, place.number));
      }
      run.points.push_back(imb_point(header, words, place));
      unclosed_row = place.number;
    }
  });
  end_log();
  return runs;
}

}  // namespace tutti::logs
