#include "report/page.hpp"

#include <fmt/core.h>

#include <ostream>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "formats/json.hpp"
#include "report/page_sources.hpp"

namespace tutti {
namespace {

// Six digits are more than a page can show, and halve its size.
Value with_short_numbers(const Value& value) {
  if (value.is_number() && !value.is_integer())
    return parse_number(fmt::format("{:.6g}", value.as_number())).value_or(value.as_number());
  if (value.is_array()) {
    Value::Array items = value.as_array();
    for (Value& item : items) item = with_short_numbers(item);
    return items;
  }
  if (!value.is_object()) return value;
  Value::Object members = value.as_object();
  for (auto& [key, member] : members) member = with_short_numbers(member);
  return members;
}

}  // namespace

void write_page(const Value& result, std::ostream& out) {
  // With no "<" left, nothing in the data can close the script element. The scripts show it only as text.
  const std::string data = replace_all(to_json(with_short_numbers(result), -1), "<", "\\u003c");
  out << "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
         "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
         "<meta http-equiv=\"Content-Security-Policy\" "
         "content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:\">\n"
         "<link rel=\"icon\" href=\"data:,\">\n<title>tutti</title>\n<style>\n"
      << page_style << "</style>\n<main><noscript>This page draws itself with JavaScript.</noscript></main>\n"
      << "<script type=\"application/json\" id=\"result\">" << data << "</script>\n<script>\n"
      << page_script << "</script>\n</html>\n";
}

}  // namespace tutti
