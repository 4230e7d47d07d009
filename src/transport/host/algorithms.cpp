#include "transport/host/algorithms.hpp"

#include <algorithm>
#include <cstring>

#include "base/numbers.hpp"
#include "transport/shares.hpp"

namespace tutti {
namespace {

// Each algorithm sends the least that its collective allows.
class Algorithms {
 public:
  Algorithms(const Call& call, Channel& channel, int position, int size, std::vector<std::byte>& scratch)
      : call_(call), channel_(channel), me_(position), size_(size), scratch_(scratch) {}

  void run() {
    switch (call_.op) {
      case Collective::all_reduce:
        return all_reduce();
      case Collective::all_gather:
        return all_gather(call_.in, {call_, call_.out_counts, size_});
      case Collective::reduce_scatter:
        return reduce_scatter({call_, call_.in_counts, size_}, static_cast<std::byte*>(call_.out));
      case Collective::all_to_all:
        return all_to_all();
      case Collective::broadcast:
        return broadcast();
      case Collective::reduce:
        return reduce();
      case Collective::gather:
        return gather(call_.in, {call_, call_.out_counts, size_});
      case Collective::scatter:
        return scatter();
      default:
        return barrier();
    }
  }

 private:
  static constexpr Count piece_bytes = mib;  // Small enough to be summed while it is in the cache.

  int ahead(int steps) const { return (me_ + steps) % size_; }
  int behind(int steps) const { return (me_ + size_ - steps) % size_; }

  void send(int peer, const void* data, Count bytes) {
    if (bytes > 0) queued_.push_back({true, peer, collective_tag, const_cast<void*>(data), bytes});
  }
  void receive(int peer, void* data, Count bytes) {
    if (bytes > 0) queued_.push_back({false, peer, collective_tag, data, bytes});
  }
  void exchange() {
    if (!queued_.empty()) channel_.exchange(queued_);
    queued_.clear();
  }
  static void keep(void* to, const void* from, Count bytes) {
    if (bytes > 0 && to != from) std::memcpy(to, from, bytes);
  }
  std::byte* scratch(Count bytes) {
    if (std::ssize(scratch_) < bytes) scratch_.resize(bytes);
    return scratch_.data();
  }

  // Dissemination: after round k a member has heard, directly or not, from the 2^k before it.
  void barrier() {
    std::byte tokens[2] = {};
    for (int steps = 1; steps < size_; steps *= 2) {
      receive(behind(steps), &tokens[0], 1);
      send(ahead(steps), &tokens[1], 1);
      exchange();
    }
  }

  // A binomial tree: the members that have the data double each round.
  void broadcast() {
    const Count bytes = call_.elems * bytes_of(call_.dtype);
    const int from_root = behind(call_.peer);
    if (from_root == 0) keep(call_.out, call_.in, bytes);
    for (int have = 1; have < size_; have *= 2) {
      if (from_root < have && from_root + have < size_) send(ahead(have), call_.out, bytes);
      if (from_root >= have && from_root < 2 * have) receive(behind(have), call_.out, bytes);
      exchange();
    }
  }

  // A ring: each round passes on the share that came in the round before.
  void all_gather(const void* mine, const Shares& shares) {
    keep(shares.in(call_.out, me_), mine, shares.bytes(me_));
    for (int round = 1; round < size_; ++round) {
      receive(behind(1), shares.in(call_.out, behind(round)), shares.bytes(behind(round)));
      send(ahead(1), shares.in(call_.out, behind(round - 1)), shares.bytes(behind(round - 1)));
      exchange();
    }
  }

  // Pairwise: each round sends one member its share, and adds in what another sends, a piece at a time.
  void reduce_scatter(const Shares& shares, std::byte* result) {
    const std::byte* so_far = shares.in(call_.in, me_);
    if (size_ == 1) keep(result, so_far, shares.bytes(me_));
    std::byte* arrived = scratch(piece_bytes);
    for (int round = 1; round < size_; ++round, so_far = result) {
      const int to = ahead(round);
      for (Count at = 0; at < std::max(shares.bytes(to), shares.bytes(me_)); at += piece_bytes) {
        const Count incoming = std::min(piece_bytes, shares.bytes(me_) - at);
        const Count outgoing = std::min(piece_bytes, shares.bytes(to) - at);
        receive(behind(round), arrived, incoming);
        if (outgoing > 0) send(to, shares.in(call_.in, to) + at, outgoing);
        exchange();
        if (incoming <= 0) continue;
        combine(so_far + at, arrived, result + at, call_.dtype, incoming / bytes_of(call_.dtype), call_.reduction);
      }
    }
  }

  void all_reduce() {
    const Shares shares = Shares::dividing(call_.elems, call_.dtype, size_);
    reduce_scatter(shares, shares.in(call_.out, me_));
    all_gather(shares.in(call_.out, me_), shares);
  }

  void reduce() {
    const Shares shares = Shares::dividing(call_.elems, call_.dtype, size_);
    std::byte* mine =
        me_ == call_.peer ? shares.in(call_.out, me_) : scratch(piece_bytes + shares.bytes(me_)) + piece_bytes;
    reduce_scatter(shares, mine);
    gather(mine, shares);
  }

  void gather(const void* mine, const Shares& shares) {
    if (me_ == call_.peer) {
      keep(shares.in(call_.out, me_), mine, shares.bytes(me_));
      for (int i = 1; i < size_; ++i) receive(ahead(i), shares.in(call_.out, ahead(i)), shares.bytes(ahead(i)));
    } else {
      send(call_.peer, mine, shares.bytes(me_));
    }
    exchange();
  }

  void scatter() {
    const Shares shares(call_, call_.in_counts, size_);
    if (me_ == call_.peer) {
      keep(call_.out, shares.in(call_.in, me_), shares.bytes(me_));
      for (int i = 1; i < size_; ++i) send(ahead(i), shares.in(call_.in, ahead(i)), shares.bytes(ahead(i)));
    } else {
      receive(call_.peer, call_.out, shares.bytes(me_));
    }
    exchange();
  }

  void all_to_all() {
    const Shares given(call_, call_.in_counts, size_);
    const Shares got(call_, call_.out_counts, size_);
    keep(got.in(call_.out, me_), given.in(call_.in, me_), got.bytes(me_));
    for (int i = 1; i < size_; ++i) receive(behind(i), got.in(call_.out, behind(i)), got.bytes(behind(i)));
    for (int i = 1; i < size_; ++i) send(ahead(i), given.in(call_.in, ahead(i)), given.bytes(ahead(i)));
    exchange();
  }

  const Call& call_;
  Channel& channel_;
  int me_;
  int size_;
  std::vector<std::byte>& scratch_;
  std::vector<Transfer> queued_;
};

}  // namespace

void run_from_transfers(const Call& call, Channel& channel, int position, int size, std::vector<std::byte>& scratch) {
  Algorithms(call, channel, position, size, scratch).run();
}

}  // namespace tutti
