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
  static constexpr int any_port = -1;  ///< For listening.

  std::string host;  ///< Several that are separated by commas are tried in turn.
  int port = 0;

  bool is_local() const { return port == 0; }
  std::string describe() const;
  static void fields(auto& self, auto& visit) { visit(self.host, self.port); }
};

inline constexpr std::string_view every_address = "0.0.0.0";
bool is_loopback(std::string_view address);
/// The IPv4 addresses of this host's running interfaces other than loopback, with commas between them.
std::string outside_addresses();

// No socket here blocks, or is inherited by another program.

/// Listens on that one address. Throws InputError if it cannot, or if the address stands for all.
Descriptor listen_on(const Endpoint& endpoint);
/// The same, except for a name other than localhost that means only loopback here, as Debian and Ubuntu have a host's
/// own. Other hosts know it by some other address, so this listens on every IPv4 address.
Descriptor listen_for_other_hosts(const Endpoint& endpoint);
Endpoint endpoint_of(const Descriptor& listener);
/// Nothing if nobody waits. A caller who belongs to another user is turned away.
Descriptor accept_from(const Descriptor& listener);
/// Nothing if there is no answer within a second.
Descriptor try_to_connect(const Endpoint& endpoint);
/// The numeric addresses of this end and of the other, and loopback for a Unix socket.
std::string own_address(int socket);
std::string peer_address(int socket);
/// The address from which this host would call that one. Sends nothing.
std::string address_towards(const Endpoint& endpoint);

/// Frames over a socket: a length, a kind and a payload.
class Connection {
 public:
  struct Frame {
    std::uint8_t kind = 0;
    std::string payload;
  };

  explicit Connection(Descriptor socket) : socket_(std::move(socket)), reached_host_(true) {}
  /// Calls a numeric address without waiting. What is sent meanwhile is kept.
  explicit Connection(const Endpoint& endpoint);

  int descriptor() const { return socket_.get(); }
  /// What to poll for.
  short events() const;
  /// False once the other end has gone or sent too large a frame. Frames that came before can still be taken.
  bool is_open() const { return open_; }
  void close();
  /// Whether the other host has taken or refused the call.
  bool reached_host() const { return reached_host_; }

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
  void note_failure(int error);

  Descriptor socket_;
  bool open_ = true;
  bool reached_host_ = false;
  std::string inbox_;
  std::string outbox_;
  std::size_t written_ = 0;
};

}  // namespace tutti
