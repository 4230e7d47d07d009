#pragma once

// What a transport is made from. Calls arrive here checked, and may wait for ever: deadlines are kept above.

#include "transport/transport.hpp"

namespace tutti {

/// Named values that all ranks see, for finding each other.
class Store {
 public:
  virtual ~Store() = default;
  /// Each key is set once.
  virtual void set(const std::string& key, std::string_view value) = 0;
  /// Waits until the key is set.
  virtual std::string get(const std::string& key) = 0;
};

/// Carries Control's messages, which pass between neighbours in the tree of ranks, and from rank 0 to its deputy.
class Messenger {
 public:
  virtual ~Messenger() = default;
  virtual void send(int rank, std::string_view bytes) = 0;
  virtual std::string receive(int rank) = 0;
};

struct GroupSpec {
  std::vector<int> members;
  int position = 0;
  std::string key;  ///< The same on all members, and no other group's.
};

/// Carries the calls of one rank.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string library() const = 0;
  virtual Device& device() = 0;
  virtual std::unique_ptr<Communicator> open(const GroupSpec& group) = 0;
  virtual void synchronize() = 0;
  virtual bool has_graphs() const { return false; }
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& /*issue*/) { return nullptr; }

  // Any thread may call these two.
  /// The first error in a call that ran in the background, or nothing.
  virtual std::string failure() = 0;
  /// Stops what runs on a device, which would otherwise wait for its peers for ever.
  virtual void abort() {}
};

/// One message between two members of a group.
struct Transfer {
  bool sends = false;
  int peer = 0;  ///< Never oneself.
  int tag = 0;   ///< Up to `most_tag`. Messages with the same ends and tag keep their order.
  void* data = nullptr;
  Count bytes = 0;
};
inline constexpr int most_tag = 32767;  // What every MPI allows.

/// A group of a library that moves host memory. Its calls block, and threads may make them at once, though only one of
/// them a collective.
class Channel {
 public:
  virtual ~Channel() = default;
  /// Starts all the transfers, and waits for them.
  virtual void exchange(std::span<const Transfer> transfers) = 0;
  /// Runs a collective if the library has it, with avg as sum. All members give the same answer.
  virtual bool run_natively(const Call& /*call*/) { return false; }
};

class Fabric {
 public:
  virtual ~Fabric() = default;
  virtual std::string library() const = 0;
  virtual std::unique_ptr<Channel> open(const GroupSpec& group) = 0;
};

/// MPI knows its own world. Destroying this finalises MPI.
class MpiFabric : public Fabric {
 public:
  virtual int rank() const = 0;
  virtual int size() const = 0;
};

// What the modules export. The caller owns the results.
extern "C" {
MpiFabric* tutti_open_mpi(bool with_threads);
/// Listens on `address` unless an interface is named.
Fabric* tutti_open_gloo(Store& store, const std::string& address, const std::string& interface);
Backend* tutti_open_nccl(Store& store, std::unique_ptr<Device> gpu);
}

}  // namespace tutti
