#include "transport/watchdog/socket.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace tutti {
namespace {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  bool is_unix() const { return storage.ss_family == AF_UNIX; }
  std::string numeric_host() {
    if (is_unix()) return "127.0.0.1";
    char text[NI_MAXHOST] = "";
    ::getnameinfo(get(), length, text, sizeof text, nullptr, 0, NI_NUMERICHOST);
    return text;
  }
};

std::vector<SocketAddress> resolve(const Endpoint& endpoint) {
  if (endpoint.is_local()) {
    // A leading zero makes the name abstract: it has no file, and goes when its socket does.
    SocketAddress address;
    auto& local = reinterpret_cast<sockaddr_un&>(address.storage);
    local.sun_family = AF_UNIX;
    address.length =
        offsetof(sockaddr_un, sun_path) + 1 + endpoint.host.copy(local.sun_path + 1, sizeof local.sun_path - 1);
    return {address};
  }
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  const std::string port = std::to_string(std::max(endpoint.port, 0));
  std::vector<SocketAddress> addresses;
  for (const std::string_view host : split(endpoint.host, ',')) {
    addrinfo* found = nullptr;
    if (::getaddrinfo(std::string(host).c_str(), port.c_str(), &hints, &found) != 0) continue;
    for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
      SocketAddress& address = addresses.emplace_back();
      address.length = each->ai_addrlen;
      std::memcpy(&address.storage, each->ai_addr, each->ai_addrlen);
    }
    ::freeaddrinfo(found);
  }
  return addresses;
}

