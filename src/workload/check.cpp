#include "workload/check.hpp"

#include <deque>
#include <limits>
#include <list>
#include <map>
#include <set>
#include <utility>

#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "workload/flat.hpp"
#include "workload/memory.hpp"
#include "workload/rendezvous.hpp"

namespace tutti {
namespace {

class FaultFound : public Error {
 public:
  using Error::Error;
};

// A block whose calls are all collectives within its own program cannot disagree with itself, so one run shows all
// there is to see. One without calls or waits needs none.
std::vector<Count> runs_worth_checking(const Workload& workload, const std::vector<Count>& parties) {
  constexpr Count every_run = std::numeric_limits<Count>::max();
  std::vector<Count> runs(workload.blocks.size());
  for (std::size_t id = 0; id < runs.size(); ++id) {
    for (const Op& op : workload.blocks[id].ops) {
      Count needed = std::holds_alternative<Wait>(op.action) ? 1 : 0;
      if (const auto* repeat = std::get_if<Repeat>(&op.action)) needed = runs[repeat->block];
      if (const auto* comm = std::get_if<Comm>(&op.action)) {
        needed = is_point_to_point(comm->op) || parties[comm->group] > 1 ? every_run : 1;
      }
      runs[id] = std::max(runs[id], needed);
    }
  }
  return runs;
}

// Plays one phase without clocks, by the rules of streams in workload.hpp, and throws FaultFound at the first fault.
class Rehearsal {
 public:
  Rehearsal(const Workload& workload, Phase phase) : workload_(workload), phase_(phase) {
    for (const Group& group : workload.groups) parties_.push_back(programs_in(workload, group));
    most_runs_ = runs_worth_checking(workload, parties_);
    if (const auto why = too_long_to("check", workload, most_runs_)) throw FaultFound(*why);
    for (const Program& program : workload.programs)
      hosts_.push_back({OpCursor(workload, program.block_of(phase), most_runs_)});
  }

  void run() {
    for (Count program = std::ssize(hosts_); program-- > 0;) woken_.push_back(program);
    while (!woken_.empty()) {
      const Count program = woken_.back();
      woken_.pop_back();
      while (start_calls(program) || issue(program)) {
      }
    }
    for (Count program = 0; program < std::ssize(hosts_); ++program) {
      if (!hosts_[program].calls.empty()) fail<FaultFound>("deadlock in {}: {}", name_of(phase_), who_waits(program));
    }
    for (const auto& [key, queue] : rendezvous_queues_) {
      if (!queue.empty()) fail<FaultFound>("in {}, {} is never received", name_of(phase_), spelled(queue.front()));
    }
  }

 private:
  static constexpr Slot blocking = slot_count;

  using Stream = std::pair<GroupId, Count>;  // With the peer's position, or -1 for the group's own.

  // A collective, a send or receive, or a batch of those.
  struct Call {
    std::vector<const Op*> parts;
    Stream stream;
    Slot slot = blocking;
    Count serial = 0;
    Count after_serial = -1;  // The last call that it must wait for, on whichever stream.
    std::size_t unmatched = 0;
    bool started = false;
  };

  struct Host {
    OpCursor cursor;
    std::list<Call> calls;  // Issued and not ended, in order.
    Slot awaited = no_slot;
    Count serial = 0;
    bool changed = false;
  };

  struct Arrival {
    Count program;
    const Op* op;
    Call* call;  // Null for a buffered send, which has ended.
  };

  static const Comm& comm_of(const Op* op) { return std::get<Comm>(op->action); }

  std::string spelled(const Arrival& arrival) const {
    const Comm& comm = comm_of(arrival.op);
    const Count rank = first_rank_of(workload_, arrival.program);
    const RankCall call = call_of_rank(workload_, comm, rank);
    const std::string_view relation = comm.op == Collective::send   ? "to"
                                      : comm.op == Collective::recv ? "from"
                                                                    : "with root";
    return fmt::format("rank {}'s {} of {} {}{} in the group {} ({})", rank, name_of(comm.op),
                       std::max(call.in_elems, call.out_elems), name_of(comm.dtype),
                       call.peer_rank < 0 ? "" : fmt::format(" {} rank {}", relation, call.peer_rank),
                       workload_.groups[comm.group].name, arrival.op->label);
  }

  std::string who_waits(Count first) const {
    constexpr int most_named = 4;
    std::string text;
    int named = 0;
    for (Count program = first; program < std::ssize(hosts_) && named < most_named; ++program) {
      if (hosts_[program].calls.empty()) continue;
      text += (named++ > 0 ? "; " : "") + spelled({program, hosts_[program].calls.front().parts.front(), nullptr});
    }
    return text + " never meet their counterparts";
  }

