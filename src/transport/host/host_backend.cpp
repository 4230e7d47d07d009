#include "transport/host/host_backend.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/fail.hpp"
#include "transport/host/algorithms.hpp"
#include "transport/host/lane.hpp"

namespace tutti {
namespace {

// A send or receive. Its tag counts those issued before it with the same ends, so that they meet in the order of issue
// on whichever lanes they run.
struct TaggedCall {
  Call call;
  int tag = 0;
};

class HostCommunicator final : public Communicator {
 public:
  HostCommunicator(const GroupSpec& group, std::unique_ptr<Channel> channel, const HostSettings& settings,
                   Background& background)
      : Communicator(group.members, group.position),
        channel_(std::move(channel)),
        settings_(settings),
        observed_(settings.before || settings.after),
        background_(background),
        lane_(background) {}

  void run(const Call& call) override {
    const bool plain = !is_point_to_point(call.op) && call.reduction != ReduceOp::avg && !observed_ && lane_.is_empty();
    if (!plain) return run_any(call);
    if (!channel_->run_natively(call)) run_from_transfers(call, *channel_, rank(), size(), scratch_);
  }

  [[gnu::noinline]] void run_any(const Call& call) {
    if (is_point_to_point(call.op)) return run_transfers({&call, 1}, peer_of(call).lane);
    lane_.drain();
    if (observed_) return run_observed(call);
    run_collective(call);
  }

  void run_batch(std::span<const Call> calls) override { run_transfers(calls, lane_); }

  Request post(const Call& call, std::span<const Request> after) override {
    if (is_point_to_point(call.op)) return post_transfers({&call, 1}, peer_of(call).lane, after);
    return post_on(
        lane_,
        [this, kept = call, in_counts = std::vector(call.in_counts.begin(), call.in_counts.end()),
         out_counts = std::vector(call.out_counts.begin(), call.out_counts.end())]() mutable {
          kept.in_counts = in_counts;
          kept.out_counts = out_counts;
          run_observed(kept);
        },
        after);
  }

  Request post_batch(std::span<const Call> calls, std::span<const Request> after) override {
    return post_transfers(calls, lane_, after);
  }

 private:
  struct Peer {
    explicit Peer(Background& background) : outbox(background, false), lane(background) {}
    int last_tags[2] = {};  // Of receives and of sends.
    Lane outbox;
    Lane lane;  // Posts to the outbox, so it ends first.
  };

  Peer& peer_of(const Call& call) { return peers_.try_emplace(call.peer, background_).first->second; }

  void run_collective(const Call& call) {
    if (!channel_->run_natively(call)) run_from_transfers(call, *channel_, rank(), size(), scratch_);
    if (call.reduction == ReduceOp::avg && reduces(call.op)) {
      divide(call.out, call.dtype, output_elems(call, rank(), size()), size());
    }
  }

  void run_observed(Call call) {
    if (settings_.before) settings_.before(call);
    run_collective(call);
    if (settings_.after) settings_.after(call);
  }

  void require_threads() const {
    if (!settings_.posts) fail<Error>("posted calls and buffered sends need ranks that were started for them");
  }

  Request post_on(Lane& lane, std::function<void()> work, std::span<const Request> after) {
    require_threads();
    return lane.post(std::move(work), after);
  }

  // What runs on the caller's stream, and what it hands to the outboxes.
  struct Batch {
    std::vector<TaggedCall> direct;
    std::vector<std::pair<TaggedCall, Lane*>> buffered;
  };

  void sort_into(Batch& batch, std::span<const Call> calls) {
    for (const Call& call : calls) {
      Peer& peer = peer_of(call);
      int& tag = peer.last_tags[call.op == Collective::send ? 1 : 0];
      tag = tag % most_tag + 1;
      if (call.op == Collective::send && call.buffered && call.peer != rank()) {
        require_threads();
        batch.buffered.emplace_back(TaggedCall{call, tag}, &peer.outbox);
      } else {
        batch.direct.push_back({call, tag});
      }
    }
  }

