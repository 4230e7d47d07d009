#include "predict/rank_state.hpp"

#include <numeric>

namespace tutti {

void add_to(TimeSplit& total, const TimeSplit& part, double times) {
  total.compute_s += times * part.compute_s;
  total.optimizer_s += times * part.optimizer_s;
  total.host_s += times * part.host_s;
  for (std::size_t group = 0; group < part.exposed_s.size(); ++group)
    total.exposed_s[group] += times * part.exposed_s[group];
}

RankState::RankState(const Workload& workload, Count rank, double overlap_slowdown, std::size_t groups,
                     std::vector<TimelineEvent>* timeline)
    : time{.exposed_s = std::vector<double>(groups)},
      workload_(&workload),
      rank_(rank),
      overlap_slowdown_(overlap_slowdown),
      timeline_(timeline) {}

void RankState::run(const Span& span, Count times, const TimeSplit& split) {
  const Span all = span.repeated(times);
  const Delays delays = advance(all);
  add_to(time, split, static_cast<double>(times));
  // A run that synchronizes leaves the host without a lead for the next.
  time.host_s += all.device_after_device - static_cast<double>(times) * span.device_after_device;
  time.compute_s += delays.kernels_s;
  if (delays.links_s == 0) return;
  const double exposed_s = std::accumulate(split.exposed_s.begin(), split.exposed_s.end(), 0.0);
  if (exposed_s == 0) {
    time.compute_s += delays.links_s;
    return;
  }
  for (std::size_t group = 0; group < split.exposed_s.size(); ++group)
    time.exposed_s[group] += delays.links_s * split.exposed_s[group] / exposed_s;
}

void RankState::run_kernel(const Span& span, bool optimizer) {
  const double taken_s = span.device_after_device + advance(span).kernels_s;
  (optimizer ? time.optimizer_s : time.compute_s) += taken_s;
}

// The span's kernels and transfers count as spread evenly over its length.
RankState::Delays RankState::advance(const Span& span) {
  const double length_s = span.device_after_device;
  Delays delays;
  if (!flights_.empty() && length_s > 0) {
    double busy_until_s = clocks.device_s;
    for (const Flight& flight : flights_) {
      if (flight.stream != no_stream) busy_until_s = std::max(busy_until_s, flight.end_s);
    }
    const double all_slowed_s = overlap_slowdown_ * span.kernel_s;
    delays.kernels_s = all_slowed_s * std::min(1.0, (busy_until_s - clocks.device_s) / (length_s + all_slowed_s));
    delays.links_s = share_links(clocks.device_s, length_s, span.wire_s, no_stream);
  }
  const double start_s = clocks.device_s + delays.kernels_s + delays.links_s;
  clocks = span.after({clocks.host_s, start_s});
  time.host_s += clocks.device_s - start_s - length_s;
  work.add_work(span);
  return delays;
}

double RankState::share_links(double start_s, double length_s, const PerLink& wire_s, Count stream) {
  double delay_s = 0;
  // From the last, so that a flight's overlap is measured before the one ahead of it pushes it.
  for (std::size_t i = flights_.size(); i-- > 0;) {
    Flight& other = flights_[i];
    const double overlap_s = std::min(other.end_s, start_s + length_s) - std::max(other.start_s, start_s);
    if (overlap_s <= 0 || other.stream == stream) continue;
    double both_s = 0;
    for (std::size_t link = 0; link < link_kinds; ++link)
      both_s = std::max(both_s, overlap_s * other.share[link] * wire_s[link] / length_s);
    if (both_s == 0) continue;
    delay_s += both_s;
    other.end_s += both_s;
    push_queue_behind(i);
  }
  return delay_s;
}

void RankState::push_queue_behind(std::size_t index) {
  const Count stream = flights_[index].stream;
  double free_s = flights_[index].end_s;
  for (std::size_t i = index + 1; i < flights_.size() && stream != no_stream; ++i) {
    Flight& queued = flights_[i];
    if (queued.stream != stream) continue;
    if (queued.start_s >= free_s) return;
    queued.end_s += free_s - queued.start_s;
    queued.start_s = free_s;
    free_s = queued.end_s;
  }
}

const Flight& RankState::post(Flight flight, const Cost& cost, Slot after) {
  clocks.host_s += cost.host_s;
  time.host_s += std::max(0.0, clocks.host_s - clocks.device_s) + cost.held_s;
  clocks.device_s = std::max(clocks.device_s, clocks.host_s) + cost.held_s;
  flight.serial = next_serial_++;
  flight.start_s = flight.end_s = clocks.device_s;
  if (flight.stream == no_stream) return flights_.emplace_back(flight);

  for (const Flight& earlier : flights_) {
    if (earlier.stream == flight.stream || earlier.slot == after)
      flight.start_s = std::max(flight.start_s, earlier.end_s);
  }
  flight.end_s = flight.start_s + cost.device_s;
  if (cost.device_s > 0) {
    flight.end_s += share_links(flight.start_s, cost.device_s, cost.wire_s, flight.stream);
    for (std::size_t link = 0; link < link_kinds; ++link) flight.share[link] = cost.wire_s[link] / cost.device_s;
  }
  work.add_work(Span::of(cost));
  return flights_.emplace_back(flight);
}

const Flight* RankState::find(Count serial) const {
  for (std::size_t i = flights_.size(); i-- > 0;) {
    if (flights_[i].serial == serial) return &flights_[i];
  }
  return nullptr;
}

const Flight& RankState::meet(Count serial, double start_s, double least_end_s) {
  const auto index = static_cast<std::size_t>(find(serial) - flights_.data());
  Flight& flight = flights_[index];
  const double late_s = std::max(0.0, start_s - flight.start_s);
  flight.start_s += late_s;
  flight.end_s = std::max(flight.end_s + late_s, least_end_s);
  flight.unmet = false;
  push_queue_behind(index);
  return flight;
}

void RankState::wait_for(const Flight& flight) {
  if (flight.end_s <= clocks.device_s) return;
  const double idle_s = flight.crosses ? std::max(0.0, flight.start_s - clocks.device_s) : 0;
  time.bubble_s += idle_s;
  if (!time.exposed_s.empty()) time.exposed_s[flight.group] += flight.end_s - clocks.device_s - idle_s;
  clocks.device_s = flight.end_s;
}

bool RankState::wait(Slot slot, bool host) {
  const Flight* last = nullptr;
  for (const Flight& flight : flights_) {
    if (flight.slot != slot) continue;
    if (flight.unmet) return false;
    if (last == nullptr || flight.end_s > last->end_s) last = &flight;
  }
  if (last != nullptr) {
    wait_for(*last);
    drop_ended();
  }
  if (host) clocks.host_s = clocks.device_s;
  return true;
}

bool RankState::wait_for_all() {
  if (std::any_of(flights_.begin(), flights_.end(), [](const Flight& flight) { return flight.unmet; })) return false;
  for (const Flight& flight : flights_) wait_for(flight);
  drop_ended();
  return true;
}

bool RankState::uses(std::uint64_t slots, std::uint64_t groups) {
  if (flights_.empty()) return false;
  drop_ended();
  return std::any_of(flights_.begin(), flights_.end(), [&](const Flight& flight) {
    return (slots & bit_of(flight.slot)) != 0 ||
           (flight.stream == flight.group && (groups & bit_of(flight.group)) != 0);
  });
}

void RankState::drop_ended() {
  std::size_t kept = 0;
  for (const Flight& flight : flights_) {
    if (flight.unmet || flight.end_s > clocks.device_s) {
      flights_[kept++] = flight;
    } else if (flight.shown) {
      timeline_->push_back({.rank = rank_,
                            .stream = workload_->groups[flight.group].name,
                            .label = flight.op->label,
                            .start_s = flight.start_s,
                            .end_s = flight.end_s,
                            .bytes = std::get<Comm>(flight.op->action).bytes()});
    }
  }
  flights_.resize(kept);
}

}  // namespace tutti
