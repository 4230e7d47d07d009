// tutti._core, whose contents tutti/_core.pyi declares.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "base/fail.hpp"
#include "commands.hpp"
#include "io/files.hpp"
#include "reducer.hpp"
#include "traces/workload_file.hpp"
#include "values.hpp"
#include "workload/check.hpp"

namespace nb = nanobind;

namespace tutti {
namespace {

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
  tutti::bind_commands(module);
  module.def("check_and_save_workload", tutti::check_and_save_workload, nb::arg(), nb::arg().none());
  tutti::bind_reducer(module);
}