  void run_transfers(std::span<const Call> calls, Lane& lane) {
    // Kept between calls, so that a timed send allocates nothing.
    blocking_.direct.clear();
    blocking_.buffered.clear();
    sort_into(blocking_, calls);
    if (!blocking_.direct.empty()) lane.drain();
    run_sorted(blocking_, blocking_transfers_);
  }

  Request post_transfers(std::span<const Call> calls, Lane& lane, std::span<const Request> after) {
    Batch sorted;
    sort_into(sorted, calls);
    return post_on(
        lane,
        [this, batch = std::move(sorted)]() mutable {
          std::vector<Transfer> transfers;
          run_sorted(batch, transfers);
        },
        after);
  }

  void run_sorted(Batch& batch, std::vector<Transfer>& transfers) {
    for (const auto& [send, outbox] : batch.buffered) send_a_copy(send, *outbox);
    if (!batch.direct.empty()) exchange(batch.direct, transfers);
  }

  void send_a_copy(const TaggedCall& send, Lane& outbox) {
    const auto* data = static_cast<const std::byte*>(send.call.in);
    auto work = [this, kept = send,
                 copy = std::vector(data, data + send.call.elems * bytes_of(send.call.dtype))]() mutable {
      kept.call.in = copy.data();
      std::vector<Transfer> transfers;
      exchange({&kept, 1}, transfers);
    };
    const std::lock_guard lock(outboxes_mutex_);
    outbox.post(std::move(work), {});
  }

  void exchange(std::span<TaggedCall> calls, std::vector<Transfer>& transfers) {
    transfers.clear();
    for (auto& [call, tag] : calls) {
      if (settings_.before) settings_.before(call);
      if (call.peer == rank()) continue;
      const bool sends = call.op == Collective::send;
      transfers.push_back(
          {sends, call.peer, tag, sends ? const_cast<void*>(call.in) : call.out, call.elems * bytes_of(call.dtype)});
    }
    if (transfers.size() < calls.size()) deliver_to_self(calls);
    channel_->exchange(transfers);
    if (!settings_.after) return;
    for (const TaggedCall& each : calls) settings_.after(each.call);
  }

  void deliver_to_self(std::span<const TaggedCall> calls) const {
    for (const TaggedCall& send : calls) {
      if (send.call.op != Collective::send || send.call.peer != rank() || send.call.elems == 0) continue;
      const auto receive = std::ranges::find_if(calls, [&](const TaggedCall& each) {
        return each.call.op == Collective::recv && each.call.peer == rank() && each.tag == send.tag;
      });
      if (receive != calls.end())
        std::memmove(receive->call.out, send.call.in, send.call.elems * bytes_of(send.call.dtype));
    }
  }

  std::unique_ptr<Channel> channel_;
  const HostSettings& settings_;
  bool observed_;
  Background& background_;
  std::vector<std::byte> scratch_;
  Batch blocking_;
  std::vector<Transfer> blocking_transfers_;
  std::mutex outboxes_mutex_;  // Lanes post to them too.
  // Last, and in this order, since lanes finish their work as they are destroyed.
  std::map<int, Peer> peers_;
  Lane lane_;
};

class HostBackend final : public Backend {
 public:
  HostBackend(Fabric& fabric, HostSettings settings)
      : fabric_(fabric), settings_(std::move(settings)), device_(open_cpu(settings_.local_ranks)) {}

  std::string library() const override { return fabric_.library(); }
  Device& device() override { return *device_; }
  std::unique_ptr<Communicator> open(const GroupSpec& group) override {
    return std::make_unique<HostCommunicator>(group, fabric_.open(group), settings_, background_);
  }
  void synchronize() override { background_.drain(); }
  std::string failure() override { return background_.failure(); }

 private:
  Fabric& fabric_;
  HostSettings settings_;
  std::unique_ptr<Device> device_;
  Background background_;
};

}  // namespace

std::unique_ptr<Backend> make_host_backend(Fabric& fabric, HostSettings settings) {
  return std::make_unique<HostBackend>(fabric, std::move(settings));
}

}  // namespace tutti
