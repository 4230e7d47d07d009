#include "predict/rendezvous_table.hpp"

namespace tutti {

RendezvousTable::Id RendezvousTable::find_or_add(const RendezvousKey& key, Count parties) {
  const auto [entry, is_new] = ids_.try_emplace(key, entries_.size());
  if (is_new) entries_.emplace_back().queues.resize(key.offset == 0 ? parties : 2);
  return entry->second;
}

void RendezvousTable::arrive(Id id, RankState& rank, Count program, const PendingOp& pending,
                             std::vector<Count>& woken) {
  Rendezvous& rendezvous = entries_[id];
  const Collective op = std::get<Comm>(pending.op->action).op;
  const std::size_t party =
      is_point_to_point(op)
          ? static_cast<std::size_t>(op == Collective::recv)
          : rendezvous.queue_of_program.try_emplace(program, rendezvous.queue_of_program.size()).first->second;
  std::vector<Arrival>& queue = rendezvous.queues[party];
  queue.push_back({&rank, program, pending.serial, pending.start_s, pending.end_s, pending.unmet});
  if (queue.size() != rendezvous.met + 1 || ++rendezvous.waiting < rendezvous.queues.size()) return;

  if (is_point_to_point(op)) {
    resolve_transfer(rendezvous.queues[0][rendezvous.met], rendezvous.queues[1][rendezvous.met]);
  } else {
    resolve_collective(rendezvous);
  }
  rendezvous.waiting = 0;
  for (const std::vector<Arrival>& each : rendezvous.queues) {
    if (each[rendezvous.met].program != program) woken.push_back(each[rendezvous.met].program);
    if (each.size() > rendezvous.met + 1) ++rendezvous.waiting;
  }
  ++rendezvous.met;
  if (rendezvous.waiting > 0) return;
  for (std::vector<Arrival>& each : rendezvous.queues) each.clear();
  rendezvous.met = 0;
}

void RendezvousTable::resolve_transfer(const Arrival& send, const Arrival& receive) {
  if (!send.unmet) {
    receive.rank->meet(receive.serial, send.start_s, send.end_s);
    return;
  }
  const PendingOp& sent = send.rank->meet(send.serial, receive.start_s);
  receive.rank->meet(receive.serial, sent.start_s, sent.end_s);
}

void RendezvousTable::resolve_collective(const Rendezvous& rendezvous) {
  double start_s = 0;
  for (const std::vector<Arrival>& queue : rendezvous.queues) {
    start_s = std::max(start_s, queue[rendezvous.met].rank->find(queue[rendezvous.met].serial)->start_s);
  }
  for (const std::vector<Arrival>& queue : rendezvous.queues)
    queue[rendezvous.met].rank->meet(queue[rendezvous.met].serial, start_s);
}

bool RendezvousTable::all_met() const {
  return std::all_of(entries_.begin(), entries_.end(),
                     [](const Rendezvous& rendezvous) { return rendezvous.waiting == 0; });
}

}  // namespace tutti
