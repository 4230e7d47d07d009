#include "tutti/base/value.hpp"

#include "base/fail.hpp"
#include "base/numbers.hpp"

namespace tutti {
namespace {

[[noreturn]] void wrong_kind(const Value& value, std::string_view what, std::string_view wanted) {
  constexpr std::size_t longest_shown = 60;
  const std::string shown = value.to_text().substr(0, longest_shown);
  fail("{} is {}, but must be {}", what, value.is_string() ? '"' + shown + '"' : shown, wanted);
}

}  // namespace

Value::Value() = default;
Value::Value(bool value) : data_(value) {}
Value::Value(Count value) : data_(value) {}
Value::Value(double value) : data_(value) {}
Value::Value(const char* value) : data_(std::string(value)) {}
Value::Value(std::string_view value) : data_(std::string(value)) {}
Value::Value(std::string value) : data_(std::move(value)) {}
Value::Value(Array value) : data_(std::move(value)) {}
Value::Value(Object value) : data_(std::move(value)) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value Value::object(std::initializer_list<std::pair<std::string_view, Value>> members) {
  Object result;
  result.reserve(members.size());
  for (const auto& [key, value] : members) result.emplace_back(key, value);
  return result;
}

bool Value::is_null() const { return std::holds_alternative<std::monostate>(data_); }
bool Value::is_bool() const { return std::holds_alternative<bool>(data_); }
bool Value::is_integer() const { return std::holds_alternative<Count>(data_); }
bool Value::is_number() const { return is_integer() || std::holds_alternative<double>(data_); }
bool Value::is_string() const { return std::holds_alternative<std::string>(data_); }
bool Value::is_array() const { return std::holds_alternative<Array>(data_); }
bool Value::is_object() const { return std::holds_alternative<Object>(data_); }

bool Value::as_bool(std::string_view what) const {
  if (is_bool()) return std::get<bool>(data_);
  if (const auto parsed = parse_bool(to_text())) return *parsed;
  wrong_kind(*this, what, "true or false");
}

Count Value::as_count(std::string_view what) const {
  if (is_integer()) return std::get<Count>(data_);
  if (const auto parsed = parse_count(to_text())) return *parsed;
  wrong_kind(*this, what, "a whole number below 2^63");
}

double Value::as_number(std::string_view what) const {
  if (is_integer()) return static_cast<double>(std::get<Count>(data_));
  if (is_number()) return std::get<double>(data_);
  if (const auto parsed = parse_number(to_text())) return *parsed;
  wrong_kind(*this, what, "a number");
}

const std::string& Value::as_string(std::string_view what) const {
  if (!is_string()) wrong_kind(*this, what, "text");
  return std::get<std::string>(data_);
}

const Value::Array& Value::as_array(std::string_view what) const {
  if (!is_array()) wrong_kind(*this, what, "a list");
  return std::get<Array>(data_);
}

const Value::Object& Value::as_object(std::string_view what) const {
  if (!is_object()) wrong_kind(*this, what, "an object with keys");
  return std::get<Object>(data_);
}

const Value* Value::find(std::string_view key) const {
  if (!is_object()) return nullptr;
  for (const auto& [name, value] : std::get<Object>(data_)) {
    if (name == key) return &value;
  }
  return nullptr;
}

const Value& Value::at(std::string_view key) const {
  if (const Value* found = find(key)) return *found;
  fail("the key \"{}\" is missing", key);
}

Value& Value::set(std::string_view key, Value value) {
  if (is_null()) data_ = Object{};
  auto& members = std::get<Object>(data_);
  for (auto& [name, known] : members) {
    if (name != key) continue;
    known = std::move(value);
    return *this;
  }
  members.emplace_back(key, std::move(value));
  return *this;
}

void Value::push_back(Value value) {
  if (is_null()) data_ = Array{};
  std::get<Array>(data_).push_back(std::move(value));
}

std::string Value::to_text() const {
  if (is_string()) return std::get<std::string>(data_);
  if (is_bool()) return std::get<bool>(data_) ? "true" : "false";
  if (is_integer()) return std::to_string(std::get<Count>(data_));
  if (is_number()) return fmt::format("{}", std::get<double>(data_));
  return is_null() ? "null" : is_array() ? "a list" : "an object";
}

bool Value::operator==(const Value& other) const {
  if (is_number() && other.is_number() && is_integer() != other.is_integer()) return as_number() == other.as_number();
  return data_ == other.data_;
}

}  // namespace tutti
