// Preloaded into a program, kills it just before its KILL_AT-th call that changes a folder or deals with a child.

#include <dlfcn.h>

#include <cstdlib>

// The system's headers are left out, since they declare the functions below in their own ways.
extern "C" int raise(int signal);

namespace {

constexpr int sigkill = 9;

long calls_left = [] {
  ::unsetenv("LD_PRELOAD");  // Its children are spared.
  return std::strtol(std::getenv("KILL_AT"), nullptr, 10);
}();

template <typename... Arguments>
int counted(const char* name, Arguments... arguments) {
  if (--calls_left == 0) raise(sigkill);
  return reinterpret_cast<int (*)(Arguments...)>(::dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

extern "C" {
int rename(const char* from, const char* to) { return counted("rename", from, to); }
int link(const char* from, const char* to) { return counted("link", from, to); }
int symlink(const char* target, const char* path) { return counted("symlink", target, path); }
int mkdir(const char* path, unsigned mode) { return counted("mkdir", path, mode); }
int waitpid(int process, int* status, int options) { return counted("waitpid", process, status, options); }
int posix_spawnp(int* process, const char* file, void* actions, void* attributes, char** words, char** environment) {
  return counted("posix_spawnp", process, file, actions, attributes, words, environment);
}
}
