#include "report/row_results.hpp"

#include <fmt/core.h>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "report/serving_report.hpp"
#include "report/table.hpp"

namespace tutti {
namespace {

struct ResultColumn {
  std::string_view key;
  std::string_view title;
  std::string (*text)(double);
};

constexpr ResultColumn result_columns[] = {
    {"step_time_s", "step time", human_seconds},
    {"peak_memory_gib", "peak memory", [](double size) { return human_bytes(size * gib); }},
    {"median_error", "median error", percent},
    {"p90_error", "9 in 10 within", percent},
    {"measured_share", "measured", percent},
    {"ttft_ms", "first token", [](double time) { return human_seconds(time / 1e3); }},
    {"tpot_ms", "later tokens", [](double time) { return human_seconds(time / 1e3); }},
    {"output_tokens_per_s", "tokens/s", human_count},
    {"time_us", "time", [](double time) { return human_seconds(time / 1e6); }},
    {"busbw_gbps", "bus bandwidth", [](double rate) { return human_bandwidth(rate * 1e9); }},
};

ResultColumn result_column(std::string_view key) {
  for (const ResultColumn& column : result_columns) {
    if (column.key == key) return column;
  }
  return {key, key, nullptr};
}

void print_row_results(std::ostream& out, const Value& rows, std::span<const std::string_view> columns) {
  std::vector<std::string> header{"id"};
  for (const std::string_view key : columns) header.emplace_back(result_column(key).title);
  Table table(std::move(header));
  for (const Value& row : rows.as_array()) {
    std::vector<std::string> cells{row.at("id").as_string()};
    for (const std::string_view key : columns) {
      const Value* value = row.find(key);
      if (value == nullptr || value->is_null()) {
        cells.emplace_back("-");
      } else if (value->is_bool()) {
        cells.emplace_back(value->as_bool() ? "yes" : "no");
      } else {
        cells.push_back(result_column(key).text(value->as_number()));
      }
    }
    table.add_row(std::move(cells));
  }
  table.print(out);
  for (const Value& row : rows.as_array()) {
    if (const Value* error = row.find("error")) {
      print_wrapped(out, fmt::format("{}: {}", row.at("id").as_string(), error->as_string()), "  ");
    }
  }
}

void print_row_results_csv(std::ostream& out, const Value& rows, std::span<const std::string_view> columns) {
  std::vector<std::string> header{"id"};
  header.insert(header.end(), columns.begin(), columns.end());
  header.insert(header.end(), {"error", "warnings"});
  print_csv_row(out, header);
  std::vector<std::string> cells(header.size());
  for (const Value& row : rows.as_array()) {
    for (std::size_t i = 0; i < header.size(); ++i) {
      const Value* value = row.find(header[i]);
      if (value == nullptr || value->is_null()) {
        cells[i].clear();
      } else {
        cells[i] = value->is_number() ? fmt::format("{:.6g}", value->as_number()) : value->to_text();
      }
    }
    print_csv_row(out, cells);
  }
}

void add_figures(const RunFigures& run, Value& row) {
  if (run.load) return add_load_figures(*run.load, row);
  row.set("step_time_s", run.step_time_s).set("peak_memory_gib", run.peak_memory_gib);
  row.set("fits", run.fits).set("calibrated", run.calibrated);
  if (run.error) row.set("median_error", run.error->median).set("p90_error", run.error->p90);
  if (run.measured_share) row.set("measured_share", *run.measured_share);
}

void add_figures(const CollectiveFigures& call, Value& row) {
  row.set("time_us", call.seconds * 1e6).set("busbw_gbps", call.bus_bytes_per_second / 1e9);
  row.set("calibrated", call.calibrated);
}

void add_figures(const KernelFigures& kernel, Value& row) { row.set("time_us", kernel.seconds * 1e6); }

template <typename Figures>
Report rows_report(const std::vector<RowResult<Figures>>& results, const std::vector<std::string_view>& columns) {
  Value::Array values;
  values.reserve(results.size());
  for (const RowResult<Figures>& result : results) {
    Value& row = values.emplace_back(Value::object({{"id", result.id}}));
    if (result.figures) {
      add_figures(*result.figures, row);
    } else {
      row.set("error", result.error);
    }
    if (!result.warnings.empty()) row.set("warnings", join(result.warnings, "; "));
  }
  const auto rows = std::make_shared<const Value>(std::move(values));
  return {.data = Value::object({{"rows", *rows}}),
          .views = {{"table", [=](std::ostream& out) { print_row_results(out, *rows, columns); }},
                    {"csv", [=](std::ostream& out) { print_row_results_csv(out, *rows, columns); }}}};
}

}  // namespace

Report report_of(const RunRows& rows) {
  const auto any_is = [&](bool load) {
    return std::ranges::any_of(rows,
                               [&](const auto& row) { return row.figures && row.figures->load.has_value() == load; });
  };
  std::vector<std::string_view> columns;
  if (any_is(false) || !any_is(true))
    columns = {"step_time_s", "peak_memory_gib", "fits", "calibrated", "median_error", "p90_error"};
  if (any_is(true)) columns.insert(columns.end(), {"ttft_ms", "tpot_ms", "output_tokens_per_s"});
  if (std::ranges::any_of(rows, [](const auto& row) { return row.figures && row.figures->measured_share; }))
    columns.emplace_back("measured_share");
  return rows_report(rows, columns);
}

Report report_of(const CollectiveRows& rows) { return rows_report(rows, {"time_us", "busbw_gbps", "calibrated"}); }

Report report_of(const KernelRows& rows) { return rows_report(rows, {"time_us"}); }

}  // namespace tutti
