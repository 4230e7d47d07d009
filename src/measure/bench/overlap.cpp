#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "base/numbers.hpp"
#include "measure/bench/measurement.hpp"
#include "measure/kernel_runner.hpp"

namespace tutti {
namespace {

// The plan's GEMM or embedding look-up, with its memory.
class BenchCompute {
 public:
  BenchCompute(Device& device, const BenchOp& op, const ComputeShape& shape, Warnings& warnings)
      : device_(device), shape_(shape), matmul_(shape.matmul) {
    if (op.form == BenchOp::Form::embedding) {
      make_table();
      return;
    }
    for (const std::string& difference : runner_.emplace(device, std::span(&matmul_, 1)).substitutions()) {
      warnings.add(difference);
    }
  }

  void run() {
    for (Count i = 0; i < shape_.repeats; ++i) {
      if (runner_) {
        runner_->run(matmul_);
      } else {
        device_.embedding_lookup(shape_.embedding, reinterpret_cast<const float*>(table_.data()),
                                 reinterpret_cast<const std::int64_t*>(indices_.data()),
                                 reinterpret_cast<float*>(sums_.data()));
      }
    }
  }

  std::string describe() const {
    const Matmul& matmul = shape_.matmul;
    const EmbeddingLookup& lookup = shape_.embedding;
    return runner_
               ? fmt::format("{} x matmul {}x{}x{}", shape_.repeats, matmul.m, matmul.n, matmul.k)
               : fmt::format("{} x embedding {}x{}x{}", shape_.repeats, lookup.bags, lookup.rows_per_bag, lookup.width);
  }

  DType dtype() const { return runner_ ? device_.matmul_dtype(shape_.matmul.dtype) : DType::fp32; }

  /// That one run reads and writes.
  Count elems() const {
    const Matmul& matmul = shape_.matmul;
    const EmbeddingLookup& lookup = shape_.embedding;
    return shape_.repeats * (runner_ ? (matmul.m + matmul.n) * matmul.k + matmul.m * matmul.n
                                     : lookup.bags * (lookup.rows_per_bag + 1) * lookup.width);
  }

 private:
  void make_table() {
    const EmbeddingLookup& lookup = shape_.embedding;
    const auto allocate = [&](std::string_view what, Count rows, Count columns, Count width) {
      return device_.allocate(checked_product(what, {rows, columns, width}), what);
    };
    table_ = allocate("the embedding table", lookup.rows, lookup.width, sizeof(float));
    sums_ = allocate("the look-up's result", lookup.bags, lookup.width, sizeof(float));
    indices_ = allocate("the look-up's indices", lookup.bags, lookup.rows_per_bag, sizeof(std::int64_t));
    std::mt19937_64 random(1);
    std::vector<std::int64_t> rows(lookup.bags * lookup.rows_per_bag);
    for (std::int64_t& row : rows) row = std::uniform_int_distribution<std::int64_t>(0, lookup.rows - 1)(random);
    device_.upload(indices_.data(), rows.data(), indices_.bytes());
  }

  Device& device_;
  ComputeShape shape_;
  Kernel matmul_;
  std::optional<KernelRunner> runner_;
  Buffer table_;
  Buffer indices_;
  Buffer sums_;
};

class ComputeMeasurement : public Measurement {
 public:
  ComputeMeasurement(BenchSession& session, const BenchOp& op, Warnings& warnings)
      : session_(session), compute_(session.transport.device(), op, session.plan.compute, warnings) {}

  Footprint footprint(const BenchCase& /*what*/) override { return {}; }

  std::vector<BenchPoint> run(const BenchCase& what) override {
    const BenchPlan& plan = session_.plan;
    const BenchCase sized{
        .op = what.op, .dtype = compute_.dtype(), .bytes = compute_.elems() * bytes_of(compute_.dtype())};
    auto points = session_.points(sized, time_calls(session_.transport, plan.timing, [&] { compute_.run(); }));
    Matmul matmul = plan.compute.matmul;
    matmul.dtype = sized.dtype;
    const auto repeats = static_cast<double>(plan.compute.repeats);
    for (BenchPoint& point : points) {
      point.busbw_gbs = 0;
      if (what.op->form != BenchOp::Form::matmul) continue;
      point.gflops = gbs_of(repeats * matmul.flops(), point.time_us);
      if (plan.cluster == nullptr) continue;
      point.expected_us = repeats * CostModel(*plan.cluster, "").kernel(matmul).device_s * us_per_s;
    }
    return points;
  }

 private:
  BenchSession& session_;
  BenchCompute compute_;
};

// Calls are posted even when they run alone, so that the times differ only by what runs beside them.
class OverlapMeasurement : public Measurement {
 public:
  OverlapMeasurement(BenchSession& session, std::span<const BenchCase> cases, Warnings& warnings)
      : session_(session), plan_(session.plan), device_(session.transport.device()) {
    if (plan_.beside->is_compute()) {
      compute_.emplace(device_, *plan_.beside, plan_.compute, warnings);
      return;
    }
    const GroupSplit split = plan_.beside_split.value_or(plan_.split);
    other_groups_.emplace(session.transport, split_ranks(split, session.transport.hosts()), "beside");
    Footprint most;
    for (const BenchCase& what : cases)
      most.cover(Pattern(other_case(what), plan_.weights, other_group()).footprint(false));
    other_memory_.allocate(device_, most, "the collective beside");
  }