Descriptor socket_for(const SocketAddress& address) {
  return Descriptor(::socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

void switch_on(const Descriptor& socket, int level, int option) {
  const int on = 1;
  ::setsockopt(socket.get(), level, option, &on, sizeof on);
}

SocketAddress address_of(int socket) {
  SocketAddress address;
  ::getsockname(socket, address.get(), &address.length);
  return address;
}

// Readies a connected socket, and says whether its other end may be talked to.
bool admit_peer(const Descriptor& socket) {
  SocketAddress mine = address_of(socket.get());
  if (mine.is_unix()) {
    ucred peer{};
    socklen_t length = sizeof peer;
    return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == ::geteuid();
  }
  switch_on(socket, IPPROTO_TCP, TCP_NODELAY);
  // Retrying a port of this host on which nobody listens yet can connect a socket to itself.
  SocketAddress theirs;
  return ::getpeername(socket.get(), theirs.get(), &theirs.length) == 0 &&
         std::memcmp(mine.get(), theirs.get(), mine.length) != 0;
}

Descriptor listen_on_first(const Endpoint& endpoint, std::vector<SocketAddress> addresses, std::string reason) {
  for (SocketAddress& address : addresses) {
    Descriptor socket = socket_for(address);
    if (endpoint.port > 0) switch_on(socket, SOL_SOCKET, SO_REUSEADDR);
    if (::bind(socket.get(), address.get(), address.length) == 0 && ::listen(socket.get(), SOMAXCONN) == 0)
      return socket;
    reason = std::strerror(errno);
  }
  if (endpoint.port == Endpoint::any_port) fail("no port of {} can be listened on ({})", endpoint.host, reason);
  fail("rank 0 cannot listen on {} ({}): give --rendezvous one of its host's addresses and a free port",
       endpoint.describe(), reason);
}

}  // namespace

bool is_loopback(std::string_view address) { return address.starts_with("127.") || address == "::1"; }

std::string outside_addresses() {
  ifaddrs* interfaces = nullptr;
  if (::getifaddrs(&interfaces) != 0) return {};
  std::vector<std::string> found;
  for (const ifaddrs* each = interfaces; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
    SocketAddress address{.length = sizeof(sockaddr_in)};
    std::memcpy(&address.storage, each->ifa_addr, address.length);
    if ((each->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING) found.push_back(address.numeric_host());
  }
  ::freeifaddrs(interfaces);
  return join(found, ",");
}

std::string Endpoint::describe() const {
  if (is_local()) return "a socket of this host";
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

Descriptor listen_on(const Endpoint& endpoint) {
  std::vector<SocketAddress> addresses = resolve(endpoint);
  const auto stands_for_all = [](SocketAddress address) {
    return address.numeric_host() == every_address || address.numeric_host() == "::";
  };
  const bool refused = std::erase_if(addresses, stands_for_all) > 0;
  return listen_on_first(endpoint, std::move(addresses),
                         refused ? "it stands for every address" : "the name is unknown");
}

Descriptor listen_for_other_hosts(const Endpoint& endpoint) {
  const std::vector<SocketAddress> addresses = resolve(endpoint);
  const bool is_meant = endpoint.is_local() || is_loopback(endpoint.host) || endpoint.host.starts_with("localhost");
  const auto stays_here = [](SocketAddress address) { return is_loopback(address.numeric_host()); };
  if (is_meant || addresses.empty() || !std::ranges::all_of(addresses, stays_here)) return listen_on(endpoint);
  return listen_on_first(endpoint, resolve({std::string(every_address), endpoint.port}), {});
}

Endpoint endpoint_of(const Descriptor& listener) {
  SocketAddress address = address_of(listener.get());
  if (address.is_unix()) return {reinterpret_cast<const sockaddr_un&>(address.storage).sun_path + 1};
  // The port has the same place in both versions of IP.
  return {address.numeric_host(), ntohs(reinterpret_cast<const sockaddr_in&>(address.storage).sin_port)};
}

Descriptor accept_from(const Descriptor& listener) {
  while (true) {
    Descriptor socket(::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket || admit_peer(socket)) return socket;
  }
}

Descriptor try_to_connect(const Endpoint& endpoint) {
  for (SocketAddress& address : resolve(endpoint)) {
    Descriptor socket = socket_for(address);
    if (::connect(socket.get(), address.get(), address.length) != 0) {
      pollfd pending{socket.get(), POLLOUT, 0};
      if (errno != EINPROGRESS || ::poll(&pending, 1, 1000) != 1) continue;
    }
    if (admit_peer(socket)) return socket;
  }
  return Descriptor();
}

std::string own_address(int socket) { return address_of(socket).numeric_host(); }

std::string peer_address(int socket) {
  SocketAddress address;
  ::getpeername(socket, address.get(), &address.length);
  return address.numeric_host();
}

std::string address_towards(const Endpoint& endpoint) {
  for (SocketAddress& address : resolve(endpoint)) {
    const Descriptor socket(::socket(address.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (::connect(socket.get(), address.get(), address.length) == 0) return own_address(socket.get());
  }
  fail("there is no route to {}", endpoint.describe());
}

Connection::Connection(const Endpoint& endpoint) {
  std::vector<SocketAddress> addresses = resolve(endpoint);
  open_ = !addresses.empty();
  if (!open_) return;
  socket_ = socket_for(addresses[0]);
  if (!endpoint.is_local()) switch_on(socket_, IPPROTO_TCP, TCP_NODELAY);
  if (::connect(descriptor(), addresses[0].get(), addresses[0].length) != 0 && errno != EINPROGRESS) {
    note_failure(errno);
    open_ = false;
  } else if (endpoint.is_local()) {
    open_ = admit_peer(socket_);
  }
}

void Connection::note_failure(int error) { reached_host_ |= error == ECONNREFUSED || error == ECONNRESET; }

short Connection::events() const { return outbox_.empty() ? POLLIN : POLLIN | POLLOUT; }

void Connection::close() {
  open_ = false;
  inbox_.clear();
}

void Connection::queue(std::uint8_t kind, std::string_view payload) {
  const std::uint64_t length = payload.size();
  outbox_.append(reinterpret_cast<const char*>(&length), sizeof length)
      .append(1, static_cast<char>(kind))
      .append(payload);
  flush();
}

void Connection::flush() {
  while (open_ && written_ < outbox_.size()) {
    const ssize_t sent = ::send(descriptor(), outbox_.data() + written_, outbox_.size() - written_, MSG_NOSIGNAL);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (sent < 0) note_failure(errno);
    if (sent < 0) break;  // The next read finds that the other end has gone.
    reached_host_ = true;
    written_ += sent;
  }
  outbox_.clear();
  written_ = 0;
}

void Connection::pump() {
  flush();
  char block[1 << 16];
  const ssize_t got = ::recv(descriptor(), block, sizeof block, 0);
  if (got > 0) inbox_.append(block, got);
  if (got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR))) return;
  if (got < 0) note_failure(errno);
  open_ = false;
}

std::optional<Connection::Frame> Connection::take_frame(std::size_t most_bytes) {
  std::uint64_t length = 0;
  constexpr std::size_t header = sizeof length + 1;
  if (inbox_.size() < header) return std::nullopt;
  std::memcpy(&length, inbox_.data(), sizeof length);
  if (length > most_bytes) close();
  if (length > most_bytes || inbox_.size() - header < length) return std::nullopt;
  Frame frame{static_cast<std::uint8_t>(inbox_[sizeof length]), inbox_.substr(header, length)};
  inbox_.erase(0, header + length);
  return frame;
}

}  // namespace tutti
