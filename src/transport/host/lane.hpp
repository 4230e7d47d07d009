#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "transport/transport.hpp"

namespace tutti {

/// The posted work of one rank. After its first error, no more of that work starts.
class Background {
 public:
  /// Waits until `holds`, which is tested under the lock whenever work ends. Then throws the first error, if any.
  void wait_until(const std::function<bool()>& holds);
  /// Waits for all work but buffered sends.
  void drain();
  std::string failure();

 private:
  friend class Lane;

  std::mutex mutex_;
  std::condition_variable ended_;
  int unfinished_ = 0;
  std::string failure_;
};

/// A stream on the host: a thread that runs blocking work in order.
class Lane {
 public:
  /// Background::drain waits for this lane only if it is `awaited`.
  explicit Lane(Background& background, bool awaited = true) : background_(background), awaited_(awaited) {}
  /// Finishes its work first.
  ~Lane();

  Request post(std::function<void()> work, std::span<const Request> after);

  bool is_empty() const { return queued_.load(std::memory_order_acquire) == 0; }

  /// Waits until the lane is empty, which costs one load if it is.
  void drain() {
    if (!is_empty()) background_.wait_until([this] { return queued_ == 0; });
  }

 private:
  class Task;

  void serve();

  Background& background_;
  bool awaited_;
  std::atomic<int> queued_ = 0;
  std::condition_variable posted_;
  std::deque<std::shared_ptr<Task>> tasks_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace tutti
