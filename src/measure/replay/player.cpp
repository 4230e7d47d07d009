#include "measure/replay/player.hpp"

#include <algorithm>
#include <utility>

#include "measure/replay/host_work.hpp"

namespace tutti {

void CallTimes::add(const CallTimes& other) {
  calls += other.calls;
  total_s += other.total_s;
  min_s = std::min(min_s, other.min_s);
  max_s = std::max(max_s, other.max_s);
}

Player::Player(Transport& transport, const Script& script, KernelRunner* runner, CheckedBuffers* checked)
    : transport_(transport),
      device_(transport.device()),
      script_(script),
      runner_(runner),
      checked_(checked),
      phase_start_(device_.make_event()),
      phase_end_(device_.make_event()),
      times_(script.exchanges().size()) {}

std::vector<CallTimes> Player::take_times() { return std::exchange(times_, std::vector<CallTimes>(times_.size())); }

double Player::play(Phase phase, std::vector<PlayedOp>* trace) {
  trace_ = trace;
  phase_start_->record();
  if (phase == Phase::step) work_on_host(script_.step_host_s());
  script_.walk(script_.root(phase), [&](const Instruction& instruction) {
    if (const auto* kernel = std::get_if<Compute>(&instruction)) return compute(*kernel);
    pay_delay();
    if (const auto* exchange = std::get_if<Exchange>(&instruction)) return issue(*exchange);
    wait(std::get<Wait>(instruction));
  });
  pay_delay();
  for (Slot slot = 0; slot < slot_count; ++slot) {
    if (!slots_[slot].requests.empty()) wait({.slot = slot});
  }
  phase_end_->record();
  transport_.synchronize();
  collect();
  return phase_end_->seconds_since(*phase_start_);
}

void Player::note(OpPlace place, const Exchange* exchange, double seconds, const auto& start_seconds) {
  if (exchange != nullptr) times_[exchange->number].add({1, seconds, seconds, seconds});
  if (trace_ == nullptr) return;
  const double start_s = start_seconds();
  const auto calls = static_cast<std::uint32_t>(exchange != nullptr ? exchange->calls.size() : 1);
  trace_->push_back({place, calls, start_s, start_s + seconds});
}

void Player::collect() {
  for (; !marked_.empty() && marked_.front().end->reached(); marked_.pop_front()) {
    Marked& done = marked_.front();
    note(done.place, done.exchange, done.end->seconds_since(*done.start),
         [&] { return done.start->seconds_since(*phase_start_); });
    idle_marks_.push_back(std::move(done));
  }
  for (; !in_flight_.empty() && in_flight_.front().request->ended(); in_flight_.pop_front()) {
    const InFlight& done = in_flight_.front();
    note(done.exchange->place, done.exchange, done.request->seconds(),
         [&] { return done.request->start_seconds_since(*phase_start_); });
  }
}

void Player::run_marked(OpPlace place, const Exchange* exchange, const auto& work) {
  constexpr std::size_t collected_at_once = 64;
  if (idle_marks_.empty()) idle_marks_.push_back({device_.make_event(), device_.make_event()});
  Marked& marks = marked_.emplace_back(std::move(idle_marks_.back()));
  idle_marks_.pop_back();
  marks.place = place;
  marks.exchange = exchange;
  marks.start->record();
  work();
  marks.end->record();
  if (marked_.size() % collected_at_once == 0) collect();
}

void Player::issue(const Exchange& exchange) {
  work_on_host(exchange.host_s);
  const Comm& comm = *exchange.comm;
  const std::span<const Call> calls = checked_ != nullptr ? checked_->lend(exchange) : std::span(exchange.calls);
  if (comm.slot != no_slot || comm.after != no_slot) {
    post(exchange, calls);
  } else {
    run_marked(exchange.place, &exchange, [&] { run_calls(*exchange.group, calls); });
  }
  if (checked_ != nullptr && comm.slot == no_slot) {
    device_.synchronize();
    checked_->settle(no_slot);
  }
}

void Player::post(const Exchange& exchange, std::span<const Call> calls) {
  const Comm& comm = *exchange.comm;
  std::span<const Request> after;
  if (comm.after != no_slot) after = slots_[comm.after].requests;
  Request request = post_calls(*exchange.group, calls, after);
  in_flight_.push_back({&exchange, request});
  if (comm.slot == no_slot) return request->wait();
  SlotRequests& slot = slots_[comm.slot];
  const auto known = std::ranges::find(slot.streams, exchange.stream);
  if (known != slot.streams.end()) {
    slot.requests[known - slot.streams.begin()] = std::move(request);
  } else {
    slot.streams.push_back(exchange.stream);
    slot.requests.push_back(std::move(request));
  }
}

void Player::compute(const Compute& kernel) {
  work_on_host(kernel.host_s);
  const auto work = [&] { runner_ != nullptr ? runner_->run(*kernel.kernel) : device_.delay(kernel.seconds); };
  if (trace_ != nullptr) return run_marked(kernel.place, nullptr, work);
  if (runner_ != nullptr) return work();
  owed_s_ += kernel.seconds;
}

void Player::pay_delay() {
  if (owed_s_ > 0) device_.delay(std::exchange(owed_s_, 0));
}

void Player::wait(const Wait& what) {
  if (what.slot != no_slot) {
    SlotRequests& slot = slots_[what.slot];
    for (const Request& request : slot.requests) request->wait();
    slot.requests.clear();
    slot.streams.clear();
    collect();
  }
  if (what.host || checked_ != nullptr) device_.synchronize();
  if (checked_ != nullptr) checked_->settle(what.slot);
}

}  // namespace tutti
