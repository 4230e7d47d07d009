#include "measure/grad_reduce.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>
#include <map>

#include "base/numbers.hpp"
#include "measure/calls.hpp"
#include "measure/reduce_over_transport.hpp"
#include "modules/parameters.hpp"
#include "modules/transformers.hpp"
#include "numeric/arithmetic.hpp"

namespace tutti {
namespace {

// One rank's gradients on its device. Their values are small whole numbers, whose fp32 sums are exact.
class BenchGradients {
 public:
  BenchGradients(Transport& transport, const PlanLayout& layout) : transport_(transport), layout_(layout) {
    Count bytes = 0;
    for (std::size_t index = 0; index < layout.tensors.size(); ++index) bytes += room_of(index);
    memory_ = transport.device().allocate(bytes, "the gradients (--layers makes the model smaller)");
    std::byte* next = memory_.data();
    for (std::size_t index = 0; index < layout.tensors.size(); next += room_of(index++)) data_.push_back({next});
  }

  std::span<const TensorData> data() const { return data_; }

  void fill() const {
    const std::vector<std::byte> values = stored(pattern(transport_.rank(), 1), dtype());
    for_each_block([&](std::byte* memory, Count phase, Count elements) {
      transport_.device().upload(memory, values.data() + phase * bytes_of(dtype()), elements * bytes_of(dtype()));
    });
  }

  Count count_wrong(DType wire, float relative_error) const {
    const std::vector<float> exact = pattern(0, transport_.size());
    const std::vector<float> expected = widened(stored(widened(stored(exact, wire), wire), dtype()), dtype());
    std::vector<std::byte> fetched(block * bytes_of(dtype()));
    std::vector<float> found(block);
    Count wrong = 0;
    for_each_block([&](std::byte* memory, Count phase, Count elements) {
      transport_.device().download(fetched.data(), memory, elements * bytes_of(dtype()));
      convert(fetched.data(), dtype(), found.data(), DType::fp32, elements);
      for (Count i = 0; i < elements; ++i)
        wrong += std::abs(found[i] - expected[phase + i]) <= relative_error * expected[phase + i] ? 0 : 1;
    });
    return wrong;
  }

 private:
  static constexpr Count period = 61;
  static constexpr Count block = period * 1024;

  DType dtype() const { return layout_.tensors.front().dtype; }
  Count room_of(std::size_t index) const { return round_up(layout_.elements[index] * bytes_of(dtype()), 256); }

  // The mean of some ranks' values.
  static std::vector<float> pattern(int first_rank, int ranks) {
    std::vector<float> values(block + period);
    for (Count i = 0; i < period; ++i) {
      for (int rank = first_rank; rank < first_rank + ranks; ++rank)
        values[i] += static_cast<float>(i + Count{rank} % 8 * 8);
      values[i] /= static_cast<float>(ranks);
    }
    for (Count i = period; i < block + period; ++i) values[i] = values[i - period];
    return values;
  }

  static std::vector<std::byte> stored(const std::vector<float>& values, DType type) {
    std::vector<std::byte> bytes(values.size() * bytes_of(type));
    convert(values.data(), DType::fp32, bytes.data(), type, std::ssize(values));
    return bytes;
  }

  static std::vector<float> widened(const std::vector<std::byte>& bytes, DType type) {
    std::vector<float> values(bytes.size() / bytes_of(type));
    convert(bytes.data(), type, values.data(), DType::fp32, std::ssize(values));
    return values;
  }

  // Each tensor starts at its own phase of the pattern, so that two which were swapped count as wrong.
  void for_each_block(const std::function<void(std::byte* memory, Count phase, Count elements)>& visit) const {
    for (std::size_t index = 0; index < data_.size(); ++index) {
      for (Count done = 0; done < layout_.elements[index]; done += block) {
        visit(static_cast<std::byte*>(data_[index].data) + done * bytes_of(dtype()), static_cast<Count>(index) % period,
              std::min(block, layout_.elements[index] - done));
      }
    }
  }

  Transport& transport_;
  const PlanLayout& layout_;
  Buffer memory_;
  std::vector<TensorData> data_;
};

class GradReduceRun {
 public:
  GradReduceRun(Transport& transport, const GradReduceBench& bench, Warnings& warnings)
      : transport_(transport),
        bench_(bench),
        warnings_(warnings),
        whole_(bench.tensors, {.wire = bench.wire}),
        gradients_(transport, PlanLayout::of(whole_)),
        mark_(transport.device().allocate(sizeof(OverflowMark), "the overflow mark")) {}

  GradReduceTiming time_baseline() {
    const ReduceBucket& bucket = PlanLayout::of(whole_).buckets.front();
    const Buffer flat = transport_.device().allocate(bucket.elements() * bytes_of(bucket.wire),
                                                     "the concatenated gradients (--layers makes the model smaller)");
    // A library may round each partial sum to the wire's type.
    const float rounding = bucket.wire == DType::fp32 && bucket.dtype == DType::fp32 ? 0x1p-23F : 0x1p-8F;
    return timing_of({}, rounding * static_cast<float>(transport_.size() + 1), [&] {
      copy_flat(bucket, flat.data(), false);
      transport_.world().run({.op = Collective::all_reduce,
                              .dtype = bucket.wire,
                              .reduction = ReduceOp::avg,
                              .in = flat.data(),
                              .out = flat.data(),
                              .elems = bucket.elements()});
      copy_flat(bucket, flat.data(), true);
    });
  }