  // Issues operations until one is a call or the compute stream is held. False if nothing was issued.
  bool issue(Count program) {
    Host& host = hosts_[program];
    for (;;) {
      for (const Call& call : host.calls) {
        if (call.slot == host.awaited) return false;
      }
      host.awaited = no_slot;
      const Op* op = host.cursor.next();
      if (op == nullptr) return false;
      if (++operations_ % (Count{1} << 16) == 0) check_interrupt();
      if (const auto* wait = std::get_if<Wait>(&op->action)) host.awaited = wait->slot;
      if (!std::holds_alternative<Comm>(op->action)) continue;
      post(program, op);
      return true;
    }
  }

  void post(Count program, const Op* first) {
    Host& host = hosts_[program];
    const Comm& comm = comm_of(first);
    Call call{.parts = {first}, .stream = {comm.group, -1}, .serial = host.serial++};
    while (comm_of(call.parts.back()).batch_continues) call.parts.push_back(host.cursor.next());
    if (is_point_to_point(comm.op) && call.parts.size() == 1) {
      call.stream.second = call_of_rank(workload_, comm, first_rank_of(workload_, program)).peer_position;
    }
    for (const Call& earlier : host.calls) {
      if (earlier.slot == comm.after) call.after_serial = earlier.serial;
    }
    if (comm.slot == no_slot) host.awaited = blocking;
    if (comm.slot != no_slot) call.slot = comm.slot;
    call.unmatched = call.parts.size();
    host.calls.push_back(std::move(call));
    host.changed = true;
  }

  // Drops calls that have ended and starts those at the head of their streams. False if nothing changed.
  bool start_calls(Count program) {
    Host& host = hosts_[program];
    if (!std::exchange(host.changed, false)) return false;
    host.calls.remove_if([](const Call& call) { return call.unmatched == 0; });
    std::set<Stream> busy;
    std::array<Count, slot_count + 1> oldest_in_slot{};
    oldest_in_slot.fill(host.serial);
    for (Call& call : host.calls) {
      const Slot after = comm_of(call.parts.front()).after;
      const bool held = after != no_slot && oldest_in_slot[after] <= call.after_serial;
      oldest_in_slot[call.slot] = std::min(oldest_in_slot[call.slot], call.serial);
      if (!busy.insert(call.stream).second || call.started || held) continue;
      call.started = true;
      for (const Op* part : call.parts) arrive({program, part, &call});
    }
    return true;
  }

  void end_part(const Arrival& arrival) {
    if (arrival.call == nullptr || --arrival.call->unmatched > 0) return;
    if (!std::exchange(hosts_[arrival.program].changed, true)) woken_.push_back(arrival.program);
  }

  void arrive(Arrival arrival) {
    const Comm& comm = comm_of(arrival.op);
    std::deque<Arrival>& queue = rendezvous_queues_[rendezvous_of(workload_, comm, arrival.program)];
    if (!is_point_to_point(comm.op)) {
      queue.push_back(arrival);
      require_agreement(queue.front(), arrival);
      if (std::ssize(queue) < parties_[comm.group]) return;
      if (comm.splits != no_splits) require_matching_splits(queue);
      for (const Arrival& member : queue) end_part(member);
      queue.clear();
      return;
    }
    if (comm.buffered) {
      end_part(arrival);
      arrival.call = nullptr;
    }
    if (queue.empty() || comm_of(queue.front().op).op == comm.op) return queue.push_back(arrival);
    require_agreement(queue.front(), arrival);
    end_part(queue.front());
    end_part(arrival);
    queue.pop_front();
  }

  void require_agreement(const Arrival& first, const Arrival& second) const {
    const Comm& a = comm_of(first.op);
    const Comm& b = comm_of(second.op);
    const auto shard = [](const Comm& comm) { return comm.op == Collective::scatter ? comm.out_elems : comm.in_elems; };
    bool agree = a.dtype == b.dtype;
    if (is_point_to_point(a.op)) {
      agree = agree && a.bytes() == b.bytes();
    } else {
      const bool uneven = a.splits != no_splits;
      agree = agree && a.op == b.op && (!has_root(a.op) || a.peer == b.peer) && uneven == (b.splits != no_splits) &&
              (uneven || shard(a) == shard(b));
    }
    if (!agree) fail<FaultFound>("mismatch in {}: {} meets {}", name_of(phase_), spelled(first), spelled(second));
  }

