#include "support/shared_process.hpp"

#include <cstring>

#include "base/fail.hpp"

namespace tutti {

class SharedProcess::ThreadChannel final : public Channel {
 public:
  ThreadChannel(SharedProcess& process, GroupSpec group) : process_(process), group_(std::move(group)) {}
  void exchange(std::span<const Transfer> transfers) override { process_.exchange(group_, transfers); }

 private:
  SharedProcess& process_;
  GroupSpec group_;
};

std::unique_ptr<Channel> SharedProcess::open(const GroupSpec& group) {
  return std::make_unique<ThreadChannel>(*this, group);
}

// Whichever end comes second copies.
void SharedProcess::exchange(const GroupSpec& group, std::span<const Transfer> transfers) {
  std::unique_lock lock(mutex_);
  wait(lock, [] { return true; });
  std::size_t unmatched = 0;
  for (const Transfer& mine : transfers) {
    const Route route{group.key, mine.sends ? group.position : mine.peer, mine.sends ? mine.peer : group.position,
                      mine.tag};
    std::deque<Offer>& offers = offers_[route];
    if (offers.empty() || offers.front().transfer->sends == mine.sends) {
      offers.push_back({&mine, &unmatched});
      ++unmatched;
      continue;
    }
    const Transfer& theirs = *offers.front().transfer;
    if (theirs.bytes != mine.bytes) {
      for (auto& [other_route, others] : offers_) {
        std::erase_if(others, [&](const Offer& offer) { return offer.unmatched == &unmatched; });
      }
      changed_.notify_all();
      fail<TransportError>("a message has {} bytes here and {} on rank {}", mine.bytes, theirs.bytes,
                           group.members[mine.peer]);
    }
    if (mine.bytes > 0)
      std::memcpy(mine.sends ? theirs.data : mine.data, mine.sends ? mine.data : theirs.data, mine.bytes);
    --*offers.front().unmatched;
    offers.pop_front();
    if (offers.empty()) offers_.erase(route);
  }
  changed_.notify_all();
  wait(lock, [&] { return unmatched == 0; });
}

void SharedProcess::set(const std::string& key, std::string_view value) {
  const std::lock_guard lock(mutex_);
  values_[key] = value;
  changed_.notify_all();
}

std::string SharedProcess::get(const std::string& key) {
  std::unique_lock lock(mutex_);
  wait(lock, [&] { return values_.contains(key); });
  return values_[key];
}

void SharedProcess::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  changed_.notify_all();
}

void SharedProcess::wait(std::unique_lock<std::mutex>& lock, const std::function<bool()>& holds) {
  changed_.wait(lock, [&] { return cancelled_ || holds(); });
  if (cancelled_) throw TransportError("the run has been stopped");
}

}  // namespace tutti
