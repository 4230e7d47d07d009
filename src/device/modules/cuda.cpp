#include <algorithm>
#include <vector>

#include "device/entry_points.hpp"
#include "device/modules/cuda_check.hpp"
#include "device/modules/cuda_kernels.hpp"

namespace tutti {
namespace {

cudaStream_t stream_of(const Device& gpu, Stream stream) {
  return static_cast<cudaStream_t>((stream.handle != nullptr ? stream : gpu.compute_stream()).handle);
}

// Queuing holds the host once the GPU's queue is full, as it soon is behind a call whose peer hangs.
void queue_on(const Device& gpu, const char* call, const auto& queue) {
  gpu.hold_host([&] { check_cuda(queue(), call); });
}

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(const Device& gpu) : gpu_(gpu) { check_cuda(cudaEventCreate(&event_), "cudaEventCreate"); }
  CudaEvent(const CudaEvent&) = delete;
  ~CudaEvent() override { cudaEventDestroy(event_); }

  void record(Stream stream) override {
    queue_on(gpu_, "cudaEventRecord", [&] { return cudaEventRecord(event_, stream_of(gpu_, stream)); });
  }
  void hold(Stream stream) const override {
    queue_on(gpu_, "cudaStreamWaitEvent", [&] { return cudaStreamWaitEvent(stream_of(gpu_, stream), event_, 0); });
  }
  bool reached() const override { return cuda_ready(cudaEventQuery(event_), "cudaEventQuery"); }
  double seconds_since(const Event& earlier) const override {
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, static_cast<const CudaEvent&>(earlier).event_, event_),
               "cudaEventElapsedTime");
    return milliseconds * 1e-3;
  }

 private:
  const Device& gpu_;
  cudaEvent_t event_ = nullptr;
};

