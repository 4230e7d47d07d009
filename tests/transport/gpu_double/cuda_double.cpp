#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>
#include <thread>

#include "device/modules/cuda_kernels.hpp"
#include "transport/gpu_double/gpu_double.hpp"
#include "transport/gpu_double/machine.hpp"

using namespace tutti::gpu_double;
using DoubleClock = std::chrono::steady_clock;

struct CUevent_st {
  std::shared_ptr<std::optional<DoubleClock::time_point>> mark;  // Of its latest recording.
  std::shared_ptr<Capture> capture;
  Progress progress;
};
struct CUgraph_st {
  std::vector<Work> work;
};
struct CUgraphExec_st {
  std::vector<Work> work;
};

namespace tutti::gpu_double {
namespace {

constexpr std::size_t gpu_bytes = std::size_t{1} << 30;
std::mutex machine_mutex;
thread_local int selected_gpu = 0;
thread_local std::optional<int> only_gpu;
thread_local bool capturing = false;
thread_local int polls_in_a_row = 0;

// The newest streams go first, so that one which should have waited for compute runs too early.
void run_queued_work() {
  for (bool moved = true; moved;) {
    moved = false;
    for (auto stream = machine().streams.rbegin(); stream != machine().streams.rend() && !moved; ++stream) {
      std::deque<Work>& queue = (*stream)->queue;
      moved = !queue.empty() && queue.front()();
      if (moved) queue.pop_front();
    }
  }
}

cudaError_t status_of(bool holds) { return holds ? cudaSuccess : cudaErrorInvalidValue; }

bool is_usable(cudaStream_t stream) {
  return rule(std::ranges::count(machine().streams, stream) == 1, "a stream must have been created and not destroyed");
}

bool may_be_waited_for(cudaStream_t stream) {
  return is_usable(stream) && rule(!stream->capture, "the host may not wait for or query a stream that is capturing");
}

std::size_t bytes_in_use() {
  std::size_t used = 0;
  for (const auto& [address, each] : machine().allocations) used += each.gpu == selected_gpu ? each.bytes.size() : 0;
  return used;
}

cudaError_t allocate(void** address, std::size_t bytes) {
  if (bytes > gpu_bytes - bytes_in_use()) return cudaErrorMemoryAllocation;
  machine().allocations[machine().next_address] = {selected_gpu, std::vector<std::byte>(bytes, std::byte{0xa5})};
  *address = reinterpret_cast<void*>(machine().next_address);  // NOLINT(performance-no-int-to-ptr)
  machine().next_address += (bytes / 256 + 2) * 256;
  return cudaSuccess;
}

bool release(void* address) {
  return rule(machine().allocations.erase(reinterpret_cast<std::uintptr_t>(address)) == 1,
              "only an allocation can be freed, once");
}

template <typename Handle>
cudaError_t create(Handle** handle, const char* kind, Handle value = {}) {
  ++machine().live[kind];
  *handle = new Handle(std::move(value));
  return cudaSuccess;
}

template <typename Handle>
cudaError_t destroy(Handle* handle, const char* kind) {
  const Locked locked;
  --machine().live[kind];
  delete handle;
  return cudaSuccess;
}

cudaError_t answer_to_poll(bool ready) {
  polls_in_a_row = ready ? 0 : polls_in_a_row + 1;
  rule(polls_in_a_row != 8, "a host that polls must yield, since NCCL's proxy thread may share its core");
  return ready ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t launch(cudaStream_t stream, const std::function<void(int gpu)>& kernel) {
  Locked locked;
  wait_for_room(locked, stream);
  return status_of(enqueue(stream, [kernel, gpu = selected_gpu] {
    kernel(gpu);
    return true;
  }));
}

}  // namespace

Machine& machine() {
  static Machine one;
  return one;
}

int current_gpu() { return selected_gpu; }
bool is_confined() { return only_gpu.has_value(); }

Locked::Locked() : lock(machine_mutex) {}
Machine* Locked::operator->() const { return &machine(); }

void Locked::wait_until(const std::function<bool()>& holds) {
  for (run_queued_work(); !holds(); run_queued_work()) {
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    lock.lock();
  }
}

bool rule(bool holds, const std::string& text) {
  if (!holds) machine().broken_rules.push_back(text);
  return holds;
}

std::byte* memory_at(const void* address, std::size_t bytes, int gpu) {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  auto found = machine().allocations.upper_bound(number);
  const bool any_below = found != machine().allocations.begin();
  if (any_below) --found;
  const bool inside =
      any_below && found->second.gpu == gpu && number - found->first + bytes <= found->second.bytes.size();
  if (!rule(inside, "a buffer must lie within live memory of its GPU")) return nullptr;
  return found->second.bytes.data() + (number - found->first);
}

void wait_for_room(Locked& locked, cudaStream_t stream) {
  constexpr std::size_t most_queued = 1024;
  const auto has_room = [stream] { return stream->queue.size() < most_queued; };
  if (is_usable(stream) && !has_room()) locked.wait_until(has_room);
}

bool enqueue(cudaStream_t stream, Work work) {
  polls_in_a_row = 0;
  if (!is_usable(stream) || !rule(stream->gpu == selected_gpu, "work must go to a stream of the current GPU"))
    return false;
  if (stream->capture) ++stream->progress[stream];
  stream->capture ? stream->capture->work.push_back(std::move(work)) : stream->queue.push_back(std::move(work));
  return true;
}

void reset(int gpus, int gpus_per_host) {
  const Locked locked;
  machine() = {.gpus = gpus, .gpus_per_host = gpus_per_host};
}

void confine_to(int gpu) { only_gpu = gpu; }

std::set<std::string> distortions() { return Locked()->distortions; }

std::vector<std::string> errors() {
  const Locked locked;
  std::vector<std::string> all = locked->broken_rules;
  if (!locked->allocations.empty()) all.emplace_back("memory was never freed");
  for (const auto& [kind, count] : locked->live) {
    if (count != 0) all.push_back(kind + " was never destroyed");
  }
  return all;
}

void break_network(int gpu) { Locked()->broken_gpus.insert(gpu); }

}  // namespace tutti::gpu_double

int sched_yield() noexcept {
  polls_in_a_row = 0;
  return static_cast<int>(::syscall(SYS_sched_yield));
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorNoDevice ? "no device" : "refused by the double";
}
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  const Locked locked;
  if (locked->gpus == 0) return cudaErrorNoDevice;  // And the count stays unwritten.
  *count = only_gpu ? 1 : locked->gpus;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  const Locked locked;
  selected_gpu = only_gpu.value_or(gpu);
  return status_of(rule(gpu >= 0 && gpu < locked->gpus, "only a GPU that exists can be selected"));
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = selected_gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*gpu*/) {
  *properties = {.name = "a GPU double"};
  properties->major = 9;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const Locked locked;
  *total = gpu_bytes;
  *free = gpu_bytes - bytes_in_use();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, std::size_t bytes) {
  const Locked locked;
  return rule(!capturing, "cudaMalloc is not allowed during capture") ? allocate(address, bytes)
                                                                      : cudaErrorInvalidValue;
}

