#include "predict/meetings.hpp"

namespace tutti {

Meetings::Id Meetings::find_or_add(const MeetingKey& key, Count parties) {
  const auto [entry, is_new] = ids_.try_emplace(key, meetings_.size());
  if (is_new) meetings_.emplace_back().queues.resize(key.offset == 0 ? parties : 2);
  return entry->second;
}

void Meetings::arrive(Id id, RankState& rank, Count program, const Flight& flight, std::vector<Count>& woken) {
  Meeting& meeting = meetings_[id];
  const Collective op = std::get<Comm>(flight.op->action).op;
  const std::size_t party =
      is_point_to_point(op)
          ? static_cast<std::size_t>(op == Collective::recv)
          : meeting.queue_of_program.try_emplace(program, meeting.queue_of_program.size()).first->second;
  std::vector<Arrival>& queue = meeting.queues[party];
  queue.push_back({&rank, program, flight.serial, flight.start_s, flight.end_s, flight.unmet});
  if (queue.size() != meeting.met + 1 || ++meeting.waiting < meeting.queues.size()) return;

  if (is_point_to_point(op)) {
    settle_transfer(meeting.queues[0][meeting.met], meeting.queues[1][meeting.met]);
  } else {
    settle_collective(meeting);
  }
  meeting.waiting = 0;
  for (const std::vector<Arrival>& each : meeting.queues) {
    if (each[meeting.met].program != program) woken.push_back(each[meeting.met].program);
    if (each.size() > meeting.met + 1) ++meeting.waiting;
  }
  ++meeting.met;
  if (meeting.waiting > 0) return;
  for (std::vector<Arrival>& each : meeting.queues) each.clear();
  meeting.met = 0;
}

void Meetings::settle_transfer(const Arrival& send, const Arrival& receive) {
  if (!send.unmet) {
    receive.rank->meet(receive.serial, send.start_s, send.end_s);
    return;
  }
  const Flight& sent = send.rank->meet(send.serial, receive.start_s);
  receive.rank->meet(receive.serial, sent.start_s, sent.end_s);
}

void Meetings::settle_collective(const Meeting& meeting) {
  double start_s = 0;
  for (const std::vector<Arrival>& queue : meeting.queues) {
    start_s = std::max(start_s, queue[meeting.met].rank->find(queue[meeting.met].serial)->start_s);
  }
  for (const std::vector<Arrival>& queue : meeting.queues)
    queue[meeting.met].rank->meet(queue[meeting.met].serial, start_s);
}

bool Meetings::all_met() const {
  return std::all_of(meetings_.begin(), meetings_.end(), [](const Meeting& meeting) { return meeting.waiting == 0; });
}

}  // namespace tutti
