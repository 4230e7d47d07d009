#include <atomic>
#include <limits>
#include <map>
#include <mutex>
#include <thread>

#include "device/modules/cuda_check.hpp"
#include "transport/backend.hpp"
#include "transport/modules/nccl_calls.hpp"

namespace tutti {
namespace {

// A rank's communicators, which the watchdog thread may ask for errors or abort at any time.
class NcclComms {
 public:
  // What the communicator last posted, if the compute stream is not known to have waited for it.
  using LastPosted = std::shared_ptr<Event>;

  LastPosted& add(ncclComm_t comm) {
    const std::lock_guard lock(mutex_);
    if (aborted_) ncclCommAbort(comm);
    return live_[comm];
  }

  void destroy(ncclComm_t comm, bool is_idle) {
    std::unique_lock lock(mutex_);
    live_.erase(comm);
    if (aborted_) return;
    lock.unlock();
    is_idle ? ncclCommDestroy(comm) : ncclCommAbort(comm);
  }

  // Only the rank's own thread changes the map, so these two walk it without the lock.
  // Makes the compute stream wait for every group's.
  void join_posted() {
    for (auto& [comm, last] : live_) {
      if (last) std::exchange(last, nullptr)->hold({});
    }
  }
  void forget_posted() {
    for (auto& [comm, last] : live_) last.reset();
  }

  std::string failure() {
    const std::lock_guard lock(mutex_);
    for (const auto& [comm, last] : live_) {
      ncclResult_t state = ncclSuccess;
      const ncclResult_t asked = aborted_ ? ncclSuccess : ncclCommGetAsyncError(comm, &state);
      if (asked != ncclSuccess) state = asked;
      if (state != ncclSuccess && state != ncclInProgress) return "NCCL: " + describe_nccl(state);
    }
    return {};
  }

  // Runs `calls` on the rank's own thread. A communicator must not be aborted while a thread is inside one of its
  // calls, so an abort that comes meanwhile is made up for here.
  void use(ncclComm_t comm, const auto& calls) {
    const auto enter = [this](ncclComm_t next) {
      const std::lock_guard lock(use_mutex_);
      if (!aborted_) in_use_ = next;
      return !aborted_;
    };
    const auto leave = [&] {
      if (!enter(nullptr)) ncclCommAbort(comm);
    };
    if (!enter(comm)) require_alive();
    try {
      calls();
    } catch (...) {
      leave();
      throw;
    }
    leave();
  }

  // All at once, since freeing one communicator can wait for the kernels of another. If the rank's thread never leaves
  // the one in use, that ends with the process.
  void abort() {
    const std::lock_guard lock(mutex_);
    std::vector<std::jthread> threads;
    const std::lock_guard use_lock(use_mutex_);  // Released before the threads are joined.
    if (aborted_.exchange(true)) return;
    for (const auto& [comm, last] : live_) {
      if (comm != in_use_) threads.emplace_back(ncclCommAbort, comm);
    }
  }

  void require_alive() const {
    if (aborted_) throw TransportError("NCCL has been aborted");
  }

  // Polls, because a kernel whose peer has failed never ends. NCCL's proxy thread may need this core meanwhile.
  void wait_until(const std::function<bool()>& ended) {
    for (Count polls = 0; !ended(); ++polls) {
      std::this_thread::yield();
      if (polls % 256 != 0) continue;
      require_alive();
      if (const std::string error = failure(); !error.empty()) throw TransportError(error);
    }
    require_alive();  // Aborted kernels end too.
  }

 private:
  std::mutex mutex_;
  std::atomic<bool> aborted_ = false;
  std::map<ncclComm_t, LastPosted> live_;
  std::mutex use_mutex_;
  ncclComm_t in_use_ = nullptr;
};

bool is_empty(Stream stream) { return cuda_ready(cudaStreamQuery(cuda_stream(stream)), "cudaStreamQuery"); }

// By default the pool gives freed memory back to the driver whenever the host waits, and each copy would map it anew.
void keep_freed_memory_in_pool() {
  int gpu = 0;
  cudaMemPool_t pool = nullptr;
  std::uint64_t kept_bytes = std::numeric_limits<std::uint64_t>::max();
  check_cuda(cudaGetDevice(&gpu), "cudaGetDevice");
  check_cuda(cudaDeviceGetDefaultMemPool(&pool, gpu), "cudaDeviceGetDefaultMemPool");
  check_cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes), "cudaMemPoolSetAttribute");
}

