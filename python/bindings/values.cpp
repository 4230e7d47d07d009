#include "values.hpp"

#include <array>

namespace nb = nanobind;

namespace tutti {

nb::object text_object(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

namespace {

/// Rows repeat their keys, and making and hashing a string costs more than all else that a member takes.
class Conversion {
 public:
  nb::object object_of(const Value& value) {
    if (value.is_number())
      return value.is_integer() ? nb::object(nb::int_(value.as_count())) : nb::float_(value.as_number());
    if (value.is_string()) return text_object(value.as_string());
    if (value.is_bool()) return nb::bool_(value.as_bool());
    if (value.is_null()) return nb::none();
    if (value.is_array()) {
      nb::list items;
      for (const Value& item : value.as_array()) items.append(object_of(item));
      return items;
    }
    nb::dict members;
    for (const auto& [key, member] : value.as_object()) {
      const nb::object item = object_of(member);
      if (PyDict_SetItem(members.ptr(), key_object(key).ptr(), item.ptr()) != 0) throw nb::python_error();
    }
    return members;
  }

 private:
  nb::handle key_object(const std::string& key) {
    auto& [text, object] = recent_keys_[std::hash<std::string>()(key) % recent_keys_.size()];
    if (!object.is_valid() || text != key) {
      object = text_object(key);
      text = key;
    }
    return object;
  }

  std::array<std::pair<std::string, nb::object>, 1024> recent_keys_;
};

}  // namespace

nb::object object_of(const Value& value) {
  static auto* const conversion = new Conversion;  // The GIL guards it, and it must not be destroyed after Python.
  return conversion->object_of(value);
}

std::string bytes_of_text(nb::handle text) {
  const nb::object encoded = nb::steal(PyUnicode_EncodeFSDefault(text.ptr()));
  if (!encoded.is_valid()) throw nb::python_error();
  const auto bytes = nb::borrow<nb::bytes>(encoded);
  return {bytes.c_str(), bytes.size()};
}

Value value_of(nb::handle object) {
  if (object.is_none()) return {};
  if (nb::isinstance<nb::bool_>(object)) return nb::cast<bool>(object);
  if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
  if (nb::isinstance<nb::int_>(object)) {
    Count count = 0;
    return nb::try_cast(object, count) ? Value(count) : Value(bytes_of_text(nb::str(object)));
  }
  if (nb::isinstance<nb::str>(object)) return bytes_of_text(object);
  if (nb::isinstance<nb::dict>(object)) {
    Value::Object members;
    for (const auto [key, member] : nb::borrow<nb::dict>(object))
      members.emplace_back(bytes_of_text(key), value_of(member));
    return members;
  }
  Value::Array items;
  for (const nb::handle item : object) items.push_back(value_of(item));
  return items;
}

}  // namespace tutti
