#include "reduce/device_reduce.hpp"

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "device/module.hpp"
#include "reduce/tensor_access.hpp"

namespace tutti {
namespace {

template <typename Job>
const char* run_threads_on_host(void (*thread_body)(const Job&, Count, int), const Job& job, Count elements) {
  for (Count tile = 0; tile < ceil_div(elements, packing_tile); ++tile) {
    for (int thread = 0; thread < packing_threads; ++thread) thread_body(job, tile, thread);
  }
  return nullptr;
}

void check_launch(const char* error) {
  if (error != nullptr) fail<Error>("a packing kernel could not be started: {}", error);
}

// NCCL is fastest on shares that start on 16 bytes.
Count device_share_bytes(Count wire_bytes, int ranks) { return round_up(ceil_div(wire_bytes, ranks), 16); }

// The scratch memory holds the packed chunk, then the rows that arrive. The sum goes to this rank's share of the
// first, so that the all-gather is in place.
void queue_chunk(const PlanLayout& layout, const ReduceBucket& bucket, Count begin, Count end, Count position,
                 std::span<const TensorData> tensors, const DeviceReduction& how) {
  const Count width = bytes_of(bucket.wire);
  const Count share_bytes = device_share_bytes((end - begin) * width, how.ranks);
  const Count share = share_bytes / width;
  PackJob job{how.scratch, how.overflow, position, bucket.dtype, bucket.wire};
  queue_packing(job, bucket, begin, end, tensors, how);
  how.all_to_all(0, share_bytes * how.ranks, share_bytes);
  const SumJob sum{.rows = how.scratch + share_bytes * how.ranks,
                   .target = how.scratch + share_bytes * how.rank,
                   .overflow = how.overflow,
                   .position = position + share * how.rank,
                   .row_stride = share,
                   .elements = std::clamp<Count>(end - begin - share * how.rank, 0, share),
                   .ranks = how.ranks,
                   .divisor = static_cast<float>(layout.average ? how.ranks : 1),
                   .wire = bucket.wire};
  check_launch(how.kernels->sum(sum, how.stream));
  how.all_gather(share_bytes * how.rank, 0, share_bytes);
  job.unpacks = true;
  queue_packing(job, bucket, begin, end, tensors, how);
}

}  // namespace

const PackingKernels& cuda_packing_kernels() {
  return *module_function<const PackingKernels*()>("packing", "tutti_packing_kernels", "the CUDA toolkit")();
}

const PackingKernels& host_packing_kernels() {
  static constexpr PackingKernels kernels{
      [](const PackJob& job, void*) { return run_threads_on_host(pack_thread, job, job.elements()); },
      [](const SumJob& job, void*) { return run_threads_on_host(sum_thread, job, job.elements); }};
  return kernels;
}

ReducePlan device_agreement(const ReducePlan& plan) {
  auto layout = std::make_shared<PlanLayout>(PlanLayout::of(plan));
  layout->buckets.clear();
  layout->rounds_to_fp16 = false;
  layout->description.insert(0, "device tensors for ");
  layout->fingerprint = fingerprint_of(layout->description);
  return PlanLayout::plan_of(std::move(layout));
}

Count device_scratch_bytes(const PlanLayout& layout, const DeviceReduction& how) {
  Count most = 0;
  for (const ReduceBucket& bucket : layout.buckets) most = std::max(most, bucket.elements() * bytes_of(bucket.wire));
  return 2 * device_share_bytes(std::min(most, how.chunk_bytes), how.ranks) * how.ranks;
}

void queue_packing(PackJob job, const ReduceBucket& bucket, Count begin, Count end, std::span<const TensorData> tensors,
                   const DeviceReduction& how) {
  const auto launch = [&] {
    check_launch(how.kernels->pack(job, how.stream));
    job.wire_memory = static_cast<std::byte*>(job.wire_memory) + job.elements() * bytes_of(job.wire);
    job.position += job.elements();
    job.parts = 0;
  };
  bucket.for_each_part(begin, end, [&](std::size_t index, Count first, Count size, Count) {
    if (job.parts == PackJob::most_parts) launch();
    auto* const memory = static_cast<std::byte*>(tensors[index].data);
    job.memory[job.parts] = memory == nullptr ? nullptr : memory + first * bytes_of(job.dtype);
    job.ends[job.parts] = job.elements() + size;
    ++job.parts;
  });
  launch();
}

void queue_device_reduction(const PlanLayout& layout, std::span<const TensorData> tensors, const DeviceReduction& how) {
  if (layout.root || layout.presum) fail("on a device the reducer has neither presum nor a broadcast");
  check_all_tensor_data(layout, tensors);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (!tensors[index].strides.empty()) fail("{} must be contiguous on a device", layout.tensors[index].name);
  }
  Count position = 0;
  for (const ReduceBucket& bucket : layout.buckets) {
    const Count chunk = how.chunk_bytes / bytes_of(bucket.wire);
    for (Count begin = 0; begin < bucket.elements(); begin += chunk)
      queue_chunk(layout, bucket, begin, std::min(begin + chunk, bucket.elements()), position + begin, tensors, how);
    position += bucket.elements();
  }
}

std::optional<std::size_t> tensor_at_mark(const PlanLayout& layout, OverflowMark mark) {
  std::optional<std::size_t> tensor;
  auto position = static_cast<Count>(mark);
  for (const ReduceBucket& bucket : layout.buckets) {
    if (position < bucket.elements()) {
      bucket.for_each_part(position, position + 1, [&](std::size_t index, Count, Count, Count) { tensor = index; });
      break;
    }
    position -= bucket.elements();
  }
  return tensor;
}

}  // namespace tutti
