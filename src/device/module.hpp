#pragma once

#include <string>
#include <string_view>

namespace tutti {

/// The path of libtutti_MODULE.so, or nothing if there is none. It is looked for in $TUTTI_MODULE_PATH if that is set,
/// and otherwise in ../lib/tutti, lib/tutti and . from the executable or shared object that holds this code.
std::string find_module(std::string_view module);

/// Loads a module for good and gives one of its C symbols. Throws UnavailableError, saying why; `needs` names what must
/// be installed for the module to be built.
void* module_symbol(std::string_view module, const char* symbol, std::string_view needs);

template <typename Function>
Function* module_function(std::string_view module, const char* symbol, std::string_view needs) {
  return reinterpret_cast<Function*>(module_symbol(module, symbol, needs));
}

}  // namespace tutti
