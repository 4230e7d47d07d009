#include "device/modules/cuda_kernels.hpp"

namespace tutti {
namespace {

constexpr int threads_per_block = 256;

// Enough blocks to fill any GPU. The kernels stride over the rest.
unsigned blocks_for(std::int64_t items) {
  constexpr std::int64_t most = 1 << 16;
  const std::int64_t blocks = items / threads_per_block + 1;
  return static_cast<unsigned>(blocks < most ? blocks : most);
}

__device__ std::int64_t first_item() { return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ std::int64_t item_stride() { return std::int64_t{gridDim.x} * blockDim.x; }

__global__ void sum_bags(const float* table, const std::int64_t* indices, float* out, std::int64_t width,
                         std::int64_t values, std::int64_t rows_per_bag) {
  for (std::int64_t i = first_item(); i < values; i += item_stride()) {
    const std::int64_t* rows = indices + i / width * rows_per_bag;
    const std::int64_t column = i % width;
    float sum = 0;
    for (std::int64_t row = 0; row < rows_per_bag; ++row) sum += table[rows[row] * width + column];
    out[i] = sum;
  }
}

// The bytes from `head` on are aligned for 16-byte loads. `zero` is an argument so that the stores stay.
__global__ void rewrite(unsigned char* data, std::int64_t head, std::int64_t bytes, unsigned zero) {
  const std::int64_t vectors = (bytes - head) / 16;
  auto* body = reinterpret_cast<uint4*>(data + head);
  for (std::int64_t i = first_item(); i < vectors; i += item_stride()) {
    const uint4 value = body[i];
    body[i] = make_uint4(value.x ^ zero, value.y ^ zero, value.z ^ zero, value.w ^ zero);
  }
  const std::int64_t tail = head + vectors * 16 + first_item();
  if (first_item() < head) data[first_item()] ^= zero;
  if (tail < bytes) data[tail] ^= zero;
}

__device__ std::uint64_t nanoseconds_now() {
  std::uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void spin(std::uint64_t nanoseconds) {
  const std::uint64_t start = nanoseconds_now();
  while (nanoseconds_now() - start < nanoseconds) {
  }
}

__global__ void write_words(const CheckData data) {
  for (std::int64_t word = first_item(); word < data.words(); word += item_stride()) data.write(word);
}

__global__ void compare_words(const CheckData data, unsigned long long* total) {
  unsigned long long wrong = 0;
  for (std::int64_t word = first_item(); word < data.words(); word += item_stride()) wrong += data.wrong_in(word);
  if (wrong > 0) atomicAdd(total, wrong);
}

}  // namespace

cudaError_t launch_embedding_lookup(const float* table, const std::int64_t* indices, float* out, std::int64_t width,
                                    std::int64_t bags, std::int64_t rows_per_bag, cudaStream_t stream) {
  const std::int64_t values = bags * width;
  sum_bags<<<blocks_for(values), threads_per_block, 0, stream>>>(table, indices, out, width, values, rows_per_bag);
  return cudaGetLastError();
}

cudaError_t launch_elementwise(void* memory, std::int64_t bytes, cudaStream_t stream) {
  const auto unaligned = static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(memory) % 16);
  rewrite<<<blocks_for(bytes / 16), threads_per_block, 0, stream>>>(static_cast<unsigned char*>(memory),
                                                                    unaligned < bytes ? unaligned : bytes, bytes, 0);
  return cudaGetLastError();
}

cudaError_t launch_delay(std::uint64_t nanoseconds, cudaStream_t stream) {
  spin<<<1, 1, 0, stream>>>(nanoseconds);
  return cudaGetLastError();
}

cudaError_t launch_write_check_data(const CheckData& data, cudaStream_t stream) {
  write_words<<<blocks_for(data.words()), threads_per_block, 0, stream>>>(data);
  return cudaGetLastError();
}

cudaError_t launch_count_wrong(const CheckData& data, unsigned long long* total, cudaStream_t stream) {
  compare_words<<<blocks_for(data.words()), threads_per_block, 0, stream>>>(data, total);
  return cudaGetLastError();
}

}  // namespace tutti