  void require_matching_splits(const std::deque<Arrival>& arrivals) {
    const Comm& comm = comm_of(arrivals.front().op);
    if (arrivals.size() == 1 && !workload_.splits[comm.splits].for_member.empty()) return;  // Sound as it is.
    if (arrivals.size() == 1 && !checked_splits_.emplace(comm.splits, comm.group).second) return;
    const std::vector<Count> members =
        members_of(workload_.groups[comm.group], first_rank_of(workload_, arrivals.front().program));
    std::map<Count, const Op*> op_of_program;
    for (const Arrival& arrival : arrivals) op_of_program[arrival.program] = arrival.op;
    std::vector<RankCall> calls;
    calls.reserve(members.size());
    for (const Count member : members) {
      calls.push_back(
          call_of_rank(workload_, comm_of(op_of_program.at(workload_.program_axis().position(member))), member));
    }
    for (std::size_t from = 0; from < members.size(); ++from) {
      for (std::size_t to = 0; to < members.size(); ++to) {
        const Count sent = calls[from].send_elems.empty() ? calls[from].in_elems : calls[from].send_elems[to];
        const Count expected = calls[to].recv_elems.empty() ? calls[to].out_elems : calls[to].recv_elems[from];
        if (sent == expected) continue;
        fail<FaultFound>("mismatch in {}: in {}, rank {} sends {} elements to rank {}, which expects {}",
                         name_of(phase_), spelled(arrivals.front()), members[from], sent, members[to], expected);
      }
    }
  }

  const Workload& workload_;
  Phase phase_;
  std::vector<Count> parties_;
  std::vector<Count> most_runs_;
  std::vector<Host> hosts_;
  std::vector<Count> woken_;
  std::map<RendezvousKey, std::deque<Arrival>> rendezvous_queues_;
  std::set<std::pair<std::uint32_t, GroupId>> checked_splits_;
  Count operations_ = 0;
};

// The calls that some operations post to one slot, between the waits for it.
struct PostedCalls {
  bool waits = false;
  double first = 0;  // Before the first wait, or all of them.
  double last = 0;   // After the last wait, or all of them.
  double most = 0;

  void append(const PostedCalls& run, Count times) {
    const double runs = run.waits ? 1 : static_cast<double>(times);
    const double joined = last + (runs * run.first);
    most = std::max({most, run.most, joined, run.waits && times > 1 ? run.last + run.first : 0});
    if (!waits) first = joined;
    last = run.waits ? run.last : joined;
    waits = waits || run.waits;
  }
};

// The check and the simulator go through the calls in flight for each new one.
std::optional<std::string> find_overfull_slot(const Workload& workload) {
  constexpr Count most_in_slot = 16384;
  std::set<Slot> slots;
  for (const Block& block : workload.blocks) {
    for (const Op& op : block.ops) {
      if (const auto* comm = std::get_if<Comm>(&op.action); comm != nullptr && comm->slot != no_slot)
        slots.insert(comm->slot);
    }
  }
  for (const Slot slot : slots) {
    std::vector<PostedCalls> posted(workload.blocks.size());
    for (std::size_t id = 0; id < posted.size(); ++id) {
      for (const Op& op : workload.blocks[id].ops) {
        if (const auto* repeat = std::get_if<Repeat>(&op.action)) {
          posted[id].append(posted[repeat->block], repeat->times);
        } else if (const auto* comm = std::get_if<Comm>(&op.action); comm != nullptr && comm->slot == slot) {
          posted[id].append({.first = 1}, 1);
        } else if (const auto* wait = std::get_if<Wait>(&op.action); wait != nullptr && wait->slot == slot) {
          posted[id].append({.waits = true}, 1);
        }
      }
      if (posted[id].most <= most_in_slot) continue;
      return fmt::format("block {} posts more than the limit of {} calls to slot {} without a wait", id, most_in_slot,
                         slot);
    }
  }
  return std::nullopt;
}

std::optional<std::string> find_leak(const Workload& workload) {
  const std::vector<MemoryEffect> effects = memory_effects(workload);
  for (Count program = 0; program < std::ssize(workload.programs); ++program) {
    const BlockId step = workload.programs[program].step;
    for (std::size_t kind = 0; step != no_block && kind < memory_kinds; ++kind) {
      if (effects[step].kept[kind] == 0) continue;
      return fmt::format("a step of rank {} changes the memory for {} by {} bytes", first_rank_of(workload, program),
                         name_of(static_cast<MemoryKind>(kind)), effects[step].kept[kind]);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> find_fault(const Workload& workload) {
  if (auto error = find_validation_error(workload)) return error;
  if (auto error = find_overfull_slot(workload)) return error;
  try {
    for (const Phase phase : {Phase::init, Phase::step}) Rehearsal(workload, phase).run();
  } catch (const FaultFound& fault) {
    return fault.what();
  }
  return find_leak(workload);
}

}  // namespace tutti
