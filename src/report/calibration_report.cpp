#include "report/calibration_report.hpp"

#include <fmt/core.h>

#include <cmath>
#include <ostream>

#include "base/text.hpp"
#include "base/units.hpp"
#include "report/table.hpp"

namespace tutti {
namespace {

Value calibration_stage_data(const CalibrationStage& stage) {
  const CalibrationErrors& errors = stage.errors;
  Value data = Value::object({{"measured", stage.measured}, {"count", errors.measured_s.size()}});
  const auto add = [&](std::string_view name, const std::vector<double>& values) {
    if (values.empty()) return;
    data.set(name, Value::object({{"median", error_quantile(values, 0.5)},
                                  {"worst", error_quantile(values, 1)},
                                  {"each", Value::array_of(values)}}));
  };
  data.set("measured_s", Value::array_of(errors.measured_s));
  add("before", errors.before);
  add("after", errors.after);
  add("left_out", errors.left_out);
  return data;
}

Value::Array changed_constants(const Cluster& before, const Cluster& after) {
  Value::Array changes;
  const auto add = [&](const std::string& key, double old_value, double new_value) {
    if (std::abs(new_value - old_value) <= 0.02 * old_value) return;
    changes.push_back(Value::object({{"constant", key}, {"before", old_value}, {"after", new_value}}));
  };
  add("network_gbps", before.network_gbps, after.network_gbps);
  for (const Constant& constant : all_constants()) {
    add(constant.key(), constant.of(before.constants), constant.of(after.constants));
  }
  return changes;
}

Table calibration_errors_table(const Value& data, std::vector<std::string> header, std::string (*text)(double)) {
  Table table(std::move(header));
  for (const Value& stage : data.at("errors").as_array()) {
    std::vector<std::string> cells{stage.at("measured").as_string(), stage.at("count").to_text()};
    for (const std::string_view key : {"before", "after", "left_out"}) {
      const Value* errors = stage.find(key);
      cells.push_back(errors != nullptr ? text(errors->at("median").as_number()) : "");
    }
    cells.push_back(text(stage.at("after").at("worst").as_number()));
    table.add_row(std::move(cells));
  }
  return table;
}

}  // namespace

Value calibration_data(const Cluster& before, const Cluster& after, std::span<const CalibrationStage> stages,
                       std::string_view file) {
  Value::Array errors;
  for (const CalibrationStage& stage : stages) errors.push_back(calibration_stage_data(stage));
  return Value::object({{"cluster", describe(after)},
                        {"file", file.empty() ? Value() : Value(file)},
                        {"errors", std::move(errors)},
                        {"changes", changed_constants(before, after)}});
}

void print_calibration(std::ostream& out, const Value& data) {
  print_wrapped(out, "Cluster: " + data.at("cluster").as_string(), "  ");
  out << '\n';
  calibration_errors_table(
      data, {"measured", "count", "median error before", "after", "after, left out of the fit", "worst after"}, percent)
      .print(out);
  Table changes({"constant", "before", "after"});
  for (const Value& change : data.at("changes").as_array()) {
    changes.add_row({change.at("constant").as_string(), fmt::format("{:.4g}", change.at("before").as_number()),
                     fmt::format("{:.4g}", change.at("after").as_number())});
  }
  out << '\n';
  if (data.at("changes").as_array().empty()) {
    out << "No constant moved by more than 2%.\n";
  } else {
    changes.print(out);
  }
  out << '\n';
  const Value& file = data.at("file");
  print_wrapped(out, file.is_null() ? "Nothing was saved: add --save FILE, then give that file to --cluster."
                                    : fmt::format("Saved. Use it with --cluster {}", shell_quote(file.as_string())));
}

void print_calibration_csv(std::ostream& out, const Value& data) {
  calibration_errors_table(data,
                           {"measured", "count", "median_before", "median_after", "median_left_out", "worst_after"},
                           [](double error) { return fmt::format("{:.4f}", error); })
      .print_csv(out);
}

Report report_of(const CalibrationResult& result) {
  const Value data = calibration_data(result.before, result.after, result.stages, result.file);
  return {.data = data,
          .views = {{"table", [data](std::ostream& out) { print_calibration(out, data); }},
                    {"csv", [data](std::ostream& out) { print_calibration_csv(out, data); }}}};
}

}  // namespace tutti
