#include "device/cpu.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "device/check_data.hpp"
#include "device/entry_points.hpp"
#include "device/host_memory.hpp"
#include "device/module.hpp"
#include "device/named_blas.hpp"

namespace tutti {
namespace {

std::unique_ptr<Multiplier> open_cpu_blas() {
  // These libraries start a thread for each core, and those would spin beside the other ranks.
  for (const char* threads : {"OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"}) ::setenv(threads, "1", 0);
  const char* named = std::getenv("TUTTI_BLAS");
  if (named != nullptr && *named != '\0') return open_named_blas(named);
  return std::unique_ptr<Multiplier>(
      module_function<decltype(tutti_open_openblas)>("openblas", "tutti_open_openblas", "OpenBLAS")());
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int local_ranks) : room_(free_host_bytes() / std::max(local_ranks, 1)) {}

  std::string name() const override { return "the CPU"; }
  bool is_host() const override { return true; }
  Count available_bytes() const override { return room_; }

  void upload(void* to, const void* from_host, Count bytes) override { copy(to, from_host, bytes, {}); }
  void download(void* to_host, const void* from, Count bytes) override { copy(to_host, from, bytes, {}); }
  void copy(void* to, const void* from, Count bytes, Stream /*stream*/) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }
  void fill(void* to, std::uint8_t value, Count bytes, Stream /*stream*/) override {
    if (bytes > 0) std::memset(to, value, bytes);
  }

  // A copy, which the stores cannot alias, stays in registers.
  [[gnu::flatten]] void write_check_data(const CheckData& data) override {
    const CheckData own = data;
    for (Count word = 0; word < own.words(); ++word) own.write(word);
  }
  [[gnu::flatten]] Count count_wrong(std::span<const CheckData> stretches) override {
    Count wrong = 0;
    for (const CheckData& data : stretches) {
      for (Count word = 0; word < data.words(); ++word) wrong += data.wrong_in(word);
    }
    return wrong;
  }

  Stream make_stream() override { return {}; }
  std::unique_ptr<Event> make_event() override { return std::make_unique<CpuEvent>(); }
  Stream compute_stream() const override { return {}; }
  void synchronize(Stream /*stream*/) override {}

  DType matmul_dtype(DType wanted) override {
    if (!blas_) blas_ = open_cpu_blas();
    return wanted == DType::fp64 ? wanted : DType::fp32;
  }

  void matmul(const Matmul& shape, const void* a, const void* b, void* c, Stream stream) override {
    if (matmul_dtype(shape.dtype) != shape.dtype) fail("the CPU cannot multiply in {}", name_of(shape.dtype));
    blas_->multiply(shape, a, b, c, stream);
  }

  void embedding_lookup(const EmbeddingLookup& shape, const float* table, const std::int64_t* indices, float* out,
                        Stream /*stream*/) override {
    const Count width = shape.width;
    for (Count bag = 0; bag < shape.bags; ++bag, out += width) {
      std::fill_n(out, width, 0.0F);
      for (Count i = 0; i < shape.rows_per_bag; ++i, ++indices) {
        const float* row = table + *indices * width;
        for (Count column = 0; column < width; ++column) out[column] += row[column];
      }
    }
  }

  void elementwise(void* memory, Count bytes, Stream /*stream*/) override {
    static const volatile unsigned char unknown_zero = 0;  // Keeps the compiler from dropping the loop.
    const unsigned char zero = unknown_zero;
    auto* data = static_cast<unsigned char*>(memory);
    for (Count i = 0; i < bytes; ++i) data[i] ^= zero;
  }

  void delay(double seconds, Stream /*stream*/) override {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::microseconds oversleep{120};  // Linux's timer slack, and waking up.
    const auto end = Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
    std::this_thread::sleep_until(end - oversleep);
    while (Clock::now() < end) {
    }
  }

 private:
  std::byte* raw_allocate(Count bytes) override {
    constexpr Count alignment = 256;
    auto* memory = static_cast<std::byte*>(std::aligned_alloc(alignment, round_up(bytes, alignment)));
    if (memory == nullptr) return nullptr;
    ::explicit_bzero(memory, bytes);  // Also faults the pages in, before anything is timed.
    sizes_[memory] = bytes;
    room_ -= bytes;
    return memory;
  }

  void raw_free(std::byte* memory) noexcept override {
    room_ += sizes_.extract(memory).mapped();
    std::free(memory);
  }

  Count room_;
  std::unordered_map<std::byte*, Count> sizes_;
  std::unique_ptr<Multiplier> blas_;
};

}  // namespace

std::unique_ptr<Device> open_cpu(int local_ranks) { return std::make_unique<CpuDevice>(local_ranks); }

}  // namespace tutti
