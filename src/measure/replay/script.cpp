#include "measure/replay/script.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "cluster/cost.hpp"
#include "measure/replay/host_work.hpp"
#include "measure/replay/resize.hpp"
#include "workload/flat.hpp"

namespace tutti {
namespace {

std::vector<BlockId> blocks_run_by(const Workload& workload, const Program& program) {
  const std::vector<Count> in_setup = run_counts(workload, program.init);
  const std::vector<Count> in_step = run_counts(workload, program.step);
  std::vector<BlockId> used;
  for (BlockId id = 0; id < workload.blocks.size(); ++id) {
    if (in_setup[id] > 0 || in_step[id] > 0) used.push_back(id);
  }
  return used;
}

Call transport_call(const Workload& workload, const Comm& comm, Count rank) {
  const RankCall own = call_of_rank(workload, comm, rank);
  return {.op = comm.op,
          .dtype = comm.dtype,
          .buffered = comm.buffered,
          .peer = static_cast<int>(std::max<Count>(own.peer_position, 0)),
          .elems = share_elems(comm, workload.groups[comm.group].size),
          .in_counts = own.send_elems,
          .out_counts = own.recv_elems};
}

double kernel_seconds(const Kernel& kernel, const CostModel* costs) {
  if (const auto* measured = std::get_if<MeasuredTime>(&kernel)) return measured->seconds;
  return costs != nullptr ? costs->kernel(kernel).device_s : 0;
}

struct GroupUse {
  bool buffers = false;
  bool batches = false;
};

// By GroupId. A batch could not be spread over the links that buffered sends need.
std::vector<GroupUse> group_uses(const Workload& workload) {
  std::vector<GroupUse> uses(workload.groups.size());
  for (const Block& block : workload.blocks) {
    for (const Op& op : block.ops) {
      const auto* comm = std::get_if<Comm>(&op.action);
      if (comm != nullptr && comm->buffered) uses[comm->group].buffers = true;
      if (comm != nullptr && comm->batch_continues) uses[comm->group].batches = true;
    }
  }
  for (GroupId id = 0; id < workload.groups.size(); ++id) {
    if (uses[id].buffers && uses[id].batches) {
      fail("group {} has both buffered sends and batches, which can deadlock on GPUs; replay it over MPI or Gloo",
           workload.groups[id].name);
    }
  }
  return uses;
}

}  // namespace

Script::Script(Transport& transport, const Workload& workload, bool with_setup, const CostModel* costs)
    : program_(workload.program_of(transport.rank())),
      groups_(workload.groups.size()),
      blocks_(workload.blocks.size()) {
  if (!with_setup) program_.init = no_block;
  make_groups(transport, workload);
  for (const BlockId id : blocks_run_by(workload, program_)) translate(workload, id, transport.rank(), costs);
  if (!transport.device().is_host()) make_links(transport, workload);
  for (Exchange* exchange : exchanges_) exchange->stream = stream_of(*exchange);
}

void Script::add(const HostWork& work) {
  step_host_s_ = work.step_s();
  const double call_s = work.call_s();
  for (Exchange* exchange : exchanges_) {
    if (!exchange->in_graph) exchange->host_s = call_s * static_cast<double>(exchange->calls.size());
  }
  for (std::vector<Instruction>& block : blocks_) {
    for (Instruction& instruction : block) {
      auto* compute = std::get_if<Compute>(&instruction);
      if (compute != nullptr && !compute->in_graph) compute->host_s = work.kernel_s(*compute->kernel);
    }
  }
}

// A member may make no call in a group that others use, so all go by what any program uses, in the order of GroupId.
void Script::make_groups(Transport& transport, const Workload& workload) {
  std::vector<bool> used(workload.groups.size());
  for (const Block& block : workload.blocks) {
    for (const Op& op : block.ops) {
      if (const auto* comm = std::get_if<Comm>(&op.action)) used[comm->group] = true;
    }
  }
  for (GroupId id = 0; id < workload.groups.size(); ++id) {
    const Group& group = workload.groups[id];
    if (!used[id] || position_in(group, transport.rank()) < 0) continue;
    const std::vector<Count> members = members_of(group, transport.rank());
    groups_[id] = transport.make_group({members.begin(), members.end()}, group.name);
  }
}

// PyTorch makes batches on the group's communicator, and lone sends and receives on one for the two ranks. That
// matters: NCCL gives all peers of a communicator as few channels as its worst one. It also runs a communicator's calls
// in turn, so with buffered sends, where both ranks may send first, each direction gets its own. The first message of a
// direction holds both hosts, so that one is sent here, where all ranks go in the same order.
void Script::make_links(Transport& transport, const Workload& workload) {
  const std::vector<GroupUse> uses = group_uses(workload);
  std::map<std::tuple<GroupId, int, int>, std::vector<Exchange*>> by_ends;
  for (Exchange* exchange : exchanges_) {
    const Call& call = exchange->calls.front();
    const GroupId id = exchange->comm->group;
    if (uses[id].batches || !is_point_to_point(call.op)) continue;
    const int own = transport.rank();
    const int peer = exchange->group->members()[call.peer];
    const bool is_first = uses[id].buffers ? call.op == Collective::send : own < peer;
    if (peer != own) by_ends[{id, is_first ? own : peer, is_first ? peer : own}].push_back(exchange);
  }
  if (by_ends.empty()) return;
  const Buffer greeting = transport.device().allocate(1, "a link's first message");
  for (const auto& [ends, exchanges] : by_ends) {
    const auto& [id, first, second] = ends;
    Communicator& link = *groups_.emplace_back(transport.make_group({first, second}, workload.groups[id].name));
    const int peer = 1 - link.rank();
    for (int sender = 0; sender < (uses[id].buffers ? 1 : 2); ++sender) {
      const Collective op = sender == link.rank() ? Collective::send : Collective::recv;
      link.run({.op = op, .peer = peer, .in = greeting.data(), .out = greeting.data(), .elems = 1});
    }
    transport.synchronize();
    for (Exchange* exchange : exchanges) {
      exchange->group = &link;
      exchange->calls.front().peer = peer;
    }
  }
}

void Script::translate(const Workload& workload, BlockId id, Count rank, const CostModel* costs) {
  const std::vector<Op>& ops = workload.blocks[id].ops;
  std::vector<Instruction>& instructions = blocks_[id];
  bool in_batch = false;
  for (std::uint32_t index = 0; index < ops.size(); ++index) {
    const auto& action = ops[index].action;
    if (const auto* comm = std::get_if<Comm>(&action)) {
      if (!in_batch) instructions.emplace_back(Exchange{{id, index}, comm, groups_[comm->group].get()});
      std::get<Exchange>(instructions.back()).calls.push_back(transport_call(workload, *comm, rank));
      std::get<Exchange>(instructions.back()).in_graph = ops[index].in_graph;
      in_batch = comm->batch_continues;
    } else if (const auto* kernel = std::get_if<Kernel>(&action)) {
      instructions.emplace_back(Compute{{id, index}, kernel, kernel_seconds(*kernel, costs), 0, ops[index].in_graph});
      kernels_.push_back(*kernel);
    } else if (const auto* wait = std::get_if<Wait>(&action)) {
      instructions.emplace_back(*wait);
    } else if (const auto* repeat = std::get_if<Repeat>(&action)) {
      instructions.emplace_back(*repeat);
    }
  }
  for (Instruction& instruction : instructions) {
    auto* exchange = std::get_if<Exchange>(&instruction);
    if (exchange == nullptr) continue;
    exchange->number = exchanges_.size();
    exchange->footprint = footprint_of(exchange->calls, exchange->group->rank(), exchange->group->size());
    exchanges_.push_back(exchange);
  }
}

std::size_t Script::stream_of(const Exchange& exchange) {
  const Call& first = exchange.calls.front();
  const std::pair<const Communicator*, int> key(
      exchange.group, exchange.calls.size() == 1 && is_point_to_point(first.op) ? first.peer : -1);
  const auto number = static_cast<std::size_t>(std::ranges::find(streams_, key) - streams_.begin());
  if (number == streams_.size()) streams_.push_back(key);
  return number;
}

}  // namespace tutti
