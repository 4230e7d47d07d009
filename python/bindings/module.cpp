// tutti._core: plain data both ways, the errors, and the commands. tutti/_core.pyi declares what it holds.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "base/fail.hpp"
#include "io/files.hpp"
#include "reducer.hpp"
#include "traces/workload_file.hpp"
#include "tutti/tutti.hpp"
#include "workload/check.hpp"

namespace nb = nanobind;

namespace tutti {
namespace {

// Text from a user's file need not be UTF-8.
nb::object text_object(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

nb::object object_of(const Value& value) {
  if (value.is_null()) return nb::none();
  if (value.is_bool()) return nb::bool_(value.as_bool());
  if (value.is_integer()) return nb::int_(value.as_count());
  if (value.is_number()) return nb::float_(value.as_number());
  if (value.is_string()) return text_object(value.as_string());
  if (value.is_array()) {
    nb::list items;
    for (const Value& item : value.as_array()) items.append(object_of(item));
    return items;
  }
  nb::dict members;
  for (const auto& [key, member] : value.as_object()) members[text_object(key)] = object_of(member);
  return members;
}

// As the file system spells it, so that any path can be given.
std::string bytes_of_text(nb::handle text) {
  const nb::object encoded = nb::steal(PyUnicode_EncodeFSDefault(text.ptr()));
  if (!encoded.is_valid()) throw nb::python_error();
  const auto bytes = nb::borrow<nb::bytes>(encoded);
  return {bytes.c_str(), bytes.size()};
}

// The package has already reduced its arguments to what JSON can hold.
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

template <Answer (*Call)(const Value&)>
nb::tuple answer_tuple(const nb::dict& keywords) {
  const Value options = value_of(keywords);
  Answer answer;
  {
    const nb::gil_scoped_release released;
    answer = Call(options);
  }
  return nb::make_tuple(object_of(answer.data), object_of(Value::array_of(answer.warnings)));
}

std::optional<std::string> check_and_save_workload(const nb::dict& document, nb::handle path) {
  const Workload workload = read_workload_file(value_of(document), "the recording");
  if (!path.is_none())
    write_atomically(bytes_of_text(path), [&](std::ostream& out) { write_workload_file(workload, out); });
  return find_fault(workload);
}

const char* class_name_of(const Error& error) {
  if (dynamic_cast<const InputError*>(&error) != nullptr) return "InputError";
  if (dynamic_cast<const UnavailableError*>(&error) != nullptr) return "UnavailableError";
  if (dynamic_cast<const TimeoutError*>(&error) != nullptr) return "RankTimeoutError";
  return dynamic_cast<const TransportError*>(&error) != nullptr ? "TransportError" : "Error";
}

void translate_error(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object kind = nb::module_::import_("tutti._errors").attr(class_name_of(error));
    PyErr_SetObject(kind.ptr(), text_object(error.what()).ptr());
  }
}

}  // namespace
}  // namespace tutti

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's signature.
NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // A process group's reducer lives as long as the program.
  nb::register_exception_translator(tutti::translate_error);
  module.attr("version") = TUTTI_VERSION;
  module.def("plan", tutti::answer_tuple<tutti::plan>);
  module.def("predict", tutti::answer_tuple<tutti::predict>);
  module.def("workload", tutti::answer_tuple<tutti::workload>);
  module.def("check_and_save_workload", tutti::check_and_save_workload, nb::arg(), nb::arg().none());
  tutti::bind_reducer(module);
}
