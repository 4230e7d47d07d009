#include "transport/watchdog/socket.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <vector>

#include "base/fail.hpp"

namespace tutti {
namespace {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  bool is_unix() const { return storage.ss_family == AF_UNIX; }
  std::string numeric_host() {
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
  addrinfo* found = nullptr;
  if (::getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &hints, &found) != 0) return {};
  std::vector<SocketAddress> addresses;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    SocketAddress& address = addresses.emplace_back();
    address.length = each->ai_addrlen;
    std::memcpy(&address.storage, each->ai_addr, each->ai_addrlen);
  }
  ::freeaddrinfo(found);
  return addresses;
}

Descriptor socket_for(const SocketAddress& address) {
  return Descriptor(::socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

void switch_on(const Descriptor& socket, int level, int option) {
  const int on = 1;
  ::setsockopt(socket.get(), level, option, &on, sizeof on);
}

SocketAddress address_of(const Descriptor& socket) {
  SocketAddress address;
  ::getsockname(socket.get(), address.get(), &address.length);
  return address;
}

// Readies a connected socket, and says whether its other end may be talked to.
bool admit_peer(const Descriptor& socket) {
  SocketAddress mine = address_of(socket);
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

}  // namespace

std::string Endpoint::describe() const {
  if (is_local()) return "a socket of this host";
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

Descriptor listen_on(const Endpoint& endpoint) {
  std::string reason = "the name is unknown";
  for (SocketAddress& address : resolve(endpoint)) {
    if (const std::string host = address.is_unix() ? "" : address.numeric_host(); host == "0.0.0.0" || host == "::") {
      reason = "it stands for every address";
      continue;
    }
    Descriptor socket = socket_for(address);
    switch_on(socket, SOL_SOCKET, SO_REUSEADDR);
    if (::bind(socket.get(), address.get(), address.length) == 0 && ::listen(socket.get(), SOMAXCONN) == 0)
      return socket;
    reason = std::strerror(errno);
  }
  fail("rank 0 cannot listen on {} ({}): give --rendezvous one of its host's addresses and a free port",
       endpoint.describe(), reason);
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

std::string own_address(const Descriptor& socket) {
  SocketAddress address = address_of(socket);
  return address.is_unix() ? "127.0.0.1" : address.numeric_host();
}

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
  while (written_ < outbox_.size()) {
    const ssize_t sent = ::send(descriptor(), outbox_.data() + written_, outbox_.size() - written_, MSG_NOSIGNAL);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (sent < 0) break;  // The next read finds that the other end has gone.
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
  if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) open_ = false;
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
