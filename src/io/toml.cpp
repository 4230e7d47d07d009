#include "io/toml.hpp"

#include <toml++/toml.h>

#include <sstream>

#include "io/place.hpp"

namespace tutti {
namespace {

Value value_of_toml(const toml::node& node) {
  if (const toml::table* table = node.as_table()) {
    Value::Object members;
    for (const auto& [key, member] : *table) members.emplace_back(key.str(), value_of_toml(member));
    return members;
  }
  if (const toml::array* array = node.as_array()) {
    Value::Array items;
    for (const toml::node& item : *array) items.push_back(value_of_toml(item));
    return items;
  }
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return whole->get();
  if (const auto* real = node.as_floating_point()) return real->get();
  if (const auto* flag = node.as_boolean()) return flag->get();
  std::ostringstream text;
  text << toml::toml_formatter(node);
  return text.str();
}

}  // namespace

bool opens_as_toml(std::string_view start) {
  std::string_view content = trim(start);
  while (content.starts_with('#')) content = trim(text_after(content, "\n"));
  const std::string_view line = trim(text_before(text_before(content, "\n"), "#"));
  if (!line.starts_with('[') || !line.ends_with(']')) return false;
  const std::string_view name = trim(line.substr(1, line.size() - 2));
  // A list of JSON would hold a number, a quotation mark or one of its three words.
  return !name.empty() && name.front() >= 'a' && name.front() <= 'z' && name != "null" && name != "true" &&
         name != "false" && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.") == std::string_view::npos;
}

Value parse_toml(std::string_view text, std::string_view source) {
  try {
    return value_of_toml(toml::parse(text));
  } catch (const toml::parse_error& error) {
    Place{source, error.source().begin.line}.reject(error.description());
  }
}

}  // namespace tutti
