#include "report/run_setting.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "base/units.hpp"
#include "measure/placement.hpp"
#include "report/table.hpp"

namespace tutti {
namespace {

void flatten_keys(const Value& object, const std::string& prefix, Value& flat) {
  for (const auto& [key, value] : object.as_object()) {
    if (value.is_object()) {
      flatten_keys(value, prefix + key + "_", flat);
    } else {
      flat.set(prefix + key, value);
    }
  }
}

}  // namespace

std::string describe(const RunSetting& setting) {
  const std::size_t hosts = HostMap(setting.hosts).ranks_by_host.size();
  return fmt::format("{} rank{} on {} host{} over {} ({}), {}", with_commas(setting.ranks()),
                     setting.ranks() == 1 ? "" : "s", hosts, hosts == 1 ? "" : "s", setting.transport, setting.library,
                     setting.device);
}

void print_early_end(std::ostream& out, std::string_view error) {
  if (error.empty()) return;
  out << '\n';
  print_wrapped(out, fmt::format("Incomplete: {}", error), "  ");
}

void print_objects_csv(std::ostream& out, const Value::Array& objects) {
  std::vector<std::string> columns;
  std::vector<Value> rows(objects.size());
  for (std::size_t i = 0; i < objects.size(); ++i) {
    flatten_keys(objects[i], "", rows[i]);
    for (const auto& [key, value] : rows[i].as_object()) {
      if (std::ranges::count(columns, key) == 0) columns.push_back(key);
    }
  }
  Table table(columns);
  for (const Value& row : rows) {
    std::vector<std::string> cells;
    for (const std::string& column : columns) {
      const Value* cell = row.find(column);
      cells.push_back(cell == nullptr || cell->is_null() ? "" : cell->to_text());
    }
    table.add_row(std::move(cells));
  }
  table.print_csv(out);
}

}  // namespace tutti
