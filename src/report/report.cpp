#include "report/report.hpp"

#include <ostream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/json.hpp"
#include "report/page.hpp"
#include "report/table.hpp"

namespace tutti {

void Report::name_omissions(std::span<const Omission> omissions) {
  if (omissions.empty()) return;
  Value listed;
  std::vector<std::string> names;
  for (const Omission& omission : omissions) {
    listed.push_back(Value::object({{"name", omission.name}, {"message", omission.message}}));
    names.push_back(omission.name);
  }
  if (data.is_object()) data.set("not_modelled", std::move(listed));
  for (View& view : views) {
    if (view.format != "table" || is_file) continue;
    view.write = [table = std::move(view.write), names = join(names, ", ")](std::ostream& out) {
      table(out);
      print_wrapped(out << '\n', printable("Not understood or not modelled: " + names), "  ");
    };
  }
}

std::function<void(std::ostream&)> Report::writer(std::string_view format) const {
  for (const View& view : views) {
    if (view.format == format) return view.write;
  }
  if (format != "json") fail("this result has no {} form", format);
  return [this](std::ostream& out) { out << to_json(data) << '\n'; };
}

void Report::write_html(const Warnings& warnings, std::ostream& out) const {
  Value drawn = data;
  const Value more = page ? page() : Value::object();
  for (const auto& [key, value] : more.as_object()) drawn.set(key, value);
  write_page(drawn, warnings.messages(), out);
}

Report report_of(Exported exported) {
  const bool is_written = !exported.path.empty();
  const std::string text = is_written ? "Wrote " + exported.path + '\n' : std::move(exported.text);
  return {.data = is_written ? Value::object({{"output", exported.path}}) : Value::object({{"text", text}}),
          .views = {{"table", [text](std::ostream& out) { out << text; }}},
          .exported = is_written,
          .is_file = !is_written};
}

}  // namespace tutti
