#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "io/input.hpp"
#include "io/place.hpp"
#include "tutti/base/value.hpp"

// Reads JSON of any size in constant memory. Beyond the standard it takes what Python and PyTorch write (NaN, Infinity,
// nan, inf, raw control characters, unknown escapes) and what people type (comments, a comma before a closing bracket).

namespace tutti {

class JsonHandler;

/// A value of which the reader has just met the start. A visitor reads a scalar at once. For the rest it calls one of
/// `members`, `items` and `whole`, whose functions run after it has returned. Otherwise the value is skipped.
class JsonNode {
 public:
  enum class Kind : std::uint8_t { null, boolean, number, string, list, object };
  using Visit = std::function<void(const JsonNode&)>;

  /// Empty unless this is a member of an object.
  std::string_view key() const { return key_; }
  bool is_list() const { return kind_ == Kind::list; }
  bool is_object() const { return kind_ == Kind::object; }
  /// Where it begins. It lasts as long as the input.
  const Place& place() const { return place_; }

  /// A string's content or another scalar's spelling. Empty for a list or an object.
  std::string_view text() const { return text_; }
  /// A finite number, which may be in quotes.
  double number() const;

  /// Has each member of this object visited, and then `end` called.
  void members(Visit visit, std::function<void()> end = {}) const;
  /// The same for the items of this list.
  void items(Visit visit, std::function<void()> end = {}) const;
  /// Has the value built and given to `take`. Refuses an object that gives one key two different values.
  void whole(std::function<void(Value, const Place&)> take) const;
  /// The same, to add it to `object` under its key.
  void keep_in(Value::Object& object) const;

 private:
  friend class JsonHandler;
  JsonNode(JsonHandler& handler, Kind kind, std::string_view key, std::string_view text, Place place)
      : handler_(&handler), kind_(kind), key_(key), text_(text), place_(place) {}

  JsonHandler* handler_;
  Kind kind_;
  std::string_view key_;
  std::string_view text_;
  Place place_;
};

/// Visits the document's one value, and gives the place of its end. Throws InputError with the line and the cause.
Place read_json(Input& input, const JsonNode::Visit& visit);

/// A key that has two different values, if there is one.
const std::string* conflicting_key(const Value::Object& members);

}  // namespace tutti