int gpu_of(int local_rank) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) fail<UnavailableError>("no GPU can be used here: {}", cudaGetErrorString(status));
  if (count == 1) return 0;
  if (local_rank >= count) {
    fail<UnavailableError>("local rank {} needs a GPU of its own, but this host shows {}", local_rank, count);
  }
  return local_rank;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int local_rank, Multiplier* (*open_blas)()) : open_blas_(open_blas) {
    const int gpu = gpu_of(local_rank);
    check_cuda(cudaSetDevice(gpu), "cudaSetDevice");
    cudaDeviceProp properties{};
    check_cuda(cudaGetDeviceProperties(&properties, gpu), "cudaGetDeviceProperties");
    name_ = properties.name;
    has_bf16_ = properties.major >= 8;
    compute_ = add_stream();
    wrong_total_ = raw_allocate(sizeof(Count));
    if (wrong_total_ == nullptr) fail<UnavailableError>("GPU {} has no free memory", gpu);
  }
  CudaDevice(const CudaDevice&) = delete;
  ~CudaDevice() override {
    blas_.reset();
    raw_free(wrong_total_);
    for (cudaStream_t stream : streams_) cudaStreamDestroy(stream);
  }

  std::string name() const override { return name_; }
  bool is_host() const override { return false; }
  Count available_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    check_cuda(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    return static_cast<Count>(free);
  }

  void upload(void* to, const void* from_host, Count bytes) override {
    cross(to, from_host, bytes, cudaMemcpyHostToDevice);
  }
  void download(void* to_host, const void* from, Count bytes) override {
    cross(to_host, from, bytes, cudaMemcpyDeviceToHost);
  }
  void copy(void* to, const void* from, Count bytes, Stream stream) override {
    if (bytes <= 0 || to == from) return;
    queue_on(*this, "cudaMemcpyAsync",
             [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, of(stream)); });
  }
  void fill(void* to, std::uint8_t value, Count bytes, Stream stream) override {
    if (bytes > 0) queue_on(*this, "cudaMemsetAsync", [&] { return cudaMemsetAsync(to, value, bytes, of(stream)); });
  }

  void write_check_data(const CheckData& data) override {
    if (data.bytes > 0) queue_on(*this, "the check's data", [&] { return launch_write_check_data(data, compute_); });
  }
  Count count_wrong(std::span<const CheckData> stretches) override {
    auto* total = reinterpret_cast<unsigned long long*>(wrong_total_);
    fill(total, 0, sizeof *total, {});
    for (const CheckData& data : stretches) {
      if (data.bytes > 0) queue_on(*this, "the check", [&] { return launch_count_wrong(data, total, compute_); });
    }
    Count wrong = 0;
    download(&wrong, total, sizeof wrong);
    return wrong;
  }

  Stream make_stream() override { return {add_stream()}; }
  std::unique_ptr<Event> make_event() override { return std::make_unique<CudaEvent>(*this); }
  Stream compute_stream() const override { return {compute_}; }
  void synchronize(Stream stream) override {
    hold_host([&] { check_cuda(cudaStreamSynchronize(of(stream)), "cudaStreamSynchronize"); });
  }

  DType matmul_dtype(DType wanted) override {
    if (!blas_) blas_.reset(open_blas_());
    if (wanted == DType::fp64 || wanted == DType::fp32 || wanted == DType::fp16) return wanted;
    return has_bf16_ ? DType::bf16 : DType::fp16;
  }

  void matmul(const Matmul& shape, const void* a, const void* b, void* c, Stream stream) override {
    if (matmul_dtype(shape.dtype) != shape.dtype) fail("{} cannot multiply in {} here", name_, name_of(shape.dtype));
    hold_host([&] { blas_->multiply(shape, a, b, c, {of(stream)}); });
  }

  void embedding_lookup(const EmbeddingLookup& shape, const float* table, const std::int64_t* indices, float* out,
                        Stream stream) override {
    queue_on(*this, "the embedding look-up", [&] {
      return launch_embedding_lookup(table, indices, out, shape.width, shape.bags, shape.rows_per_bag, of(stream));
    });
  }
  void elementwise(void* memory, Count bytes, Stream stream) override {
    queue_on(*this, "the elementwise kernel", [&] { return launch_elementwise(memory, bytes, of(stream)); });
  }
  void delay(double seconds, Stream stream) override {
    const auto nanoseconds = static_cast<std::uint64_t>(std::max(seconds, 0.0) * 1e9);
    queue_on(*this, "the timed wait", [&] { return launch_delay(nanoseconds, of(stream)); });
  }

 private:
  cudaStream_t of(Stream stream) const { return stream_of(*this, stream); }

  cudaStream_t add_stream() {
    cudaStream_t stream = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    return streams_.emplace_back(stream);
  }

  void cross(void* to, const void* from, Count bytes, cudaMemcpyKind direction) {
    hold_host([&] {
      if (bytes > 0) check_cuda(cudaMemcpyAsync(to, from, bytes, direction, compute_), "cudaMemcpyAsync");
      check_cuda(cudaStreamSynchronize(compute_), "cudaStreamSynchronize");
    });
  }

  std::byte* raw_allocate(Count bytes) override {
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // Or the next launch would report it.
      return nullptr;
    }
    check_cuda(status, "cudaMalloc");
    fill(memory, 0, bytes, {});
    synchronize({});  // The memory may be used on any stream next.
    return static_cast<std::byte*>(memory);
  }

  // cudaFree waits for all of the device's work, which a run that is failing may never finish.
  void raw_free(std::byte* memory) noexcept override {
    if (std::uncaught_exceptions() == 0 || is_idle()) hold_host([&] { cudaFree(memory); });
  }

  bool is_idle() const {
    return std::ranges::all_of(streams_, [](cudaStream_t stream) { return cudaStreamQuery(stream) == cudaSuccess; });
  }

  Multiplier* (*open_blas_)();
  std::unique_ptr<Multiplier> blas_;
  std::string name_;
  bool has_bf16_ = false;
  std::vector<cudaStream_t> streams_;
  cudaStream_t compute_ = nullptr;
  std::byte* wrong_total_ = nullptr;  ///< Taken at the start, since cudaMalloc may wait for calls in flight.
};

}  // namespace

Device* tutti_open_cuda(int local_rank, Multiplier* (*open_blas)()) { return new CudaDevice(local_rank, open_blas); }

}  // namespace tutti
