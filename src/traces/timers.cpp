#include "traces/timers.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "io/csv.hpp"
#include "io/limits.hpp"
#include "io/place.hpp"

namespace tutti {
namespace {

constexpr std::array<CsvColumn, 11> timer_columns{{{"step", CsvColumn::Kind::count},
                                                   {"dp", CsvColumn::Kind::count},
                                                   {"stage", CsvColumn::Kind::count},
                                                   {"op", CsvColumn::Kind::word},
                                                   {"host", CsvColumn::Kind::label},
                                                   {"start_us", CsvColumn::Kind::number},
                                                   {"start_ms", CsvColumn::Kind::number},
                                                   {"start_s", CsvColumn::Kind::number},
                                                   {"duration_us", CsvColumn::Kind::number},
                                                   {"duration_ms", CsvColumn::Kind::number},
                                                   {"duration_s", CsvColumn::Kind::number}}};

class TimerColumns {
 public:
  struct Time {
    std::size_t column;
    double unit_s;
  };

  TimerColumns(const CsvTable& table, std::string_view source) : names_(table.columns), source_(source) {}

  std::optional<std::size_t> find(std::string_view name) const {
    const auto found = std::ranges::find(names_, name);
    return found != names_.end() ? std::optional<std::size_t>(found - names_.begin()) : std::nullopt;
  }

  std::size_t require(std::string_view name) const {
    if (const auto column = find(name)) return *column;
    fail("{}: a table of timers needs the column {}", source_, name);
  }

  Time time(std::string_view name) const {
    for (const auto& [unit, unit_s] : {std::pair{"us", 1e-6}, {"ms", 1e-3}, {"s", 1.0}}) {
      if (const auto column = find(fmt::format("{}_{}", name, unit))) return {*column, unit_s};
    }
    fail("{0}: a table of timers needs the column {1}_us, {1}_ms or {1}_s", source_, name);
  }

 private:
  const std::vector<std::string>& names_;
  std::string_view source_;
};

}  // namespace

std::vector<TimerRow> read_timers(Input& input, Warnings& warnings) {
  constexpr double latest_s = 1e13;
  const std::string& source = input.source();
  const CsvTable table = parse_csv(input.text(), source, timer_columns, warnings);
  const TimerColumns columns(table, source);
  const std::size_t step = columns.require("step");
  const std::size_t op = columns.require("op");
  const TimerColumns::Time start = columns.time("start");
  const TimerColumns::Time duration = columns.time("duration");
  const auto [dp, stage, host] = std::tuple(columns.find("dp"), columns.find("stage"), columns.find("host"));
  for (const std::string& name : table.columns) {
    if (!name.empty() && std::ranges::count(timer_columns, name, &CsvColumn::name) == 0)
      warnings.add(fmt::format("{}: the column {:.60} is not used; a worker is a dp and a stage", source, name));
  }
  std::vector<TimerRow> rows;
  rows.reserve(table.rows.size());
  for (const auto& [line, cells] : table.rows) {
    const Place place{source, line};
    const auto seconds = [&, &cells = cells](TimerColumns::Time time) {
      return time.unit_s * place.amount(cells[time.column], table.columns[time.column]);
    };
    if (cells[op].empty()) place.reject("op is empty");
    rows.push_back({.step = place.count(cells[step], "step", std::numeric_limits<Count>::max()),
                    .dp = dp ? place.count(cells[*dp], "dp", limits::ranks) : 0,
                    .stage = stage ? place.count(cells[*stage], "stage", limits::ranks) : 0,
                    .op = replace_all(replace_all(lower(cells[op]), "-", "_"), " ", "_"),
                    .host = host ? cells[*host] : "",
                    .start_s = seconds(start),
                    .end_s = seconds(start) + seconds(duration)});
    if (rows.back().end_s > latest_s) place.reject("its start or duration is out of range");
  }
  if (rows.empty()) fail("{}: the table of timers has no rows", source);
  return rows;
}

}  // namespace tutti
