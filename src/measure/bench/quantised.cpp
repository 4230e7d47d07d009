#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>

#include "base/numbers.hpp"
#include "measure/bench/measurement.hpp"
#include "numeric/float_kernels.hpp"
#include "numeric/quantise.hpp"

namespace tutti {
namespace {

// An all-to-all packs each peer's share, exchanges them and restores them. An all-reduce goes on: each member adds the
// shares it got, packs the sum, and all gather and restore those. So a value is quantised twice in a group of any size.
class QuantisedCall {
 public:
  enum Stage : std::uint8_t { quantising, sending, restoring, stages };

  QuantisedCall(BenchSession& session, const BenchCase& what)
      : session_(session),
        device_(session.transport.device()),
        group_(*session.groups.own()),
        how_{what.bits, session.plan.quantisation_block},
        sums_(what.op->collective == Collective::all_reduce),
        share_elems_(share_elems_of(what, group_.size())),
        packed_bytes_(packed_share_bytes(share_elems_, how_)),
        values_(share_elems_ * group_.size()),
        results_(values_.size()),
        staged_(device_.is_host() ? 0 : packed_bytes_ * group_.size()) {
    // Bell-shaped within -1 and 1, as gradients are.
    std::minstd_rand random(static_cast<unsigned>(session.transport.rank()) * 7919 + 1);
    std::uniform_real_distribution<float> third(-1.0F / 3, 1.0F / 3);
    for (float& value : values_) value = third(random) + third(random) + third(random);
  }

  static Count share_elems_of(const BenchCase& what, Count members) {
    return what.bytes / bytes_of(DType::fp32) / members;
  }
  static Count packed_share_bytes(Count elems, Quantisation how) { return round_up(quantised_bytes(elems, how), 16); }

  std::array<double, stages> run() {
    seconds_ = {};
    last_ = Clock::now();
    exchange(Collective::all_to_all, values_.data(), group_.size());
    if (!sums_) return seconds_;
    std::vector<const void*> shares(group_.size());
    for (std::size_t member = 0; member < shares.size(); ++member)
      shares[member] = results_.data() + member * share_elems_;
    sum_floats(shares, results_.data(), DType::fp32, share_elems_);
    charge(restoring);
    exchange(Collective::all_gather, results_.data(), 1);
    return seconds_;
  }

  struct Errors {
    double largest = 0;
    double squares = 0;
    double exact_squares = 0;
    double beyond_bound = 0;
  };

  /// Of the last run, against the same call in fp32.
  Errors errors() {
    const Count bytes = std::ssize(values_) * bytes_of(DType::fp32);
    std::vector<float> exact(values_.size());
    device_.upload(session_.memory.in.data(), values_.data(), bytes);
    send(sums_ ? Collective::all_reduce : Collective::all_to_all, DType::fp32,
         sums_ ? std::ssize(values_) : share_elems_);
    device_.download(exact.data(), session_.memory.out.data(), bytes);

    const double half_step = how_.bits == 16 ? 0x1p-11 : 1 / (std::exp2(how_.bits) - 1);
    const double bound = (half_step + 1e-6) * (sums_ ? group_.size() * (2 + half_step) : 1);
    Errors errors;
    for (std::size_t i = 0; i < exact.size(); ++i) {
      const double error = std::abs(static_cast<double>(results_[i]) - exact[i]);
      errors.beyond_bound += error <= bound ? 0 : 1;
      errors.exact_squares += static_cast<double>(exact[i]) * exact[i];
      if (!std::isfinite(error)) continue;
      errors.largest = std::max(errors.largest, error);
      errors.squares += error * error;
    }
    return errors;
  }

 private:
  using Clock = std::chrono::steady_clock;

  void charge(Stage stage) {
    const Clock::time_point now = Clock::now();
    seconds_[stage] += std::chrono::duration<double>(now - last_).count();
    last_ = now;
  }

  void send(Collective op, DType dtype, Count elems) {
    group_.run(
        {.op = op, .dtype = dtype, .in = session_.memory.in.data(), .out = session_.memory.out.data(), .elems = elems});
    session_.transport.synchronize();
  }

  void exchange(Collective op, const float* shares, Count share_count) {
    std::byte* packed = device_.is_host() ? session_.memory.in.data() : staged_.data();
    for (Count i = 0; i < share_count; ++i) {
      quantise(shares + i * share_elems_, share_elems_, how_, packed + i * packed_bytes_);
    }
    if (!device_.is_host()) device_.upload(session_.memory.in.data(), packed, share_count * packed_bytes_);
    charge(quantising);

    send(op, DType::uint8, packed_bytes_);
    charge(sending);

    const std::byte* arrived = device_.is_host() ? session_.memory.out.data() : staged_.data();
    if (!device_.is_host()) device_.download(staged_.data(), session_.memory.out.data(), std::ssize(staged_));
    for (Count i = 0; i < group_.size(); ++i) {
      restore(arrived + i * packed_bytes_, share_elems_, how_, results_.data() + i * share_elems_);
    }
    charge(restoring);
  }

