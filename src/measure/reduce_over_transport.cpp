#include "measure/reduce_over_transport.hpp"

#include <utility>

namespace tutti {
namespace {

class CommunicatorNetwork final : public Network {
 public:
  explicit CommunicatorNetwork(Communicator& group) : group_(group) {}

  int rank() const override { return group_.rank(); }
  int size() const override { return group_.size(); }

  void post(std::span<const Message> sends, std::span<const Message> receives) override {
    calls_.clear();
    for (const auto& [peer, bytes] : receives)
      calls_.push_back({.op = Collective::recv, .peer = peer, .out = bytes.data(), .elems = std::ssize(bytes)});
    for (const auto& [peer, bytes] : sends)
      calls_.push_back({.op = Collective::send, .peer = peer, .in = bytes.data(), .elems = std::ssize(bytes)});
    posted_ = group_.post_batch(calls_);
  }

  void wait() override { std::exchange(posted_, nullptr)->wait_on_host(); }

 private:
  Communicator& group_;
  std::vector<Call> calls_;
  Request posted_;
};

}  // namespace

std::unique_ptr<Network> network_over(Communicator& group) { return std::make_unique<CommunicatorNetwork>(group); }

void use_collectives_of(Communicator& group, DeviceReduction& how) {
  const auto collective = [&group, scratch = how.scratch](Collective op) {
    return [&group, scratch, op](Count from, Count to, Count share_bytes) {
      group.run({.op = op, .in = scratch + from, .out = scratch + to, .elems = share_bytes});
    };
  };
  how.rank = group.rank();
  how.ranks = group.size();
  how.all_to_all = collective(Collective::all_to_all);
  how.all_gather = collective(Collective::all_gather);
}

}  // namespace tutti
