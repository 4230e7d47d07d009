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
  if (!pending_ops_.empty() && length_s > 0) {
    for (const PendingOp& pending : pending_ops_) {
      if (pending.stream == no_stream || pending.is_copy) continue;
      const double all_slowed_s = pending.slowdown * span.kernel_s;
      const double beside = std::min(1.0, (pending.end_s - clocks.device_s) / (length_s + all_slowed_s));
      delays.kernels_s = std::max(delays.kernels_s, all_slowed_s * beside);
    }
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
  // From the last, so that a pending op's overlap is measured before the one ahead of it pushes it.
  for (std::size_t i = pending_ops_.size(); i-- > 0;) {
    PendingOp& other = pending_ops_[i];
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
  const Count stream = pending_ops_[index].stream;
  double free_s = pending_ops_[index].end_s;
  for (std::size_t i = index + 1; i < pending_ops_.size() && stream != no_stream; ++i) {
    PendingOp& queued = pending_ops_[i];
    if (queued.stream != stream) continue;
    if (queued.start_s >= free_s) return;
    queued.end_s += free_s - queued.start_s;
    queued.start_s = free_s;
    free_s = queued.end_s;
  }
}

const PendingOp& RankState::post(PendingOp pending, const Cost& cost, Slot after) {
  clocks.host_s += cost.host_s;
  time.host_s += std::max(0.0, clocks.host_s - clocks.device_s) + cost.held_s;
  clocks.device_s = std::max(clocks.device_s, clocks.host_s) + cost.held_s;
  pending.serial = next_serial_++;
  pending.slowdown = cost.slowdown > 0 ? cost.slowdown : overlap_slowdown_;
  pending.start_s = pending.end_s = clocks.device_s;
  if (pending.stream == no_stream) return pending_ops_.emplace_back(pending);

  for (const PendingOp& earlier : pending_ops_) {
    if (earlier.stream == pending.stream || earlier.slot == after)
      pending.start_s = std::max(pending.start_s, earlier.end_s);
  }
  pending.end_s = pending.start_s + cost.device_s;
  if (cost.device_s > 0) {
    pending.end_s += share_links(pending.start_s, cost.device_s, cost.wire_s, pending.stream);
    for (std::size_t link = 0; link < link_kinds; ++link) pending.share[link] = cost.wire_s[link] / cost.device_s;
  }
  work.add_work(Span::of(cost));
  return pending_ops_.emplace_back(pending);
}

const PendingOp* RankState::find(Count serial) const {
  for (std::size_t i = pending_ops_.size(); i-- > 0;) {
    if (pending_ops_[i].serial == serial) return &pending_ops_[i];
  }
  return nullptr;
}

const PendingOp& RankState::meet(Count serial, double start_s, double least_end_s) {
  const auto index = static_cast<std::size_t>(find(serial) - pending_ops_.data());
  PendingOp& pending = pending_ops_[index];
  const double late_s = std::max(0.0, start_s - pending.start_s);
  pending.start_s += late_s;
  pending.end_s = std::max(pending.end_s + late_s, least_end_s);
  pending.unmet = false;
  push_queue_behind(index);
  return pending;
}

void RankState::wait_for(const PendingOp& pending) {
  if (pending.end_s <= clocks.device_s) return;
  const double idle_s = pending.crosses ? std::max(0.0, pending.start_s - clocks.device_s) : 0;
  time.bubble_s += idle_s;
  if (!time.exposed_s.empty()) time.exposed_s[pending.group] += pending.end_s - clocks.device_s - idle_s;
  clocks.device_s = pending.end_s;
}

bool RankState::wait(Slot slot, bool host) {
  const PendingOp* last = nullptr;
  for (const PendingOp& pending : pending_ops_) {
    if (pending.slot != slot) continue;
    if (pending.unmet) return false;
    if (last == nullptr || pending.end_s > last->end_s) last = &pending;
  }
  if (last != nullptr) {
    wait_for(*last);
    drop_ended();
  }
  if (host) clocks.host_s = clocks.device_s;
  return true;
}

bool RankState::wait_for_all() {
  if (std::any_of(pending_ops_.begin(), pending_ops_.end(), [](const PendingOp& pending) { return pending.unmet; }))
    return false;
  for (const PendingOp& pending : pending_ops_) wait_for(pending);
  drop_ended();
  return true;
}

bool RankState::uses(std::uint64_t slots, std::uint64_t groups) {
  if (pending_ops_.empty()) return false;
  drop_ended();
  return std::any_of(pending_ops_.begin(), pending_ops_.end(), [&](const PendingOp& pending) {
    return (slots & bit_of(pending.slot)) != 0 ||
           (pending.stream == pending.group && (groups & bit_of(pending.group)) != 0);
  });
}

void RankState::drop_ended() {
  std::size_t kept = 0;
  for (const PendingOp& pending : pending_ops_) {
    if (pending.unmet || pending.end_s > clocks.device_s) {
      pending_ops_[kept++] = pending;
    } else if (pending.shown) {
      timeline_->push_back({.rank = rank_,
                            .stream = workload_->groups[pending.group].name,
                            .label = pending.op->label,
                            .start_s = pending.start_s,
                            .end_s = pending.end_s,
                            .bytes = pending.is_copy ? std::get<Copy>(pending.op->action).bytes
                                                     : std::get<Comm>(pending.op->action).bytes()});
    }
  }
  pending_ops_.resize(kept);
}

}  // namespace tutti
