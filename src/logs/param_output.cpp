#include <fmt/core.h>

#include <utility>

#include "base/text.hpp"
#include "io/limits.hpp"
#include "io/place.hpp"
#include "logs/op_names.hpp"
#include "logs/tools.hpp"

namespace tutti::logs {
namespace {

struct ParamTable {
  bool pairwise = false;  ///< Point-to-point: no column of elements.
  bool paired = false;    ///< Two collectives at once: a second column of elements.
  Count sizes = 0;        ///< As the run announced them; 0 if it did not.
  Count rows = 0;
  Place last_line;
  bool begun = false;

  std::size_t time_cell() const { return pairwise ? 2 : paired ? 4 : 3; }
};

LoggedRun param_run(std::string_view label, const ParamTable& table, Count ranks) {
  const std::string_view name = text_before(label, "-");
  BenchmarkRun run{.tool = "param", .test = std::string(label), .ranks = ranks};
  if (table.paired) {
    run.test += " beside a second collective";
  } else {
    run.op = table.pairwise ? Collective::send : find_foreign_collective(name);
  }
  return {std::move(run)};
}

void warn_if_cut(const ParamTable& table, Warnings& warnings) {
  if (table.rows >= table.sizes) return;
  warnings.add(fmt::format("{}: line {}: the table has {} of the {} sizes in allSizes; the run may have been stopped",
                           table.last_line.source, table.last_line.number, table.rows, table.sizes));
}

}  // namespace

std::vector<LoggedRun> read_param_output(std::string_view text, std::string_view source, Warnings& warnings) {
  std::vector<LoggedRun> runs;
  ParamTable table;
  Count ranks = 0;
  Count sizes = 0;
  for_each_line(text, source, [&](std::string_view line, const Place& place) {
    if (contains(line, "groupSize")) {
      ranks = place.count(word_after(split_words(line), "groupSize"), "groupSize", limits::ranks);
    }
    if (contains(line, "allSizes: ["))
      sizes = std::ssize(split(text_before(text_after(line, "allSizes: ["), "]"), ','));
    if (!contains(line, "COMMS-RES")) return;
    const Words cells = split_words(line.substr(line.find("COMMS-RES")));
    const std::string_view label = text_after(cells[0], "COMMS-RES-");
    if (label.empty()) {
      warn_if_cut(table, warnings);
      table = {.pairwise = contains(line, "pingLatency"),
               .paired = contains(lower(line), "pair"),
               .sizes = std::exchange(sizes, 0),
               .last_line = place};
      return;
    }
    ++table.rows;
    table.last_line = place;
    if (label.starts_with("QUANT")) return warnings.add(fmt::format("{}: rows of quantised runs are left out", source));
    constexpr std::size_t cells_from_time = 7;
    if (cells.size() < table.time_cell() + cells_from_time) place.reject("this result row is cut short");
    if (!table.begun || !runs.back().run.test.starts_with(label)) runs.push_back(param_run(label, table, ranks));
    table.begun = true;
    runs.back().run.points.push_back({place.count(cells[1], "the size", limits::call_bytes),
                                      place.amount(cells[table.time_cell()], "the median time")});
  });
  warn_if_cut(table, warnings);
  return runs;
}

}  // namespace tutti::logs