  Footprint footprint(const BenchCase& what) override {
    return Pattern(what, plan_.weights, *session_.groups.own()).footprint(false);
  }

  std::vector<BenchPoint> run(const BenchCase& what) override {
    Pattern call(what, plan_.weights, *session_.groups.own());
    call.bind(session_.memory.in.data(), session_.memory.out.data());
    std::optional<Pattern> other;
    std::vector<const Pattern*> patterns{&call};
    if (!compute_) {
      other.emplace(other_case(what), plan_.weights, other_group())
          .bind(other_memory_.in.data(), other_memory_.out.data());
      patterns.push_back(&*other);
    }
    const Sides both{&call, other ? &*other : nullptr, compute_.has_value()};
    const auto wrong = session_.check(patterns, [&] { run_once(both); });

    std::vector<BenchPoint> points = session_.points(what, time({.call = &call}).call);
    const auto beside_alone = session_.timings(time({.other = both.other, .computes = both.computes}).beside);
    const SideLaps laps = time(both);
    const auto together = session_.timings(laps.call);
    const auto beside_together = session_.timings(laps.beside);
    const auto until_both = session_.timings(laps.both);
    for (BenchPoint& point : points) {
      const double beside_us = beside_alone[point.group].time_us;
      const double both_us = until_both[point.group].time_us;
      point.wrong = wrong[point.group];
      point.overlap = {.beside = describe_beside(),
                       .beside_alone_us = beside_us,
                       .together_us = together[point.group].time_us,
                       .beside_together_us = beside_together[point.group].time_us,
                       .both_us = both_us,
                       .overlap = (point.time_us + beside_us - both_us) / std::min(point.time_us, beside_us)};
    }
    return points;
  }

 private:
  struct Sides {
    Pattern* call = nullptr;
    Pattern* other = nullptr;
    bool computes = false;
  };
  struct SideLaps {
    Laps call;
    Laps beside;
    Laps both;
  };

  Communicator& other_group() const { return *other_groups_->own(); }

  std::string describe_beside() const {
    if (compute_) return compute_->describe();
    return fmt::format("{} of {}", plan_.beside->name,
                       plan_.beside_bytes ? fmt::format("{} B", *plan_.beside_bytes) : "the same size");
  }

  BenchCase other_case(const BenchCase& what) const {
    return {.op = plan_.beside, .dtype = what.dtype, .bytes = plan_.beside_bytes.value_or(what.bytes)};
  }

  // The seconds from a common start until the call, and until what is beside it, has ended.
  std::pair<double, double> run_once(const Sides& sides) {
    line_up(session_.transport);
    start_->record();
    const Request call = sides.call != nullptr ? sides.call->post() : nullptr;
    const Request other = sides.other != nullptr ? sides.other->post() : nullptr;
    if (sides.computes) compute_->run();
    computed_->record();
    session_.transport.synchronize();
    const auto until_end = [&](const Request& request) {
      return request ? request->start_seconds_since(*start_) + request->seconds() : 0;
    };
    return {until_end(call), sides.computes ? computed_->seconds_since(*start_) : until_end(other)};
  }

  SideLaps time(const Sides& sides) {
    const Count iterations = plan_.timing.iterations;
    for (Count i = 0; i < plan_.timing.warmups; ++i) run_once(sides);
    SideLaps laps;
    for (Count i = 0; i < iterations; ++i) {
      if (sides.call != nullptr) session_.memory.move_on(*sides.call);
      if (sides.other != nullptr) other_memory_.move_on(*sides.other);
      const auto [call_s, beside_s] = run_once(sides);
      laps.call.add(call_s, iterations);
      laps.beside.add(beside_s, iterations);
      laps.both.add(std::max(call_s, beside_s), iterations);
    }
    return laps;
  }

  BenchSession& session_;
  const BenchPlan& plan_;
  Device& device_;
  std::optional<BenchCompute> compute_;
  std::optional<BenchGroups> other_groups_;
  MessageMemory other_memory_;
  std::unique_ptr<Event> start_ = device_.make_event();
  std::unique_ptr<Event> computed_ = device_.make_event();
};

}  // namespace

std::unique_ptr<Measurement> compute_measurement(BenchSession& session, const BenchOp& op, Warnings& warnings) {
  return std::make_unique<ComputeMeasurement>(session, op, warnings);
}

std::unique_ptr<Measurement> overlap_measurement(BenchSession& session, std::span<const BenchCase> cases,
                                                 Warnings& warnings) {
  return std::make_unique<OverlapMeasurement>(session, cases, warnings);
}

}  // namespace tutti
