#include "traces/transfers.hpp"

namespace tutti {
namespace {

Comm* transfer_in(Op& op) {
  auto* comm = std::get_if<Comm>(&op.action);
  return comm != nullptr && is_point_to_point(comm->op) ? comm : nullptr;
}

}  // namespace

void mirror_transfers(std::vector<Op>& ops) {
  std::set<GroupId> sending;
  for (Op& op : ops) {
    if (const Comm* comm = transfer_in(op); comm != nullptr && comm->op == Collective::send)
      sending.insert(comm->group);
  }
  std::vector<Op> mirrored;
  for (Op& op : ops) {
    Comm* comm = transfer_in(op);
    if (comm != nullptr && comm->op == Collective::recv && sending.contains(comm->group)) continue;
    if (comm != nullptr) {
      comm->batch_continues = true;
      mirrored.push_back(op);
      comm->op = comm->op == Collective::send ? Collective::recv : Collective::send;
      comm->peer = -comm->peer;
      comm->batch_continues = false;
      std::swap(comm->in_elems, comm->out_elems);
    }
    mirrored.push_back(op);
  }
  ops = std::move(mirrored);
}

void buffer_sends(std::vector<Op>& ops) {
  for (Op& op : ops) {
    if (Comm* comm = transfer_in(op)) comm->buffered = comm->op == Collective::send;
  }
}

void batch_transfers(std::vector<Op>& ops) {
  std::set<std::pair<Collective, Count>> directions;
  std::size_t last = 0;
  for (std::size_t i = 0; i < ops.size(); ++i) {
    if (std::holds_alternative<Kernel>(ops[i].action)) continue;
    Comm* comm = transfer_in(ops[i]);
    Comm* before = directions.empty() ? nullptr : transfer_in(ops[last]);
    const bool joins = comm != nullptr && before != nullptr && before->group == comm->group &&
                       (before->batch_continues || !directions.contains({comm->op, comm->peer}));
    if (!joins) directions.clear();
    if (comm == nullptr) continue;
    directions.emplace(comm->op, comm->peer);
    comm->slot = no_slot;
    if (joins) before->batch_continues = true;
    last = joins ? last + 1 : i;
    std::swap(ops[last], ops[i]);  // Compute between the two moves behind the batch.
  }
}

void join_calls_and_waits(std::vector<Op>& ops) {
  constexpr Slot shared_slot = slot_count - 1;  // A wait on it is for other calls too.
  std::size_t kept = 0;
  for (const Op& op : ops) {
    const auto* wait = std::get_if<Wait>(&op.action);
    bool joined = false;
    for (std::size_t i = kept; wait != nullptr && wait->slot != shared_slot && i-- > 0; joined = true) {
      auto* comm = std::get_if<Comm>(&ops[i].action);
      if (comm == nullptr || comm->slot != wait->slot) break;
      comm->slot = no_slot;
    }
    if (!joined) ops[kept++] = op;
  }
  ops.resize(kept);
}

}  // namespace tutti
