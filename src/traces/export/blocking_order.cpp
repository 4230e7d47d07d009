#include "traces/export/blocking_order.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "base/fail.hpp"
#include "workload/flat.hpp"
#include "workload/rendezvous.hpp"

// The calls that join programs are put into one order for the whole job, by playing them as blocking calls. Each
// program lists its own in that order, so none can deadlock.

namespace tutti {
namespace {

const Comm* call_in(const ListedOp& listed) { return std::get_if<Comm>(&listed.op->action); }

/// In a batch, what goes to an earlier stage comes first on both sides, as in AICB's own files.
std::vector<ListedOp> with_late_receives(const Workload& workload, Count rank, Phase phase) {
  std::vector<ListedOp> ops;
  std::vector<ListedOp> batch;
  std::vector<ListedOp> posted;
  // A receive takes along those posted before it for the same peer, since messages arrive in order.
  const auto receive = [&](const auto& is_due) {
    std::set<std::pair<GroupId, Count>> peers;
    const auto end = std::ssize(ops);
    for (auto at = std::ssize(posted); at-- > 0;) {
      const Comm& comm = *call_in(posted[at]);
      if (is_due(comm)) peers.emplace(comm.group, comm.peer);
      if (!peers.contains({comm.group, comm.peer})) continue;
      ops.insert(ops.begin() + end, posted[at]);
      posted.erase(posted.begin() + at);
    }
  };
  const auto goes_on = [](const ListedOp& each) {
    return (call_in(each)->op == Collective::send) == (call_in(each)->peer > 0);
  };
  OpCursor cursor(workload, rank, phase);
  while (const Op* op = cursor.next()) {
    const auto* comm = std::get_if<Comm>(&op->action);
    if (const auto* wait = std::get_if<Wait>(&op->action))
      receive([&](const Comm& call) { return call.slot == wait->slot; });
    if (comm == nullptr || !is_point_to_point(comm->op) || stays_in_program(workload, *comm, rank)) {
      ops.push_back({op, cursor.context()});
    } else {
      batch.push_back({op, cursor.context()});
    }
    if (comm != nullptr && comm->batch_continues) continue;
    std::ranges::stable_sort(batch, {}, goes_on);
    for (const ListedOp& transfer : batch) {
      (call_in(transfer)->op == Collective::send ? ops : posted).push_back(transfer);
      receive([](const Comm& call) { return call.slot == no_slot; });
    }
    batch.clear();
  }
  receive([](const Comm&) { return true; });
  return ops;
}

class BlockingPlayer {
 public:
  BlockingPlayer(const Workload& workload, Phase phase) : workload_(workload) {
    for (const Group& group : workload.groups) parties_.push_back(programs_in(workload, group));
    for (Count program = 0; program < std::ssize(workload.programs); ++program) {
      programs_.push_back({with_late_receives(workload, first_rank_of(workload, program), phase)});
      ready_.push_back(program);
    }
  }

  std::vector<std::vector<ListedOp>> play() {
    do {
      for (; !ready_.empty(); ready_.pop_front()) advance(ready_.front());
    } while (put_off_send());
    std::vector<std::vector<ListedOp>> lists;
    for (Player& player : programs_) {
      if (player.next < player.ops.size()) fail("the workload has no order in which blocking calls pair up");
      list_passed(player);
      lists.push_back(std::move(player.listed));
    }
    return lists;
  }

 private:
  struct Player {
    std::vector<ListedOp> ops;
    std::size_t next = 0;          ///< The call at which it waits.
    std::vector<ListedOp> passed;  ///< Before that, and not listed yet. A send that was put off goes ahead of them.
    std::vector<ListedOp> listed;
  };
  struct Arrival {
    Count program = 0;
    std::size_t op = 0;
  };

  static void list_passed(Player& player) {
    player.listed.insert(player.listed.end(), player.passed.begin(), player.passed.end());
    player.passed.clear();
  }

  void advance(Count program) {
    Player& player = programs_[program];
    for (; player.next < player.ops.size(); player.passed.push_back(player.ops[player.next++])) {
      const Comm* comm = call_in(player.ops[player.next]);
      if (comm == nullptr || parties_[comm->group] == 1) continue;
      if (!stays_in_program(workload_, *comm, first_rank_of(workload_, program))) return arrive(program, *comm);
    }
  }

  void arrive(Count program, const Comm& comm) {
    std::deque<Arrival>& queue = queues_[rendezvous_of(workload_, comm, program)];
    const Arrival arrival{program, programs_[program].next};
    if (!is_point_to_point(comm.op)) {
      queue.push_back(arrival);
      if (std::ssize(queue) < parties_[comm.group]) return;
      for (; !queue.empty(); queue.pop_front()) end(queue.front());
    } else if (queue.empty() || call_in(programs_[queue.front().program].ops[queue.front().op])->op == comm.op) {
      queue.push_back(arrival);
      if (comm.op == Collective::send) sending_.insert(program);
    } else {
      end(queue.front());
      end(arrival);
      queue.pop_front();
    }
  }

  void end(const Arrival& arrival) {
    Player& player = programs_[arrival.program];
    if (arrival.op == player.next) {
      list_passed(player);
      go_on(arrival.program);
    }
    player.listed.push_back(player.ops[arrival.op]);
  }

  void go_on(Count program) {
    ++programs_[program].next;
    sending_.erase(program);
    ready_.push_back(program);
  }

  bool put_off_send() {
    if (sending_.empty()) return false;
    list_passed(programs_[*sending_.begin()]);
    go_on(*sending_.begin());
    return true;
  }

  const Workload& workload_;
  std::vector<Count> parties_;  ///< By group.
  std::vector<Player> programs_;
  std::deque<Count> ready_;
  std::set<Count> sending_;  ///< The programs that wait in a send.
  std::map<RendezvousKey, std::deque<Arrival>> queues_;
};

}  // namespace

std::vector<std::vector<ListedOp>> blocking_order(const Workload& workload, Phase phase) {
  return BlockingPlayer(workload, phase).play();
}

bool stays_in_program(const Workload& workload, const Comm& comm, Count rank) {
  const Axis programs = workload.program_axis();
  return is_point_to_point(comm.op) &&
         programs.position(call_of_rank(workload, comm, rank).peer_rank) == programs.position(rank);
}

}  // namespace tutti