cudaError_t cudaFree(void* address) {
  Locked locked;
  if (!rule(!capturing, "cudaFree is not allowed during capture")) return cudaErrorInvalidValue;
  locked.wait_until([] {
    return std::ranges::all_of(machine().streams,
                               [](cudaStream_t each) { return each->gpu != selected_gpu || each->queue.empty(); });
  });
  return status_of(release(address));
}

cudaError_t cudaMallocAsync(void** address, std::size_t bytes, cudaStream_t stream) {
  const Locked locked;
  return is_usable(stream) ? allocate(address, bytes) : cudaErrorInvalidValue;
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* /*pool*/, int /*gpu*/) { return cudaSuccess; }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*name*/, void* /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  return launch(stream, [address](int) { release(address); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return launch(stream, [=](int gpu) {
    if (kind != cudaMemcpyDeviceToDevice && bytes > 1024)
      machine().distortions.insert("data that passes through the host waits for PCIe and the CPU");
    void* target = kind == cudaMemcpyDeviceToHost ? to : memory_at(to, bytes, gpu);
    const void* source = kind == cudaMemcpyHostToDevice ? from : memory_at(from, bytes, gpu);
    if (target != nullptr && source != nullptr) std::memcpy(target, source, bytes);
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  return launch(stream, [=](int gpu) {
    if (void* target = memory_at(to, bytes, gpu)) std::memset(target, value, bytes);
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const Locked locked;
  create(stream, "a stream", {.gpu = selected_gpu});
  locked->streams.push_back(*stream);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  if (cudaStreamSynchronize(stream) != cudaSuccess) return cudaErrorInvalidValue;
  std::erase(Locked()->streams, stream);
  return destroy(stream, "a stream");
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Locked locked;
  if (!may_be_waited_for(stream)) return cudaErrorInvalidValue;
  locked.wait_until([stream] { return stream->queue.empty(); });
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const Locked locked;
  if (!may_be_waited_for(stream)) return cudaErrorInvalidValue;
  run_queued_work();
  return answer_to_poll(stream->queue.empty());
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  const Locked locked;
  return create(event, "an event");
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event, "an event"); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  Locked locked;
  wait_for_room(locked, stream);
  if (!is_usable(stream)) return cudaErrorInvalidValue;
  *event = {std::make_shared<std::optional<DoubleClock::time_point>>(), stream->capture, stream->progress};
  if (stream->capture) return cudaSuccess;
  return status_of(enqueue(stream, [mark = event->mark] { return (*mark = DoubleClock::now()).has_value(); }));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const Locked locked;
  if (!is_usable(stream) ||
      !rule(event->mark != nullptr, "waiting for an event that was never recorded does nothing")) {
    return cudaErrorInvalidValue;
  }
  if (!event->capture) {
    return status_of(rule(!stream->capture, "captured work may not wait for an event from outside the capture") &&
                     enqueue(stream, [mark = event->mark] { return mark->has_value(); }));
  }
  if (!rule(event->capture->origin != nullptr, "a captured event means nothing after its capture"))
    return cudaErrorInvalidValue;
  stream->capture = event->capture;
  for (const auto& [other, count] : event->progress) stream->progress[other] = std::max(stream->progress[other], count);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Locked locked;
  if (!rule(!event->capture, "a captured event may not be queried")) return cudaErrorInvalidValue;
  run_queued_work();
  return answer_to_poll(!event->mark || event->mark->has_value());
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Locked locked;
  if (!rule(start->mark && *start->mark && end->mark && *end->mark, "only events that were reached have times"))
    return cudaErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(**end->mark - **start->mark).count();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const Locked locked;
  if (!is_usable(stream) || !rule(!stream->capture, "captures do not nest")) return cudaErrorInvalidValue;
  stream->capture = std::make_shared<Capture>(Capture{.origin = stream});
  capturing = true;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Locked locked;
  const std::shared_ptr<Capture> capture = stream->capture;
  if (!rule(capture && capture->origin == stream, "a capture ends on the stream where it began"))
    return cudaErrorInvalidValue;
  Progress followed = stream->progress;
  bool joined = true;
  for (cudaStream_t each : locked->streams) {
    if (each->capture != capture) continue;
    joined = joined && followed[each] == each->progress[each];
    each->capture.reset();
    each->progress.clear();
  }
  capture->origin = nullptr;
  capturing = false;
  if (!rule(joined, "every stream of a capture must rejoin the first")) return cudaErrorStreamCaptureUnjoined;
  return create(graph, "a graph", {capture->work});
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  const Locked locked;
  return create(executable, "an executable graph", {graph->work});
}

// In the order of capture, which is one that its dependencies allow.
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const Locked locked;
  return status_of(std::ranges::all_of(executable->work, [stream](const Work& work) { return enqueue(stream, work); }));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph, "a graph"); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return destroy(executable, "an executable graph"); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

cudaError_t tutti::launch_write_check_data(const CheckData& data, cudaStream_t stream) {
  return launch(stream, [data](int gpu) {
    CheckData seen = data;
    seen.memory = memory_at(data.memory, data.bytes, gpu);
    for (Count word = 0; seen.memory != nullptr && word < seen.words(); ++word) seen.write(word);
  });
}

cudaError_t tutti::launch_count_wrong(const CheckData& data, unsigned long long* total, cudaStream_t stream) {
  return launch(stream, [data, total](int gpu) {
    CheckData seen = data;
    seen.memory = memory_at(data.memory, data.bytes, gpu);
    auto* sum = reinterpret_cast<unsigned long long*>(memory_at(total, sizeof *total, gpu));
    if (seen.memory == nullptr || sum == nullptr) return;
    for (Count word = 0; word < seen.words(); ++word) *sum += seen.wrong_in(word);
  });
}

// tutti's other kernels only have their buffers checked.
cudaError_t tutti::launch_embedding_lookup(const float* /*table*/, const std::int64_t* indices, float* out,
                                           std::int64_t width, std::int64_t bags, std::int64_t rows_per_bag,
                                           cudaStream_t stream) {
  return launch(stream, [=](int gpu) {
    memory_at(indices, bags * rows_per_bag * sizeof *indices, gpu);
    memory_at(out, bags * width * sizeof *out, gpu);
  });
}

cudaError_t tutti::launch_elementwise(void* memory, std::int64_t bytes, cudaStream_t stream) {
  return launch(stream, [=](int gpu) { memory_at(memory, bytes, gpu); });
}

cudaError_t tutti::launch_delay(std::uint64_t nanoseconds, cudaStream_t stream) {
  const Locked locked;
  return status_of(enqueue(stream, [nanoseconds, end = std::optional<DoubleClock::time_point>()]() mutable {
    if (!end) end = DoubleClock::now() + std::chrono::nanoseconds(nanoseconds);
    return DoubleClock::now() >= *end;
  }));
}