  // Caps that give the same buckets share one timing, or noise would choose between them.
  GradReduceTiming time_reducer(Count bucket_bytes) {
    const ReducePlan plan(
        bench_.tensors, {.wire = bench_.wire, .bucket_bytes = bucket_bytes, .average = true, .presum = bench_.presum});
    std::vector<Count> bucket_elements;
    for (const ReduceBucket& bucket : PlanLayout::of(plan).buckets) bucket_elements.push_back(bucket.elements());
    const auto [entry, is_new] = timed_.try_emplace(std::move(bucket_elements));
    if (is_new) entry->second = time_plan(plan);
    entry->second.bucket_bytes = bucket_bytes;
    return entry->second;
  }

 private:
  GradReduceTiming time_plan(const ReducePlan& plan) {
    const GradReduceTiming named{.buckets = std::ssize(PlanLayout::of(plan).buckets)};
    if (transport_.device().is_host()) {
      const ReducerOptions options{transport_.timeout_seconds(),
                                   bench_.shared_memory ? "" : std::to_string(transport_.rank())};
      std::optional<Reducer> reducer;
      transport_.watch("the reducer's set-up", [&] { reducer.emplace(network_over(transport_.world()), options); });
      for (std::string& message : reducer->warnings(plan)) warnings_.add(std::move(message));
      const float presum_error = bench_.presum ? 0x1p-6F : 0;
      const auto reduce = [&] { reducer->run(plan, gradients_.data()); };
      return timing_of(named, presum_error, [&] { transport_.watch("the reduction", reduce); });
    }
    DeviceReduction how = on_device();
    const Buffer scratch =
        transport_.device().allocate(device_scratch_bytes(PlanLayout::of(plan), how), "the wire's chunks");
    how.scratch = scratch.data();
    use_collectives_of(transport_.world(), how);
    const auto queue = [&] { queue_device_reduction(PlanLayout::of(plan), gradients_.data(), how); };
    return timing_of(named, 0, [&] { transport_.device().hold_host(queue); });
  }

  DeviceReduction on_device() const {
    return {.kernels = &cuda_packing_kernels(),
            .stream = transport_.device().compute_stream().handle,
            .ranks = transport_.size(),
            .overflow = reinterpret_cast<OverflowMark*>(mark_.data())};
  }

  void copy_flat(const ReduceBucket& bucket, std::byte* flat, bool slices) const {
    if (!transport_.device().is_host()) {
      const DeviceReduction how = on_device();
      const PackJob job{flat, how.overflow, 0, bucket.dtype, bucket.wire, slices};
      return queue_packing(job, bucket, 0, bucket.elements(), gradients_.data(), how);
    }
    bucket.for_each_part(0, bucket.elements(), [&](std::size_t index, Count, Count elements, Count at) {
      void* const tensor = gradients_.data()[index].data;
      std::byte* const part = flat + at * bytes_of(bucket.wire);
      if (slices) return convert(part, bucket.wire, tensor, bucket.dtype, elements);
      convert(tensor, bucket.dtype, part, bucket.wire, elements);
    });
  }

  GradReduceTiming timing_of(GradReduceTiming timing, float relative_error, const std::function<void()>& reduce) {
    Control& control = transport_.control();
    const auto timed = [&] {
      line_up(transport_);
      const auto start = std::chrono::steady_clock::now();
      reduce();
      transport_.synchronize();
      return control.max(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    };
    gradients_.fill();
    timed();
    timing.wrong = std::llround(control.sum(static_cast<double>(gradients_.count_wrong(bench_.wire, relative_error))));
    for (Count warmup = 0; warmup < bench_.warmups; ++warmup) timed();
    std::vector<double> samples(bench_.iterations);
    std::ranges::generate(samples, timed);
    timing.seconds = spread_of(std::move(samples));
    return timing;
  }

  Transport& transport_;
  const GradReduceBench& bench_;
  Warnings& warnings_;
  ReducePlan whole_;
  BenchGradients gradients_;
  Buffer mark_;
  std::map<std::vector<Count>, GradReduceTiming> timed_;  // By the elements of each bucket.
};

}  // namespace

std::vector<TensorSpec> gradient_specs(const Model& model, DType dtype) {
  std::vector<TensorSpec> specs;
  for (NamedParameter& parameter : named_parameters(transformers_modules(model, {}))) {
    specs.push_back({std::move(parameter.name), dtype, {parameter.elems}});
  }
  std::ranges::reverse(specs);
  return specs;
}

GradReduceResult bench_grad_reduce(Transport& transport, const GradReduceBench& bench, Warnings& warnings,
                                   const std::function<void(const GradReduceResult&, std::string_view next)>& so_far) {
  std::string asked = fmt::format("{} {} {} {}", bench.warmups, bench.iterations, bench.presum, bench.shared_memory);
  for (const Count bucket_bytes : bench.bucket_bytes) asked += fmt::format(" {}", bucket_bytes);
  asked += fmt::format(" {:x}", PlanLayout::of(ReducePlan(bench.tensors, {.wire = bench.wire})).fingerprint);
  transport.control().agree("the model and the options", asked);

  GradReduceRun run(transport, bench, warnings);
  GradReduceResult result{.setting = setting_of(transport),
                          .model = bench.model,
                          .bytes = bench.parameters * bytes_of(bench.tensors.front().dtype),
                          .tensors = std::ssize(bench.tensors),
                          .dtype = bench.tensors.front().dtype,
                          .wire = bench.wire,
                          .presum = bench.presum,
                          .shared_memory = bench.shared_memory,
                          .iterations = bench.iterations};
  so_far(result, "concatenate, reduce, slice");
  result.baseline = run.time_baseline();
  for (const Count bucket_bytes : bench.bucket_bytes) {
    so_far(result, fmt::format("bucket size {} of {}", result.reducer.size() + 1, bench.bucket_bytes.size()));
    result.reducer.push_back(run.time_reducer(bucket_bytes));
  }
  return result;
}

}  // namespace tutti
