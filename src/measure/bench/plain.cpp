#include "measure/bench/measurement.hpp"

namespace tutti {
namespace {

class PlainMeasurement : public Measurement {
 public:
  explicit PlainMeasurement(BenchSession& session) : session_(session) {}

  Footprint footprint(const BenchCase& what) override {
    Communicator* group = session_.groups.own();
    return group != nullptr ? Pattern(what, session_.plan.weights, *group).footprint(session_.plan.in_place)
                            : Footprint{};
  }

  std::vector<BenchPoint> run(const BenchCase& what) override {
    const Outcome outcome = measure(what, false);
    std::vector<BenchPoint> points = session_.points(what, outcome.laps);
    const bool modelled = what.op->form == BenchOp::Form::even || what.op->form == BenchOp::Form::ring;
    for (BenchPoint& point : points) {
      point.wrong = outcome.wrong[point.group];
      if (modelled) point.collective = what.op->collective;
    }
    if (!session_.plan.in_place) return points;

    const Outcome again = measure(what, true);
    const std::vector<GroupTiming> timings = session_.timings(again.laps);
    const bool really = has_in_place(what.op->collective);
    for (BenchPoint& point : points) {
      point.in_place = {timings[point.group].time_us, really ? again.wrong[point.group] : std::nullopt};
    }
    return points;
  }

 private:
  struct Outcome {
    std::vector<std::optional<Count>> wrong;
    Laps laps;
  };

  // The check comes first, which leaves real numbers in the input for the timed calls.
  Outcome measure(const BenchCase& what, bool in_place) {
    const BenchPlan& plan = session_.plan;
    Communicator* group = session_.groups.own();
    if (group == nullptr) return {session_.check({}, [] {}), time_calls(session_.transport, plan.timing, [] {})};
    Pattern pattern(what, plan.weights, *group);
    pattern.bind(session_.memory.in.data(), session_.memory.out.data(), in_place);
    const Pattern* const patterns[] = {&pattern};
    const auto issue = [&] {
      session_.memory.move_on(pattern, in_place);
      pattern.run();
    };
    return {session_.check(patterns, [&] { pattern.run(); }), time_calls(session_.transport, plan.timing, issue)};
  }

  BenchSession& session_;
};

}  // namespace

std::unique_ptr<Measurement> plain_measurement(BenchSession& session) {
  return std::make_unique<PlainMeasurement>(session);
}

}  // namespace tutti
