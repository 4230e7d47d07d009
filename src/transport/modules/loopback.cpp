// Preloaded into the mpiexec that --ranks starts. Open MPI's launcher listens on every address whatever it is told,
// even when all ranks are local, so this turns a bind to every address into a bind to loopback.

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
extern "C" int bind(int socket, const sockaddr* address, socklen_t length) noexcept {
  sockaddr_in version_4{};
  sockaddr_in6 version_6{};
  if (length >= sizeof version_4 && address->sa_family == AF_INET) {
    std::memcpy(&version_4, address, sizeof version_4);
    if (version_4.sin_addr.s_addr == htonl(INADDR_ANY)) version_4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return static_cast<int>(::syscall(SYS_bind, socket, &version_4, sizeof version_4));
  }
  if (length >= sizeof version_6 && address->sa_family == AF_INET6) {
    std::memcpy(&version_6, address, sizeof version_6);
    if (IN6_IS_ADDR_UNSPECIFIED(&version_6.sin6_addr)) {
      version_6.sin6_addr = in6addr_loopback;
      if (::syscall(SYS_bind, socket, &version_6, sizeof version_6) == 0) return 0;
      // A host without ::1 still has ::ffff:127.0.0.1.
      version_6.sin6_addr.s6_addr32[2] = htonl(0xffff);
      version_6.sin6_addr.s6_addr32[3] = htonl(INADDR_LOOPBACK);
    }
    return static_cast<int>(::syscall(SYS_bind, socket, &version_6, sizeof version_6));
  }
  return static_cast<int>(::syscall(SYS_bind, socket, address, length));
}