struct NcclRequest final : Posted {
  NcclRequest(Device& gpu, NcclComms& all) : comms(all), start(gpu.make_event()), end(gpu.make_event()) {}

  void wait() override { end->hold({}); }
  void wait_on_host() override {
    comms.wait_until([this] { return ended(); });
  }
  bool ended() override { return end->reached(); }
  double seconds() override { return end->seconds_since(*start); }
  double start_seconds_since(const Event& mark) override { return start->seconds_since(mark); }

  NcclComms& comms;
  std::unique_ptr<Event> start;
  std::shared_ptr<Event> end;
};

// Blocking calls go straight onto the compute stream, as in nccl-tests, and posted ones onto the group's own.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const GroupSpec& group, ncclComm_t comm, Device& gpu, NcclComms& comms, void* barrier_byte)
      : Communicator(group.members, group.position),
        comm_(comm),
        gpu_(gpu),
        comms_(comms),
        last_posted_(comms.add(comm)),
        stream_(gpu.make_stream()),
        compute_reached_(gpu.make_event()),
        barrier_byte_(barrier_byte) {}
  NcclCommunicator(const NcclCommunicator&) = delete;
  ~NcclCommunicator() override { comms_.destroy(comm_, drains()); }

  void run(const Call& call) override {
    if (is_copied(call)) return send_the_copy(copy_of(call));
    run_batch({&call, 1});
  }

  void run_batch(std::span<const Call> calls) override {
    if (last_posted_) std::exchange(last_posted_, nullptr)->hold({});
    issue(calls, gpu_.compute_stream());
  }

  Request post(const Call& call, std::span<const Request> after) override {
    if (!is_copied(call)) return post_batch({&call, 1}, after);
    for (const Request& earlier : after) earlier->wait();
    auto request = std::make_shared<NcclRequest>(gpu_, comms_);
    request->start->record();
    const Call copy = copy_of(call);
    request->end->record();
    send_the_copy(copy);
    return request;
  }

  Request post_batch(std::span<const Call> calls, std::span<const Request> after) override {
    return post_work(after, [&] { issue(calls, stream_); });
  }

 private:
  // A buffered send has ended once the compute stream has copied its data.
  static bool is_copied(const Call& call) { return call.op == Collective::send && call.buffered && call.elems > 0; }

  void issue(std::span<const Call> calls, Stream stream) {
    comms_.use(comm_, [&] { NcclCalls{comm_, cuda_stream(stream), rank(), size(), barrier_byte_}.issue(calls); });
  }

  Request post_work(std::span<const Request> after, const std::function<void()>& queue) {
    auto request = std::make_shared<NcclRequest>(gpu_, comms_);
    compute_reached_->record();
    compute_reached_->hold(stream_);
    for (const Request& earlier : after) static_cast<const NcclRequest&>(*earlier).end->hold(stream_);
    request->start->record(stream_);
    queue();
    request->end->record(stream_);
    last_posted_ = request->end;
    return request;
  }

  Call copy_of(Call call) {
    if (!std::exchange(has_copied_, true)) keep_freed_memory_in_pool();
    const Count bytes = call.elems * bytes_of(call.dtype);
    void* copy = nullptr;
    check_cuda(cudaMallocAsync(&copy, bytes, cuda_stream(gpu_.compute_stream())), "cudaMallocAsync");
    gpu_.copy(copy, call.in, bytes);
    call.in = copy;
    return call;
  }

  void send_the_copy(const Call& copy) {
    post_work({}, [&] {
      issue({&copy, 1}, stream_);
      check_cuda(cudaFreeAsync(const_cast<void*>(copy.in), cuda_stream(stream_)), "cudaFreeAsync");
    });
  }

  bool drains() noexcept {
    try {
      comms_.wait_until([this] { return is_empty(stream_) && is_empty(gpu_.compute_stream()); });
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  ncclComm_t comm_;
  Device& gpu_;
  NcclComms& comms_;
  NcclComms::LastPosted& last_posted_;
  Stream stream_;
  std::unique_ptr<Event> compute_reached_;
  void* barrier_byte_;
  bool has_copied_ = false;
};

class CudaGraph final : public Graph {
 public:
  // Takes over `captured`.
  CudaGraph(cudaGraph_t captured, Device& gpu, NcclComms& comms) : gpu_(gpu), comms_(comms) {
    const cudaError_t status = cudaGraphInstantiateWithFlags(&graph_, captured, 0);
    cudaGraphDestroy(captured);
    check_cuda(status, "cudaGraphInstantiateWithFlags");
  }
  CudaGraph(const CudaGraph&) = delete;
  ~CudaGraph() override { cudaGraphExecDestroy(graph_); }

  void launch() override {
    comms_.require_alive();
    comms_.join_posted();
    check_cuda(cudaGraphLaunch(graph_, cuda_stream(gpu_.compute_stream())), "cudaGraphLaunch");
  }

 private:
  Device& gpu_;
  NcclComms& comms_;
  cudaGraphExec_t graph_ = nullptr;
};

class Nccl final : public Backend {
 public:
  Nccl(Store& store, std::unique_ptr<Device> gpu)
      : store_(store), gpu_(std::move(gpu)), barrier_byte_(gpu_->allocate(1, "NCCL's barrier")) {}

  std::string library() const override {
    int version = 0;
    check_nccl(ncclGetVersion(&version));
    return fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  }

  Device& device() override { return *gpu_; }

  std::unique_ptr<Communicator> open(const GroupSpec& group) override {
    const auto size = static_cast<int>(group.members.size());
    const std::string key = "nccl/" + group.key;
    ncclUniqueId id{};
    if (group.position == 0) {
      check_nccl(ncclGetUniqueId(&id));
      if (size > 1) store_.set(key, {id.internal, sizeof id.internal});
    } else {
      store_.get(key).copy(id.internal, sizeof id.internal);
    }
    ncclComm_t comm = nullptr;
    if (const ncclResult_t result = ncclCommInitRank(&comm, size, id, group.position); result != ncclSuccess) {
      fail<TransportError>("NCCL: {}{}", describe_nccl(result),
                           result == ncclInvalidUsage ? "; each rank needs a GPU of its own" : "");
    }
    return std::make_unique<NcclCommunicator>(group, comm, *gpu_, comms_, barrier_byte_.data());
  }

  void synchronize() override {
    comms_.join_posted();
    comms_.wait_until([this] { return is_empty(gpu_->compute_stream()); });
  }

  bool has_graphs() const override { return true; }

  std::unique_ptr<Graph> capture(const std::function<void()>& issue) override {
    cudaStream_t compute = cuda_stream(gpu_->compute_stream());
    cudaGraph_t captured = nullptr;
    // Thread-local, so that NCCL's own threads may go on calling CUDA.
    check_cuda(cudaStreamBeginCapture(compute, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
    try {
      issue();
      comms_.join_posted();
    } catch (...) {
      comms_.forget_posted();
      if (cudaStreamEndCapture(compute, &captured) == cudaSuccess) cudaGraphDestroy(captured);
      throw;
    }
    check_cuda(cudaStreamEndCapture(compute, &captured), "cudaStreamEndCapture");
    return std::make_unique<CudaGraph>(captured, *gpu_, comms_);
  }

  std::string failure() override { return comms_.failure(); }
  void abort() override { comms_.abort(); }

 private:
  Store& store_;
  std::unique_ptr<Device> gpu_;
  Buffer barrier_byte_;
  NcclComms comms_;
};

}  // namespace

Backend* tutti_open_nccl(Store& store, std::unique_ptr<Device> gpu) { return new Nccl(store, std::move(gpu)); }

}  // namespace tutti
