#include "predict/rank_state.hpp"

#include <bit>
#include <numeric>

namespace tutti {

void add_to(TimeSplit& total, const TimeSplit& part, double times) {
  total.compute_s += times * part.compute_s;
  total.optimizer_s += times * part.optimizer_s;
  total.host_s += times * part.host_s;
  double* sum_s = total.exposed_s.data();
  for (const double exposed_s : part.exposed_s) *sum_s++ += times * exposed_s;
}

RankState::RankState(const Workload& workload, Count rank, double overlap_slowdown, std::size_t groups,
                     std::vector<TimelineEvent>* timeline)
    : time{.exposed_s = std::vector<double>(groups)},
      workload_(&workload),
      rank_(rank),
      overlap_slowdown_(overlap_slowdown),
      timeline_(timeline) {}

void RankState::run(const Span& span, Count times, const TimeSplit& split) {
  if (!keeps_totals && times == 1) return static_cast<void>(advance(span));
  tutti::add_to(time, split, static_cast<double>(times));
  if (times == 1) return book(advance(span), split);
  const Span all = span.repeated(times);
  book(advance(all), split);
  // A run that synchronizes leaves the host without a lead for the next.
  time.host_s += all.device_after_device - static_cast<double>(times) * span.device_after_device;
}

void RankState::book(Delays delays, const TimeSplit& split) {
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

RankState::Delays RankState::advance(const Span& span) {
  const double length_s = span.device_after_device;
  const Delays delays = !pending_ops_.empty() && length_s > 0 ? delays_beside_calls(span) : Delays{};
  const double start_s = clocks.device_s + delays.kernels_s + delays.links_s;
  clocks = span.after({clocks.host_s, start_s});
  if (span.host_after_device != long_ago || clocks.device_s > start_s + length_s) ++host_ties_;
  if (!keeps_totals) return delays;
  time.host_s += clocks.device_s - start_s - length_s;
  work.add_work(span);
  return delays;
}

// The span's kernels and transfers count as spread evenly over its length.
RankState::Delays RankState::delays_beside_calls(const Span& span) {
  const double length_s = span.device_after_device;
  double kernels_s = 0;
  for (const PendingOp& pending : pending_ops_) {
    if (pending.stream == no_stream || pending.is_copy) continue;
    const double all_slowed_s = pending.slowdown * span.kernel_s;
    const double beside = std::min(1.0, (pending.end_s - clocks.device_s) / (length_s + all_slowed_s));
    kernels_s = std::max(kernels_s, all_slowed_s * beside);
  }
  return {kernels_s, share_links(clocks.device_s, length_s, span.wire_s, no_stream)};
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

void RankState::issue(const Cost& cost) {
  clocks.host_s += cost.host_s;
  if (clocks.host_s > clocks.device_s) {
    ++host_ties_;
    time.host_s += clocks.host_s - clocks.device_s;
    clocks.device_s = clocks.host_s;
  }
  time.host_s += cost.held_s;
  clocks.device_s += cost.held_s;
}

void RankState::synchronize() {
  clocks.host_s = clocks.device_s;
  ++host_ties_;
}

PendingOp& RankState::post_exchanged(const PendingOp& call, bool sends, const Cost& cost) {
  issue(cost);
  if (sends && keeps_totals) work.add_traffic(cost.wire_s, cost.bytes);
  PendingOp& pending = exchanged_++ == 0 ? exchange_[0] : exchange_[1];
  pending.group = call.group;
  pending.crosses = call.crosses;
  pending.unmet = true;
  pending.start_s = clocks.device_s;
  pending.end_s = sends ? clocks.device_s + cost.device_s : clocks.device_s;
  return pending;
}

bool RankState::end_exchange(bool host) {
  const PendingOp& first = exchange_.front();
  const PendingOp& last = exchange_[1];
  if (first.unmet || last.unmet) return false;
  wait_for(exchanged_ == 2 && last.end_s > first.end_s ? last : first);
  exchanged_ = 0;
  if (host) synchronize();
  return true;
}

PendingOp& RankState::post(const PendingOp& call, Count stream, const Cost& cost, Slot after) {
  issue(cost);
  double start_s = clocks.device_s;
  double end_s = start_s;
  if (stream != no_stream) {
    for (const PendingOp& earlier : pending_ops_) {
      if (earlier.stream == stream || earlier.slot == after) start_s = std::max(start_s, earlier.end_s);
    }
    end_s = start_s + cost.device_s;
    if (cost.device_s > 0) end_s += share_links(start_s, cost.device_s, cost.wire_s, stream);
    work.add_traffic(cost.wire_s, cost.bytes);
  }
  PendingOp& pending = pending_ops_.emplace_back(call);
  pending.serial = next_serial_++;
  pending.stream = stream;
  pending.slowdown = cost.slowdown > 0 ? cost.slowdown : overlap_slowdown_;
  pending.start_s = start_s;
  pending.end_s = end_s;
  if (stream != no_stream && cost.device_s > 0) {
    for (std::size_t link = 0; link < link_kinds; ++link) pending.share[link] = cost.wire_s[link] / cost.device_s;
  }
  return pending;
}

PendingOp& RankState::find(Count serial) {
  if (serial < 0) return serial == -1 ? exchange_[0] : exchange_[1];
  auto pending = pending_ops_.rbegin();
  while (pending->serial != serial) ++pending;
  return *pending;
}

void RankState::meet(PendingOp& pending, double start_s, double least_end_s) {
  const double late_s = std::max(0.0, start_s - pending.start_s);
  pending.start_s += late_s;
  pending.end_s = std::max(pending.end_s + late_s, least_end_s);
  pending.unmet = false;
  if (pending.stream != no_stream) push_queue_behind(&pending - pending_ops_.data());
}

void RankState::wait_for(const PendingOp& pending) {
  if (!keeps_totals) clocks.device_s = std::max(clocks.device_s, pending.end_s);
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
  if (host) synchronize();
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
  auto kept = pending_ops_.begin();
  for (const PendingOp& pending : pending_ops_) {
    if (pending.unmet || pending.end_s > clocks.device_s) {
      *kept++ = pending;
    } else if (pending.shown) {
      show(pending);
    }
  }
  pending_ops_.erase(kept, pending_ops_.end());
}

[[gnu::noinline]] void RankState::show(const PendingOp& pending) const {
  timeline_->push_back({.rank = rank_,
                        .stream = workload_->groups[pending.group].name,
                        .label = pending.op->label,
                        .start_s = pending.start_s,
                        .end_s = pending.end_s,
                        .bytes = pending.is_copy ? std::get<Copy>(pending.op->action).bytes
                                                 : std::get<Comm>(pending.op->action).bytes()});
}

void RankState::add_to(Snapshot& snapshot) {
  snapshot.add_time(clocks.device_s);
  snapshot.add_host(clocks.host_s, host_ties_);
  const std::span<PendingOp> in_flight =
      in_exchange() ? std::span(exchange_.data(), exchanged_) : std::span(pending_ops_);
  snapshot.add_shape(std::ssize(in_flight));
  for (PendingOp& pending : in_flight) {
    snapshot.add_shape(std::bit_cast<Count>(pending.op));
    snapshot.add_shape(pending.unmet ? 1 : 0);
    snapshot.add_time(pending.start_s);
    snapshot.add_time(pending.end_s);
  }
  if (!keeps_totals) return;
  for (double* total : {&time.compute_s, &time.optimizer_s, &time.host_s, &time.bubble_s, &work.kernel_s})
    snapshot.add_total(*total);
  for (double& total : time.exposed_s) snapshot.add_total(total);
  for (double& total : work.wire_s) snapshot.add_total(total);
  for (double& total : work.bytes) snapshot.add_total(total);
}

}  // namespace tutti
