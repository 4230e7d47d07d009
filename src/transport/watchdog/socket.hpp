#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/descriptor.hpp"

namespace tutti {

/// A TCP address, or with port 0 the name of a Unix socket, which only this user's processes on this host may use.
struct Endpoint {
  std::string host;
  int port = 0;

  bool is_local() const { return port == 0; }
  std::string describe() const;
};

// No socket here blocks, or is inherited by another program.

/// Listens on that one address. Throws InputError if it cannot, or if the address stands for all.
Descriptor listen_on(const Endpoint& endpoint);
/// Nothing if nobody waits. A caller who belongs to another user is turned away.
Descriptor accept_from(const Descriptor& listener);
/// Nothing if there is no answer within a second.
Descriptor try_to_connect(const Endpoint& endpoint);
/// The numeric address of this end, and loopback for a Unix socket.
std::string own_address(const Descriptor& socket);

/// Frames over a socket: a length, a kind and a payload.
class Connection {
 public:
  struct Frame {
    std::uint8_t kind = 0;
    std::string payload;
  };

  explicit Connection(Descriptor socket) : socket_(std::move(socket)) {}

  int descriptor() const { return socket_.get(); }
  /// What to poll for.
  short events() const;
  /// False once the other end has gone or sent too large a frame. Frames that came before can still be taken.
  bool is_open() const { return open_; }
  void close();

  template <typename Kind>
  void send(Kind kind, std::string_view payload = {}) {
    queue(static_cast<std::uint8_t>(kind), payload);
  }
  /// Writes and reads what it can without waiting.
  void pump();
  std::optional<Frame> take_frame(std::size_t most_bytes = SIZE_MAX);

 private:
  void queue(std::uint8_t kind, std::string_view payload);
  void flush();

  Descriptor socket_;
  bool open_ = true;
  std::string inbox_;
  std::string outbox_;
  std::size_t written_ = 0;
};

}  // namespace tutti
