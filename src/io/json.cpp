#include "io/json.hpp"

#include <nlohmann/json.hpp>

#include "io/json_stream.hpp"

namespace tutti {
namespace {

nlohmann::ordered_json to_library_json(const Value& value) {
  if (value.is_bool()) return value.as_bool();
  if (value.is_integer()) return value.as_count();
  if (value.is_number()) return value.as_number();
  if (value.is_string()) return value.as_string();
  if (value.is_null()) return nullptr;
  auto result = value.is_array() ? nlohmann::ordered_json::array() : nlohmann::ordered_json::object();
  if (value.is_array()) {
    for (const Value& item : value.as_array()) result.push_back(to_library_json(item));
  } else {
    for (const auto& [key, item] : value.as_object()) result[key] = to_library_json(item);
  }
  return result;
}

}  // namespace

Value parse_json(std::string_view text, std::string_view source) {
  JsonStream stream(text, source);
  Value document = stream.value();
  stream.finish();
  return document;
}

std::string to_json(const Value& value, int indent) {
  return to_library_json(value).dump(indent, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace tutti
