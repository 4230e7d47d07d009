#include "transport/host/lane.hpp"

#include "device/cpu.hpp"
#include "tutti/base/error.hpp"

namespace tutti {

void Background::wait_until(const std::function<bool()>& holds) {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, holds);
  if (!failure_.empty()) throw TransportError(failure_);
}

void Background::drain() {
  wait_until([this] { return unfinished_ == 0; });
}

std::string Background::failure() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

class Lane::Task final : public Posted {
 public:
  Task(Background& background, std::function<void()> work, std::span<const Request> after)
      : background_(background), work_(std::move(work)), after_(after.begin(), after.end()) {}

  void wait() override {
    background_.wait_until([this] { return ended_.load(); });
  }
  void wait_on_host() override { wait(); }
  bool ended() override {
    if (!ended_) return false;
    wait();  // For its error.
    return true;
  }
  double seconds() override { return end_.seconds_since(start_); }
  double start_seconds_since(const Event& mark) override { return start_.seconds_since(mark); }

  // Gives the error, if any.
  std::string run() {
    const std::function<void()> work = std::move(work_);
    const std::vector<Request> after = std::move(after_);
    try {
      for (const Request& earlier : after) earlier->wait();
      if (std::string failure = background_.failure(); !failure.empty()) return failure;
      start_.record();
      work();
      end_.record();
      return {};
    } catch (const std::exception& error) {
      return error.what();
    }
  }

  void mark_ended() { ended_ = true; }

 private:
  Background& background_;
  std::function<void()> work_;
  std::vector<Request> after_;
  CpuEvent start_;
  CpuEvent end_;
  std::atomic<bool> ended_ = false;
};

Lane::~Lane() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(background_.mutex_);
    closing_ = true;
  }
  posted_.notify_one();
  thread_.join();
}

Request Lane::post(std::function<void()> work, std::span<const Request> after) {
  auto task = std::make_shared<Task>(background_, std::move(work), after);
  if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
  {
    const std::lock_guard lock(background_.mutex_);
    tasks_.push_back(task);
    ++queued_;
    if (awaited_) ++background_.unfinished_;
  }
  posted_.notify_one();
  return task;
}

void Lane::serve() {
  std::unique_lock lock(background_.mutex_);
  while (true) {
    posted_.wait(lock, [this] { return closing_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const std::shared_ptr<Task> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    std::string failure = task->run();
    lock.lock();
    if (background_.failure_.empty()) background_.failure_ = std::move(failure);
    task->mark_ended();
    --queued_;
    if (awaited_) --background_.unfinished_;
    background_.ended_.notify_all();
  }
}

}  // namespace tutti
