#include "report/presets_report.hpp"

#include <ostream>

#include "report/table.hpp"

namespace tutti {
namespace {

void print_preset_list(const PresetList& list, std::ostream& out) {
  constexpr std::size_t widest_about = 78;  // What 100 columns leave beside the models' names.
  out << list.title << '\n';
  Table table({"", "", ""});
  for (const auto& [name, about] : list.entries) {
    if (list.kind == "settings" || list.kind == "jobs") {
      print_wrapped(out << "  ", std::string(name).append(": ").append(about), "    ", 2);
    } else {
      const bool goes_on = list.kind == "models" && about.size() > widest_about;
      const std::size_t cut = goes_on ? about.rfind(", ", widest_about - 1) + 1 : about.size();
      table.add_row({"", name, about.substr(0, cut)});
      if (goes_on) table.add_row({"", "", about.substr(cut)});
    }
  }
  table.print(out);
  out << '\n';
}

}  // namespace

Report report_of(const std::vector<PresetList>& lists) {
  Report report{.views = {{"table", [lists](std::ostream& out) {
                             for (const PresetList& list : lists) print_preset_list(list, out);
                           }}}};
  for (const PresetList& list : lists) {
    Value entries;
    for (const auto& [name, about] : list.entries) entries.push_back(Value::object({{"name", name}, {"about", about}}));
    report.data.set(list.kind, std::move(entries));
  }
  return report;
}

Report report_of(DeviceFile file) {
  return {.data = std::move(file.document),
          .views = {{"table", [yaml = file.yaml](std::ostream& out) { out << yaml; }}}};
}

}  // namespace tutti
