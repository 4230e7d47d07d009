#include "device/module.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

#include "base/fail.hpp"

namespace tutti {
namespace {

std::string folder_of_this_code() {
  Dl_info info{};
  link_map* object = nullptr;
  ::dladdr1(reinterpret_cast<void*>(&folder_of_this_code), &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  const bool in_executable = object == nullptr || object->l_name[0] == '\0';
  const std::unique_ptr<char, decltype(&std::free)> path(
      ::realpath(in_executable ? "/proc/self/exe" : object->l_name, nullptr), &std::free);
  const std::string file = path ? path.get() : "./";
  return file.substr(0, file.rfind('/'));
}

std::vector<std::string> module_folders() {
  const char* given = std::getenv("TUTTI_MODULE_PATH");
  if (given != nullptr && *given != '\0') return {given};
  const std::string here = folder_of_this_code();
  return {here.substr(0, here.rfind('/')) + "/lib/tutti", here + "/lib/tutti", here};
}

void* load(std::string_view module, const std::string& path) {
  // Open MPI's own plug-ins expect its symbols to be global.
  const int flags = RTLD_NOW | RTLD_NODELETE | (module == "mpi" ? RTLD_GLOBAL : RTLD_LOCAL);
  if (module != "nccl") return ::dlopen(path.c_str(), flags);
  // NCCL logs to what `stdout` is as it loads, and its lines would land among the results. NCCL_DEBUG_FILE=/dev/stderr
  // is no way out: NCCL truncates that file, and ignores it under NCCL_DEBUG=VERSION.
  std::FILE* const results = std::exchange(stdout, stderr);
  void* library = ::dlopen(path.c_str(), flags);
  stdout = results;
  return library;
}

}  // namespace

std::string find_module(std::string_view module) {
  for (const std::string& folder : module_folders()) {
    std::string path = fmt::format("{}/libtutti_{}.so", folder, module);
    if (::access(path.c_str(), F_OK) == 0) return path;
  }
  return {};
}

void* module_symbol(std::string_view module, const char* symbol, std::string_view needs) {
  const std::string path = find_module(module);
  if (path.empty()) {
    fail<UnavailableError>(
        "this build of tutti has no {0} module (libtutti_{0}.so is not in {1}): install {2} and build again", module,
        module_folders().front(), needs);
  }
  void* library = load(module, path);
  void* found = library != nullptr ? ::dlsym(library, symbol) : nullptr;
  if (found == nullptr)
    fail<UnavailableError>("the {} module, which needs {}, cannot be loaded: {}", module, needs, ::dlerror());
  return found;
}

}  // namespace tutti
