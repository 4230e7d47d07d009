#pragma once

#include <cstddef>
#include <span>

namespace tutti {

/// How a reducer reaches other ranks: bytes of host memory, sent point to point. The reducer calls it from one thread
/// at a time, which need not be the thread that made it.
class Network {
 public:
  struct Message {
    int peer = 0;
    std::span<std::byte> bytes;  ///< Never empty.
  };

  virtual ~Network() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Starts all of these together. Each list names a peer at most once, and never this rank.
  virtual void post(std::span<const Message> sends, std::span<const Message> receives) = 0;
  /// Follows each `post`, and returns when its messages have ended. Throws if they fail, or have not ended by a
  /// deadline of the network's own; their memory is then no longer touched.
  virtual void wait() = 0;
};

}  // namespace tutti
