#include <cstring>
#include <map>

#include "base/fail.hpp"
#include "transport/host/host_backend.hpp"

namespace tutti {
namespace {

// For one thread, whose sends and receives are in order, so that a count of them replaces the tag.
class StoreChannel final : public Channel {
 public:
  StoreChannel(Store& store, const GroupSpec& group) : store_(store), key_(group.key), me_(group.position) {}

  void exchange(std::span<const Transfer> transfers) override {
    for (const Transfer& each : transfers) {
      if (!each.sends) continue;
      store_.set(next_key(me_, each.peer), {static_cast<const char*>(each.data), static_cast<std::size_t>(each.bytes)},
                 1);
    }
    for (const Transfer& each : transfers) {
      if (each.sends) continue;
      const std::string value = store_.get(next_key(each.peer, me_));
      if (std::ssize(value) != each.bytes)
        fail<TransportError>("{} bytes arrived in place of {}", value.size(), each.bytes);
      if (each.bytes > 0) std::memcpy(each.data, value.data(), value.size());
    }
  }

 private:
  std::string next_key(int from, int to) { return fmt::format("{}/{}/{}/{}", key_, from, to, messages_[{from, to}]++); }

  Store& store_;
  std::string key_;
  int me_;
  std::map<std::pair<int, int>, Count> messages_;
};

class StoreFabric final : public Fabric {
 public:
  explicit StoreFabric(Store& store) : store_(store) {}
  std::string library() const override { return "the rendezvous"; }
  std::unique_ptr<Channel> open(const GroupSpec& group) override {
    return std::make_unique<StoreChannel>(store_, group);
  }

 private:
  Store& store_;
};

}  // namespace

std::unique_ptr<Fabric> make_store_fabric(Store& store) { return std::make_unique<StoreFabric>(store); }

}  // namespace tutti