  BenchSession& session_;
  Device& device_;
  Communicator& group_;
  Quantisation how_;
  bool sums_;
  Count share_elems_;
  Count packed_bytes_;
  std::vector<float> values_;
  std::vector<float> results_;
  std::vector<std::byte> staged_;
  std::array<double, stages> seconds_{};
  Clock::time_point last_;
};

class QuantisedMeasurement : public Measurement {
 public:
  explicit QuantisedMeasurement(BenchSession& session) : session_(session) {}

  Footprint footprint(const BenchCase& what) override {
    const Count bytes = std::max(what.bytes, wire_bytes(what, session_.groups.own()->size()));
    Device& device = session_.transport.device();
    constexpr Count buffers = 5;  // With the values, the results and the exact results.
    if (device.is_host()) device.require(buffers * bytes, "the largest quantised call");
    return {bytes, bytes};
  }

  std::vector<BenchPoint> run(const BenchCase& what) override {
    const BenchTiming& timing = session_.plan.timing;
    const auto moved_wrong = check_moves(what, "all_to_all");
    const auto gathered_wrong = what.op->collective == Collective::all_reduce
                                    ? check_moves(what, "all_gather")
                                    : std::vector<std::optional<Count>>(moved_wrong.size());
    QuantisedCall call(session_, what);
    for (Count i = 0; i < timing.warmups; ++i) call.run();
    Laps whole;
    std::array<Laps, QuantisedCall::stages> parts;
    for (Count i = 0; i < timing.iterations; ++i) {
      line_up(session_.transport);
      const auto seconds = call.run();
      for (std::size_t stage = 0; stage < parts.size(); ++stage) parts[stage].add(seconds[stage], timing.iterations);
      whole.add(seconds[0] + seconds[1] + seconds[2], timing.iterations);
    }
    std::vector<BenchPoint> points = session_.points(what, whole);
    const auto quantising = session_.timings(parts[QuantisedCall::quantising]);
    const auto sending = session_.timings(parts[QuantisedCall::sending]);
    const auto restoring = session_.timings(parts[QuantisedCall::restoring]);
    for (BenchPoint& point : points) {
      if (what.op->collective == Collective::all_reduce) keep_whole_shares(point);
      point.quantised = {.bits = what.bits,
                         .wire_bytes = wire_bytes(what, point.ranks),
                         .quantise_us = quantising[point.group].time_us,
                         .send_us = sending[point.group].time_us,
                         .restore_us = restoring[point.group].time_us};
    }
    add_errors(what, call.errors(), points);
    for (BenchPoint& point : points) {
      if (point.wrong) *point.wrong += moved_wrong[point.group].value_or(0) + gathered_wrong[point.group].value_or(0);
    }
    return points;
  }

 private:
  Count wire_bytes(const BenchCase& what, Count members) const {
    return members * QuantisedCall::packed_share_bytes(QuantisedCall::share_elems_of(what, members),
                                                       {what.bits, session_.plan.quantisation_block});
  }

  // A plain all-reduce carries every element, and this one only a whole share for each member.
  static void keep_whole_shares(BenchPoint& point) {
    point.elems -= point.elems % point.ranks;
    point.bytes = point.elems * bytes_of(DType::fp32);
    point.algbw_gbs = gbs_of(static_cast<double>(point.bytes), point.time_us);
    point.busbw_gbs = point.algbw_gbs * bus_factor(Collective::all_reduce, point.ranks);
  }

  // With few bits and many ranks the steps allow almost any result, so the calls that carry it are checked exactly.
  std::vector<std::optional<Count>> check_moves(const BenchCase& what, std::string_view op) {
    Communicator& group = *session_.groups.own();
    Pattern moves({.op = find_bench_op(op), .dtype = DType::uint8, .bytes = wire_bytes(what, group.size())}, {}, group);
    moves.bind(session_.memory.in.data(), session_.memory.out.data());
    const Pattern* const patterns[] = {&moves};
    return session_.check(patterns, [&] { moves.run(); });
  }

  void add_errors(const BenchCase& what, const QuantisedCall::Errors& own, std::vector<BenchPoint>& points) {
    const std::vector<double> largest = session_.maxima(own.largest);
    const std::vector<double> squares = session_.sums(own.squares);
    const std::vector<double> exact_squares = session_.sums(own.exact_squares);
    const std::vector<double> wrong = session_.sums(own.beyond_bound);
    for (BenchPoint& point : points) {
      if (session_.plan.checks > 0) point.wrong = static_cast<Count>(wrong[point.group]);
      if (exact_squares[point.group] == 0) continue;
      const Count elems = QuantisedCall::share_elems_of(what, point.ranks) * point.ranks * point.ranks;
      const double exact_rms = std::sqrt(exact_squares[point.group] / static_cast<double>(elems));
      point.quantised->max_error = largest[point.group] / exact_rms;
      point.quantised->rms_error = std::sqrt(squares[point.group] / exact_squares[point.group]);
    }
  }

  BenchSession& session_;
};

}  // namespace

std::unique_ptr<Measurement> quantised_measurement(BenchSession& session, Warnings& warnings) {
  if (!session.transport.device().is_host()) {
    warnings.add("--bits quantises on the host: its times to quantise and restore include copies to and from the GPU");
  }
  return std::make_unique<QuantisedMeasurement>(session);
}

}  // namespace tutti
