#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.hpp"
#include "transport/call.hpp"
#include "transport/control.hpp"

// The streams are those of workload/workload.hpp. A call starts once the compute stream has reached it and the call
// before it on its stream has ended. Each group has a stream, and unbatched sends and receives have one for each peer
// (on NCCL they use the group's). Sends to a peer meet its receives in the order in which both were issued.
//
// On the CPU the host is the compute stream, and posted calls run on threads of their own. On a GPU nothing here holds
// the host but `synchronize` and `wait_on_host`, so read the clock after those, or use the device's events.
//
// One thread at a time may use a transport and its groups. Every wait has the transport's deadline.

namespace tutti {

/// A posted call or batch. Its buffers must stay until it has ended.
class Posted {
 public:
  virtual ~Posted() = default;
  /// Holds the compute stream until the call has ended.
  virtual void wait() = 0;
  virtual void wait_on_host() = 0;
  virtual bool ended() = 0;
  /// From its start on its stream to its end. It must have ended.
  virtual double seconds() = 0;
  /// When it started, from a reached mark of the transport's device. It must have ended.
  virtual double start_seconds_since(const Event& mark) = 0;
};
using Request = std::shared_ptr<Posted>;

/// A group of ranks. Its members make the same collective calls in the same order. It must not outlive its transport.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Ranks of the world, by position.
  const std::vector<int>& members() const { return members_; }
  int size() const { return static_cast<int>(members_.size()); }
  /// This rank's position.
  int rank() const { return position_; }

  /// Blocking: the compute stream waits for it at once.
  virtual void run(const Call& call) = 0;
  /// Sends and receives that proceed together, in any order.
  virtual void run_batch(std::span<const Call> calls) = 0;

  /// Runs beside compute, and also after the requests in `after`, which may be of other groups. Counts are copied.
  virtual Request post(const Call& call, std::span<const Request> after = {}) = 0;
  virtual Request post_batch(std::span<const Call> calls, std::span<const Request> after = {}) = 0;

 protected:
  Communicator(std::vector<int> members, int position) : members_(std::move(members)), position_(position) {}

 private:
  std::vector<int> members_;
  int position_;
};

/// Device work that was captured once. It must not outlive the groups that it uses.
class Graph {
 public:
  virtual ~Graph() = default;
  /// Queues all of it on the compute stream.
  virtual void launch() = 0;
};

/// One rank's end of MPI, Gloo, NCCL or the threads of a test. transport/ranks.hpp gives one.
class Transport {
 public:
  virtual ~Transport() = default;

  /// "mpi", "gloo", "nccl" or "threads".
  virtual std::string_view name() const = 0;
  /// The library and its version, for reports.
  virtual std::string library() const = 0;

  virtual int rank() const = 0;
  int size() const { return static_cast<int>(hosts().size()); }
  /// Each rank's host name.
  virtual const std::vector<std::string>& hosts() const = 0;
  virtual double timeout_seconds() const = 0;
  /// True on rank 0, and on its deputy, which is on another host if there is one and reports if rank 0 is lost.
  virtual bool may_report() const = 0;

  virtual Device& device() = 0;
  virtual Control& control() = 0;
  virtual Communicator& world() = 0;
  /// Only the members call this, all with the same list, and ranks that share several groups make them in the same
  /// order. `name` appears in messages.
  virtual std::unique_ptr<Communicator> make_group(std::vector<int> members, std::string_view name) = 0;

  /// Holds the host until the compute stream and all posted calls have ended. Only NCCL waits for buffered sends.
  virtual void synchronize() = 0;
  /// Runs a step that waits for other ranks by means of its own, with the deadline and the diagnosis of a call.
  virtual void watch(const char* activity, const std::function<void()>& step) = 0;

  virtual bool has_graphs() const { return false; }
  /// Records the calls and device work that `issue` queues, without running them. It must wait for whatever it posts,
  /// and never on the host. Throws UnavailableError unless `has_graphs`.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& issue) = 0;

  /// A rank inside MPI cannot be called back, so a fault (a rank dies, hangs or disagrees, or Ctrl-C) ends the process
  /// from a watchdog thread, with a message and status 1. Just before, that thread calls `keep` with the message, on
  /// the one rank that reports: rank 0, or its deputy. It has a few seconds to print or save the results so far, and
  /// must lock what it shares with the rank's own thread. What it uses must last until run_ranks ends. Ranks that are
  /// threads throw TransportError instead, and never call it.
  virtual void on_fault(std::function<void(std::string_view message)> keep) = 0;
};

}  // namespace tutti
