#include "io/versioned.hpp"

#include "base/fail.hpp"

namespace tutti {

Value versioned(std::string_view kind, int version, const Value& content) {
  Value document = Value::object({{"format", fmt::format("tutti-{}", kind)}, {"version", version}});
  if (content.is_null()) return document;
  for (const auto& [key, value] : content.as_object()) document.set(key, value);
  return document;
}

bool is_versioned(const Value& document, std::string_view kind) {
  const Value* format = document.find("format");
  return format != nullptr && format->to_text() == fmt::format("tutti-{}", kind);
}

int version_of(const Value& document, std::string_view kind, int newest, std::string_view source) {
  if (!is_versioned(document, kind)) fail(R"({}: not a {} file, which has "format": "tutti-{}")", source, kind, kind);
  const Value* stated = document.find("version");
  if (stated == nullptr) fail(R"({}: the key "version" is missing)", source);
  const Count version = stated->as_count(fmt::format("{}: version", source));
  if (version < 1) fail("{}: version is {}, but must be at least 1", source, version);
  if (version > newest) {
    fail("{}: version is {}, but this tutti reads {} files up to version {}; use a newer tutti", source, version, kind,
         newest);
  }
  return static_cast<int>(version);
}

}  // namespace tutti
