#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "transport/backend.hpp"

namespace tutti {

/// The fabric and the store of ranks that are threads of one process.
class SharedProcess final : public Fabric, public Store {
 public:
  std::string library() const override { return "threads of one process"; }
  std::unique_ptr<Channel> open(const GroupSpec& group) override;

  void set(const std::string& key, std::string_view value) override;
  std::string get(const std::string& key) override;

  /// From now on every wait throws TransportError, and no buffer is touched.
  void cancel();

 private:
  class ThreadChannel;
  struct Offer {
    const Transfer* transfer;
    std::size_t* unmatched;
  };
  using Route = std::tuple<std::string, int, int, int>;  // Group, sender, receiver and tag.

  void exchange(const GroupSpec& group, std::span<const Transfer> transfers);
  void wait(std::unique_lock<std::mutex>& lock, const std::function<bool()>& holds);

  std::mutex mutex_;
  std::condition_variable changed_;
  bool cancelled_ = false;
  std::map<Route, std::deque<Offer>> offers_;
  std::map<std::string, std::string> values_;
};

}  // namespace tutti
