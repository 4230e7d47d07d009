#include "predict/rendezvous_table.hpp"

#include <bit>
#include <utility>

namespace tutti {

void RendezvousTable::Queue::pop() {
  if (--size == 0) return;
  front = later[later.size() - size];
  if (size == 1) later.clear();
}

RendezvousTable::Seat RendezvousTable::join(const RendezvousKey& key, Collective op, Count parties) {
  const bool transfer = is_point_to_point(op);
  if (key.program >= std::ssize(latest_)) latest_.resize(key.program + 1, none);
  std::size_t id = latest_[key.program];
  while (id != none && entries_[id].key != key) id = entries_[id].earlier;
  if (id == none) {
    id = entries_.size();
    entries_.push_back({key, std::exchange(latest_[key.program], id), std::vector<Queue>(transfer ? 2 : parties)});
  }
  Rendezvous& rendezvous = entries_[id];
  Queue* queues = rendezvous.queues.data();
  if (!transfer) return {id, &queues[rendezvous.joined++], nullptr, false};
  const bool receives = op == Collective::recv;
  return {id, &queues[receives ? 1 : 0], &queues[receives ? 0 : 1], receives};
}

void RendezvousTable::arrive(const Seat& seat, RankState& rank, Count program, PendingOp& pending,
                             std::vector<Count>& woken) {
  if (seat.opposite != nullptr && !seat.opposite->empty()) {
    resolve_transfer(rank, pending, seat.receives, seat.opposite->front);
    const Count other = seat.opposite->front.program;
    if (other != program && (woken.empty() || woken.back() != other)) woken.push_back(other);
    return seat.opposite->pop();
  }
  seat.own->push() = {&rank, program, pending.serial, pending.start_s, pending.end_s, pending.unmet};
  if (seat.opposite != nullptr || seat.own->size > 1) return;
  Rendezvous& rendezvous = entries_[seat.rendezvous];
  if (++rendezvous.waiting == rendezvous.queues.size()) resolve_collective(rendezvous, program, woken);
}

void RendezvousTable::resolve_transfer(RankState& rank, PendingOp& pending, bool receives, const Arrival& other) {
  if (!receives) {
    if (pending.unmet) rank.meet(pending, other.start_s);
    other.rank->meet(other.rank->find(other.serial), pending.start_s, pending.end_s);
  } else if (other.unmet) {
    PendingOp& sent = other.rank->find(other.serial);
    other.rank->meet(sent, pending.start_s);
    rank.meet(pending, sent.start_s, sent.end_s);
  } else {
    rank.meet(pending, other.start_s, other.end_s);
  }
}

[[gnu::noinline]] void RendezvousTable::resolve_collective(Rendezvous& rendezvous, Count program,
                                                           std::vector<Count>& woken) {
  std::vector<Queue>& queues = rendezvous.queues;
  double start_s = 0;
  for (const Queue& queue : queues) start_s = std::max(start_s, queue.front.rank->find(queue.front.serial).start_s);
  for (Queue& queue : queues) {
    const Arrival& member = queue.front;
    member.rank->meet(member.rank->find(member.serial), start_s);
    if (member.program != program) woken.push_back(member.program);
    queue.pop();
    if (queue.empty()) --rendezvous.waiting;
  }
}

bool RendezvousTable::all_met() const {
  return std::ranges::all_of(entries_,
                             [](const Rendezvous& each) { return std::ranges::all_of(each.queues, &Queue::empty); });
}

void RendezvousTable::add_to(Snapshot& snapshot) {
  for (Rendezvous& rendezvous : entries_) {
    for (Queue& queue : rendezvous.queues) {
      for (std::size_t place = 0; place < queue.size; ++place) {
        Arrival& arrival = place == 0 ? queue.front : queue.later[queue.later.size() - queue.size + place];
        snapshot.add_shape(std::bit_cast<Count>(&queue));
        snapshot.add_shape(arrival.unmet ? 1 : 0);
        snapshot.add_time(arrival.start_s);
        snapshot.add_time(arrival.end_s);
      }
    }
  }
}

}  // namespace tutti
