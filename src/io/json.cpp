#include "io/json.hpp"

#include <rapidjson/memorystream.h>
#include <rapidjson/prettywriter.h>
#include <rapidjson/stringbuffer.h>

#include <array>
#include <charconv>
#include <cmath>

#include "io/json_reader.hpp"

namespace tutti {
namespace {

/// The shortest spelling that reads back the same, and not as an integer. JSON has none for NaN and the infinities.
std::string json_spelling(double number) {
  if (!std::isfinite(number)) return "null";
  const bool plain = number == 0 || (std::abs(number) >= 1e-4 && std::abs(number) < 1e15);
  std::array<char, 32> digits{};
  const auto form = plain ? std::chars_format::fixed : std::chars_format::scientific;
  const std::string text(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number, form).ptr);
  return plain && number == std::trunc(number) ? text + ".0" : text;
}

/// With U+FFFD for each byte that is not part of a character, as in a name that was saved as Latin-1.
std::string valid_utf8(const std::string& text) {
  std::string valid;
  for (std::size_t at = 0; at < text.size();) {
    rapidjson::MemoryStream rest(text.data() + at, text.size() - at);
    unsigned code = 0;
    const bool decoded = rapidjson::UTF8<>::Decode(rest, &code);
    valid += decoded ? std::string_view(text).substr(at, rest.Tell()) : "\uFFFD";
    at += decoded ? rest.Tell() : 1;
  }
  return valid;
}

template <typename Writer>
void write_json(Writer& out, const Value& value) {
  const auto write_string = [&](const std::string& text) {
    const std::string valid = valid_utf8(text);
    out.String(valid.data(), static_cast<rapidjson::SizeType>(valid.size()));
  };
  if (value.is_object()) {
    out.StartObject();
    for (const auto& [key, member] : value.as_object()) {
      write_string(key);
      write_json(out, member);
    }
    out.EndObject();
  } else if (value.is_array()) {
    out.StartArray();
    for (const Value& item : value.as_array()) write_json(out, item);
    out.EndArray();
  } else if (value.is_string()) {
    write_string(value.as_string());
  } else {
    const bool is_fraction = value.is_number() && !value.is_integer();
    const std::string text = is_fraction ? json_spelling(value.as_number()) : value.to_text();
    out.RawValue(text.data(), text.size(), rapidjson::kNumberType);
  }
}

}  // namespace

Value parse_json(std::string_view text, std::string_view source) {
  Input input(text, source);
  Value document;
  read_json(input, [&](const JsonNode& root) {
    root.whole([&](Value value, const Place& /*place*/) { document = std::move(value); });
  });
  return document;
}

std::string to_json(const Value& value, int indent) {
  rapidjson::StringBuffer text;
  if (indent < 0) {
    rapidjson::Writer<rapidjson::StringBuffer> out(text);
    write_json(out, value);
  } else {
    rapidjson::PrettyWriter<rapidjson::StringBuffer> out(text);
    out.SetIndent(' ', static_cast<unsigned>(indent));
    write_json(out, value);
  }
  return {text.GetString(), text.GetSize()};
}

}  // namespace tutti
