#pragma once

#include <gmock/gmock.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <random>
#include <thread>
#include <vector>

#include "numeric/element.hpp"
#include "tutti/reduce/reducer.hpp"

namespace tutti {

/// A socket between each two ranks, which may be threads or forked processes.
class SocketMesh {
 public:
  explicit SocketMesh(int ranks) : ends_(ranks, std::vector<int>(ranks, -1)) {
    for (int low = 0; low < ranks; ++low) {
      for (int high = low + 1; high < ranks; ++high) {
        std::array<int, 2> pair{};
        if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data()) != 0) throw Error("no socket pair");
        ends_[low][high] = pair[0];
        ends_[high][low] = pair[1];
      }
    }
  }
  SocketMesh(const SocketMesh&) = delete;
  SocketMesh& operator=(const SocketMesh&) = delete;
  ~SocketMesh() {
    for (const std::vector<int>& ends : ends_) {
      for (const int end : ends) ::close(end);
    }
  }

  std::unique_ptr<Network> network(int rank) { return std::make_unique<End>(*this, rank); }
  Count sent_bytes() const { return sent_bytes_.load(std::memory_order_relaxed); }

 private:
  class End final : public Network {
   public:
    End(SocketMesh& mesh, int rank) : mesh_(mesh), rank_(rank) {}
    int rank() const override { return rank_; }
    int size() const override { return static_cast<int>(mesh_.ends_.size()); }

    void post(std::span<const Message> sends, std::span<const Message> receives) override {
      for (const Message& send : sends) add(send, POLLOUT);
      for (const Message& receive : receives) add(receive, POLLIN);
    }

    void wait() override {
      while (!polled_.empty()) {
        if (::poll(polled_.data(), polled_.size(), 30'000) == 0) throw TimeoutError("the test's network timed out");
        for (auto i = std::ssize(polled_); i-- > 0;) {
          if (polled_[i].revents != 0) advance(i);
        }
      }
    }

   private:
    void add(const Message& message, short direction) {
      EXPECT_FALSE(message.bytes.empty());
      polled_.push_back({mesh_.ends_[rank_].at(message.peer), direction, 0});
      left_.push_back(message.bytes);
      if (direction == POLLOUT) mesh_.sent_bytes_.fetch_add(std::ssize(message.bytes), std::memory_order_relaxed);
    }

    void advance(std::ptrdiff_t i) {
      const ssize_t moved = polled_[i].events == POLLOUT
                                ? ::send(polled_[i].fd, left_[i].data(), left_[i].size(), MSG_NOSIGNAL)
                                : ::recv(polled_[i].fd, left_[i].data(), left_[i].size(), 0);
      if (moved <= 0) throw TransportError("the test's network failed");
      left_[i] = left_[i].subspan(moved);
      if (!left_[i].empty()) return;
      left_.erase(left_.begin() + i);
      polled_.erase(polled_.begin() + i);
    }

    SocketMesh& mesh_;
    int rank_;
    std::vector<pollfd> polled_;
    std::vector<std::span<std::byte>> left_;
  };

  std::vector<std::vector<int>> ends_;
  std::atomic<Count> sent_bytes_ = 0;
};

/// A thread for each letter of `nodes`, which names its node. Gives the bytes that crossed the network.
inline Count on_reducers(std::string_view nodes, const std::function<void(Reducer&, int rank)>& body,
                         double timeout_seconds = 30) {
  SocketMesh mesh(static_cast<int>(nodes.size()));
  {
    std::vector<std::jthread> threads;
    threads.reserve(nodes.size());
    for (int rank = 0; rank < std::ssize(nodes); ++rank) {
      threads.emplace_back([&, rank] {
        try {
          Reducer reducer(mesh.network(rank), {.timeout_seconds = timeout_seconds, .node = {nodes[rank]}});
          body(reducer, rank);
        } catch (const std::exception& error) {
          ADD_FAILURE() << "rank " << rank << " of " << nodes << ": " << error.what();
        }
      });
    }
  }
  return mesh.sent_bytes();
}

inline float rounded(float value, DType type) {
  if (type == DType::fp32) return value;
  return type == DType::bf16 ? Bf16::widen(Bf16::narrow(value)) : Fp16::widen(Fp16::narrow(value));
}

/// Values repeat with this period, a prime, so that long tensors are quick to make and a misplaced piece still shows.
inline constexpr std::size_t value_period = 1009;

inline std::vector<float> repeated(const std::vector<float>& period, std::size_t elements) {
  std::vector<float> values;
  while (values.size() < elements) values.insert(values.end(), period.begin(), period.end());
  values.resize(elements);
  return values;
}

inline std::vector<float> gradient_of(int rank, std::size_t tensor, std::size_t elements) {
  std::minstd_rand random(1 + rank + 100 * tensor);
  std::vector<float> period(std::min(elements, value_period));
  for (float& value : period)
    value = std::ldexp(static_cast<float>(random()) - 1e9F, -30 - static_cast<int>(random() % 8));
  return repeated(period, elements);
}

/// What the reducer promises, worked out one element at a time.
inline std::vector<float> reduced(int ranks, std::size_t tensor, std::size_t elements, DType wire, bool average) {
  std::vector<float> sums(std::min(elements, value_period));
  for (int rank = 0; rank < ranks; ++rank) {
    const std::vector<float> values = gradient_of(rank, tensor, sums.size());
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += rounded(values[i], wire);
  }
  for (float& sum : sums) sum = rounded(average ? sum / static_cast<float>(ranks) : sum, wire);
  return repeated(sums, elements);
}

/// One rank's fp32 gradients.
struct Gradients {
  Gradients(int rank, const std::vector<Count>& sizes) {
    for (const Count size : sizes) {
      specs.push_back({"t" + std::to_string(values.size()), DType::fp32, {size}});
      values.push_back(gradient_of(rank, values.size(), size));
      data.push_back({values.back().data()});
    }
  }

  void expect_reduced(int ranks, DType wire = DType::fp32, bool average = false) const {
    for (std::size_t index = 0; index < values.size(); ++index) {
      const std::vector<float> expected = reduced(ranks, index, values[index].size(), wire, average);
      EXPECT_TRUE(expected.empty() || std::memcmp(values[index].data(), expected.data(), expected.size() * 4) == 0)
          << "tensor " << index << " of " << ranks << " ranks over " << name_of(wire);
    }
  }

  std::vector<TensorSpec> specs;
  std::vector<std::vector<float>> values;
  std::vector<TensorData> data;
};

}  // namespace tutti
