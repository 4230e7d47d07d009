#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tutti/base/dtype.hpp"

namespace tutti {

/// Plain data as JSON and YAML hold it. Objects keep their keys in the order of insertion.
class Value {
 public:
  using Array = std::vector<Value>;
  using Member = std::pair<std::string, Value>;
  using Object = std::vector<Member>;

  Value();
  Value(bool value);
  Value(Count value);
  Value(double value);
  Value(const char* value);
  Value(std::string_view value);
  Value(std::string value);
  Value(Array value);
  Value(Object value);
  template <std::integral Integer>
  Value(Integer value) : Value(static_cast<Count>(value)) {}

  // Out of line, so that files which build values do not each compile the variant's copying.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  static Value object(std::initializer_list<std::pair<std::string_view, Value>> members = {});

  template <typename Range>
  static Value array_of(const Range& items) {
    return Array(items.begin(), items.end());
  }

  bool is_null() const;
  bool is_bool() const;
  bool is_integer() const;
  bool is_number() const;  ///< Integers too.
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  // Each throws InputError if the value is of another kind. `what` names the value in that message.
  bool as_bool(std::string_view what = "a value") const;
  Count as_count(std::string_view what = "a value") const;  ///< Also 5e8, and text such as "4M".
  double as_number(std::string_view what = "a value") const;
  const std::string& as_string(std::string_view what = "a value") const;
  const Array& as_array(std::string_view what = "a value") const;
  const Object& as_object(std::string_view what = "a value") const;

  /// Null if this is not an object, or lacks the key.
  const Value* find(std::string_view key) const;
  /// Throws InputError if the key is missing.
  const Value& at(std::string_view key) const;

  /// Adds or replaces a member. A null value becomes an object first.
  Value& set(std::string_view key, Value value);
  /// Appends an item. A null value becomes an array first.
  void push_back(Value value);

  /// A scalar as a flag would spell it; "null", "a list" or "an object" otherwise.
  std::string to_text() const;

  bool operator==(const Value& other) const;

 private:
  std::variant<std::monostate, bool, Count, double, std::string, Array, Object> data_;
};

}  // namespace tutti
