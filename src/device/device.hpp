#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "cluster/kernel.hpp"

namespace tutti {

/// A queue of device work: a cudaStream_t on CUDA. The default value is the device's compute stream.
struct Stream {
  void* handle = nullptr;
};

/// A mark in a stream, which can be recorded again and again while its device lasts.
class Event {
 public:
  virtual ~Event() = default;
  virtual void record(Stream stream = {}) = 0;
  /// Later work on the stream waits until the mark is reached.
  virtual void hold(Stream stream) const = 0;
  virtual bool reached() const = 0;
  /// Both marks must have been reached.
  virtual double seconds_since(const Event& earlier) const = 0;
};

class Device;
struct CheckData;

/// Device memory, zeroed and aligned to 256 bytes. It must not outlive its device.
class Buffer {
 public:
  Buffer() = default;

  std::byte* data() const { return memory_.get(); }
  Count bytes() const { return memory_ ? bytes_ : 0; }

 private:
  friend class Device;
  struct Release {
    Device* device;
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Release> memory_{nullptr, Release{nullptr}};
  Count bytes_ = 0;
};

/// `bags` sums, each of `rows_per_bag` rows of an fp32 table.
struct EmbeddingLookup {
  Count rows = 0;
  Count width = 0;
  Count bags = 0;
  Count rows_per_bag = 1;
};

/// The CPU or one GPU. On a GPU, work is queued and the call returns at once. The CPU does the work inside the call,
/// so its streams are all one and its events are reached when recorded.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;
  /// Whether the host may read and write its memory directly.
  virtual bool is_host() const = 0;

  /// What this rank may still allocate. Ranks on one host share the CPU's memory equally.
  virtual Count available_bytes() const = 0;
  /// Throws InputError, naming `what` and both sizes, unless `bytes` more would fit.
  void require(Count bytes, std::string_view what) const;
  /// Calls `require` first.
  Buffer allocate(Count bytes, std::string_view what);

  // These two follow the work on the compute stream, and have ended when they return.
  virtual void upload(void* to, const void* from_host, Count bytes) = 0;
  virtual void download(void* to_host, const void* from, Count bytes) = 0;

  virtual void copy(void* to, const void* from, Count bytes, Stream stream = {}) = 0;
  virtual void fill(void* to, std::uint8_t value, Count bytes, Stream stream = {}) = 0;

  /// Queued on the compute stream.
  virtual void write_check_data(const CheckData& data) = 0;
  /// The elements that differ from it. This follows the work on the compute stream, and holds the host.
  virtual Count count_wrong(std::span<const CheckData> stretches) = 0;

  /// Lasts as long as the device.
  virtual Stream make_stream() = 0;
  virtual std::unique_ptr<Event> make_event() = 0;
  virtual Stream compute_stream() const = 0;
  /// Holds the host until the stream is empty. With communication in flight use Transport::synchronize, which has a
  /// deadline.
  virtual void synchronize(Stream stream = {}) = 0;

  /// The type in which this device multiplies when `wanted` is asked for: the CPU has only fp32 and fp64. Throws
  /// UnavailableError if its BLAS module is missing.
  virtual DType matmul_dtype(DType wanted) = 0;
  /// c = a b, all row-major, with batches packed. The shape's type must be one that `matmul_dtype` gives.
  virtual void matmul(const Matmul& shape, const void* a, const void* b, void* c, Stream stream = {}) = 0;
  /// `indices` holds bags x rows_per_bag row numbers, and `out` gets bags x width values.
  virtual void embedding_lookup(const EmbeddingLookup& shape, const float* table, const std::int64_t* indices,
                                float* out, Stream stream = {}) = 0;
  /// Reads and rewrites the memory once, leaving it as it was: twice `bytes` of traffic.
  virtual void elementwise(void* memory, Count bytes, Stream stream = {}) = 0;
  /// Occupies the stream for this long. The CPU sleeps for most of it, which leaves the core to communication.
  virtual void delay(double seconds, Stream stream = {}) = 0;

  /// The transport sets this to put a deadline on each step that may hold the host until queued work has ended.
  std::function<void(const std::function<void()>& step)> hold_host = [](const std::function<void()>& step) { step(); };

 protected:
  friend struct Buffer::Release;
  /// Null if there is no room.
  virtual std::byte* raw_allocate(Count bytes) = 0;
  virtual void raw_free(std::byte* memory) noexcept = 0;
};

/// `local_ranks` is the number of ranks that share this host's memory. GEMMs use one thread.
std::unique_ptr<Device> open_cpu(int local_ranks = 1);

/// The GPU of this local rank, or the only one visible. Throws UnavailableError,
/// saying why, if there is no CUDA module, driver or GPU.
std::unique_ptr<Device> open_cuda(int local_rank = 0);

}  // namespace tutti
