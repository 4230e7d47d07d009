#include "report/report.hpp"

#include <ostream>

#include "base/fail.hpp"
#include "io/json.hpp"
#include "report/page.hpp"

namespace tutti {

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
          .exported = is_written};
}

}  // namespace tutti
