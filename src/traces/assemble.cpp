#include "traces/assemble.hpp"

#include <algorithm>
#include <numeric>
#include <span>

#include "base/fail.hpp"
#include "io/limits.hpp"
#include "traces/slot_pool.hpp"
#include "traces/transfers.hpp"
#include "workload/check.hpp"
#include "workload/flat.hpp"

namespace tutti {
namespace {

struct EntryRange {
  std::size_t begin = 0;
  std::size_t end = 0;
};

EntryRange range_of_step(const RankTrace& part, std::size_t step) {
  const std::vector<std::size_t>& starts = part.step_starts;
  if (starts.empty()) return {0, part.entries.size()};
  if (step >= starts.size()) fail("{}: holds {} steps, so it has no step {}", part.source, starts.size(), step + 1);
  return {starts[step], step + 1 < starts.size() ? starts[step + 1] : part.entries.size()};
}

/// The last of the steps with the commonest number of calls, which passes over warm-up and a step cut short.
std::size_t steady_step(const RankTrace& part) {
  std::map<Count, std::vector<std::size_t>> steps_by_calls;
  for (std::size_t step = 0; step < part.step_starts.size(); ++step) {
    const auto [begin, end] = range_of_step(part, step);
    Count calls = 0;
    for (std::size_t i = begin; i < end; ++i) calls += part.entries[i].is_call() ? 1 : 0;
    if (calls > 0) steps_by_calls[calls].push_back(step);
  }
  std::vector<std::size_t> commonest{0};
  for (const auto& [calls, steps] : steps_by_calls) {
    if (steps.size() >= commonest.size()) commonest = steps;
  }
  return commonest.back();
}

std::size_t chosen_step(const Trace& trace, const ImportOptions& options, Warnings& warnings) {
  const Count steps = std::max<Count>(std::ssize(trace.parts.front().step_starts), 1);
  if (options.step) return static_cast<std::size_t>(*options.step - 1);
  const std::size_t step = steady_step(trace.parts.front());
  const bool spans_a_run = trace.kind == FileKind::flight_recorder || trace.kind == FileKind::deepspeed_log;
  if (spans_a_run && trace.parts.front().step_starts.empty()) {
    warnings.add(fmt::format("{}: marks no steps, so all its calls are taken as one step", trace.source));
  }
  if (steps > 1) {
    warnings.add(fmt::format("{}: the workload is step {} of the {} listed; --step chooses another", trace.source,
                             step + 1, steps));
  }
  return step;
}

class Assembler {
 public:
  Assembler(const Trace& trace, TransferReading transfers, Warnings& warnings)
      : trace_(trace), transfers_(transfers), warnings_(warnings), shared_(!trace.complete()) {}

  Workload run(std::size_t step) {
    workload_.ranks = trace_.ranks;
    workload_.program_stride = shared_ ? trace_.ranks : trace_.parts.front().span;
    for (const RankTrace& part : std::span(trace_.parts).first(shared_ ? 1 : trace_.parts.size())) {
      part_ = &part;
      group_ids_.assign(part.groups.size(), std::nullopt);
      const BlockId init = block_of({0, part.step_starts.empty() ? 0 : part.step_starts.front()});
      workload_.programs.push_back({.init = init, .step = block_of(range_of_step(part, step))});
    }
    return std::move(workload_);
  }

  bool has_transfers() const { return has_transfers_; }

 private:
  [[noreturn]] void lacks(std::string_view what) const { fail("{}: {}", part_->source, what); }
  void warn(std::string_view what) const { warnings_.add(fmt::format("{}: {}", trace_.source, what)); }

  BlockId block_of(EntryRange range) {
    std::vector<Op> ops;
    ops.reserve(range.end - range.begin);
    SlotPool slots;
    for (std::size_t i = range.begin; i < range.end; ++i) {
      const TraceEntry& entry = part_->entries[i];
      if (entry.kind == TraceEntry::Kind::compute) {
        const bool timed = entry.detail == TraceEntry::no_detail;
        ops.push_back(
            {timed ? Kernel(MeasuredTime{entry.seconds}) : part_->kernels[entry.detail], workload_.keep(entry.label)});
      } else if (entry.kind == TraceEntry::Kind::wait) {
        if (const Slot slot = slots.release(entry.request); slot != no_slot) ops.push_back({Wait{.slot = slot}});
      } else if (part_->groups[entry.group].size != 1) {
        append_call(entry, slots, ops);
      }
    }
    end_batches(ops);
    join_calls_and_waits(ops);
    if (has_transfers_) rewrite_transfers(ops);
    if (ops.empty()) return no_block;
    workload_.blocks.push_back({.ops = std::move(ops)});
    return static_cast<BlockId>(workload_.blocks.size() - 1);
  }

  /// A file may batch calls of several groups, which a workload cannot.
  static void end_batches(std::vector<Op>& ops) {
    for (std::size_t i = 0; i < ops.size(); ++i) {
      auto* comm = std::get_if<Comm>(&ops[i].action);
      if (comm == nullptr || !comm->batch_continues) continue;
      const auto* next = i + 1 < ops.size() ? std::get_if<Comm>(&ops[i + 1].action) : nullptr;
      comm->batch_continues =
          next != nullptr && is_point_to_point(next->op) && next->group == comm->group && next->slot == comm->slot;
    }
  }

  void rewrite_transfers(std::vector<Op>& ops) const {
    if (shared_) {
      warn(
          "one rank's file does not show its peers, so every rank is taken to send what this one sends; a "
          "pipeline's waits are then missing. Give the files of all ranks for those");
      return mirror_transfers(ops);
    }
    if (transfers_ == TransferReading::buffered) buffer_sends(ops);
    if (transfers_ == TransferReading::batched) batch_transfers(ops);
  }

  void append_call(const TraceEntry& entry, SlotPool& slots, std::vector<Op>& ops) {
    Comm comm{.op = entry.op, .dtype = entry.dtype, .slot = slots.take(entry.request), .group = group_of(entry.group)};
    set_sizes(entry, comm);
    if (has_root(entry.op) && entry.peer_is != TraceEntry::Peer::unknown) comm.peer = position_of_peer(entry, comm);
    if (is_point_to_point(entry.op)) {
      comm.peer = offset_of_peer(entry, comm);
      comm.batch_continues = entry.batch_continues;
      has_transfers_ = true;
    }
    ops.push_back({comm, workload_.keep(entry.label)});
  }

  GroupId group_of(std::uint32_t index) {
    std::optional<GroupId>& id = group_ids_[index];
    if (id) return *id;
    const TraceGroup& group = part_->groups[index];
    if (!group.lack.empty()) lacks(group.lack);
    const auto [known, is_new] = ids_by_identity_.try_emplace({group.id, group.members});
    if (is_new) known->second = add_group(group);
    return *(id = known->second);
  }

  GroupId add_group(const TraceGroup& group) {
    const std::string_view name = workload_.keep(group.name());
    if (!group.axes.empty()) return workload_.add_role(name, group.axes);
    if (!shared_ && part_->span == 1) return workload_.add_explicit_group(name, group.members.ranks());
    const auto axes = role_of_members(group.members.ranks(), workload_.ranks);
    if (!axes) {
      lacks(
          fmt::format("the members of the group {} follow no pattern that gives the other ranks their groups; give "
                      "the files of all {} ranks",
                      group.id, workload_.ranks));
    }
    return workload_.add_role(name, *axes);
  }

  Count position_of_peer(const TraceEntry& entry, const Comm& comm) const {
    const RankList& members = part_->groups[entry.group].members;
    const Group& group = workload_.groups[comm.group];
    Count position = entry.peer;
    if (entry.peer_is == TraceEntry::Peer::rank) {
      const bool is_role = group.members.empty() && !members.empty();  // Which has a place for any rank.
      position = is_role ? std::ranges::find(members, entry.peer) - members.begin() : position_in(group, entry.peer);
    }
    if (position < 0 || position >= group.size) {
      lacks(fmt::format("a {} names rank {}, which is not in its group {}", name_of(entry.op), entry.peer, group.name));
    }
    return position;
  }

  Count offset_of_peer(const TraceEntry& entry, const Comm& comm) const {
    const Group& group = workload_.groups[comm.group];
    if (entry.peer_is == TraceEntry::Peer::offset) return entry.peer;
    if (entry.peer_is == TraceEntry::Peer::unknown) {
      if (group.size == 2) return 1;
      lacks(fmt::format("a {} does not name its peer; record the trace with record_shapes=True", name_of(entry.op)));
    }
    const Count offset = position_of_peer(entry, comm) - position_in(group, std::max<Count>(part_->rank, 0));
    if (offset == 0 && part_->rank == unlisted) {
      lacks("does not say which rank wrote it, and it sends or receives; put the rank in its name, as in rank3");
    }
    return offset;
  }

  void set_sizes(const TraceEntry& entry, Comm& comm) {
    if (entry.op == Collective::barrier) {
      comm.dtype = DType::uint8;
      return;
    }
    if (entry.in_elems == unlisted && entry.out_elems == unlisted) {
      lacks(fmt::format("a {} has no size; record the trace with record_shapes=True", name_of(entry.op)));
    }
    const Count bytes = part_->bytes_of_call(entry);
    if (bytes > limits::call_bytes)
      lacks(fmt::format("a {} is past the limit of {} bytes", name_of(entry.op), limits::call_bytes));
    const Count size = workload_.groups[comm.group].size;
    const Count whole = bytes / bytes_of(entry.dtype);
    const Count shard = ceil_div(whole, size);  // AICB's runner pads in the same way.
    comm.in_elems = entry.op == Collective::recv ? 0 : whole;
    comm.out_elems = entry.op == Collective::send ? 0 : whole;
    if (entry.op == Collective::all_gather || entry.op == Collective::gather) {
      comm.in_elems = entry.op == Collective::gather && entry.in_elems != unlisted ? entry.in_elems : shard;
      comm.out_elems = comm.in_elems * size;
    } else if (entry.op == Collective::reduce_scatter || entry.op == Collective::scatter) {
      comm.out_elems = entry.op == Collective::scatter && entry.out_elems != unlisted ? entry.out_elems : shard;
      comm.in_elems = comm.out_elems * size;
    } else if (entry.op == Collective::all_to_all) {
      comm.in_elems = comm.out_elems = shard * size;
      if (entry.detail != TraceEntry::no_detail) set_splits(entry, size, comm);
    }
  }

  void set_splits(const TraceEntry& entry, Count size, Comm& comm) {
    ListedSplits splits = part_->splits[entry.detail];
    if (splits.send.empty()) splits.send.assign(size, std::max<Count>(entry.in_elems, 0) / size);
    if (splits.recv.empty()) splits.recv.assign(size, std::max<Count>(entry.out_elems, 0) / size);
    const bool whole = std::ssize(splits.send) == size && std::ssize(splits.recv) == size;
    if (whole && !shared_) {
      comm.in_elems = std::accumulate(splits.send.begin(), splits.send.end(), Count{0});
      comm.out_elems = std::accumulate(splits.recv.begin(), splits.recv.end(), Count{0});
      comm.splits = static_cast<std::uint32_t>(workload_.splits.size());
      workload_.splits.push_back({.send = {std::move(splits.send)}, .recv = {std::move(splits.recv)}});
    } else if (!whole) {
      warn("the splits of an all-to-all are listed only in part, so it is taken as even");
    } else if (splits.send != splits.recv || std::ranges::count(splits.send, splits.send.front()) != size) {
      warn("an uneven all-to-all is taken as even, since one rank's file does not show the others' shares");
    }
  }

  const Trace& trace_;
  TransferReading transfers_;
  Warnings& warnings_;
  bool shared_;  ///< One file stands for every rank.
  bool has_transfers_ = false;
  Workload workload_;
  const RankTrace* part_ = nullptr;
  std::vector<std::optional<GroupId>> group_ids_;  ///< By the present part's index.
  std::map<std::pair<std::string, RankList>, GroupId> ids_by_identity_;
};

/// A set-up that does not fit together, as AICB's of a pipeline never does, is dropped if the step is sound.
std::optional<std::string> fault_of_step(Workload& workload, const Trace& trace, Warnings& warnings) {
  const std::optional<std::string> fault = find_fault(workload);
  if (!fault) return {};
  for (Program& program : workload.programs) program.init = no_block;
  if (auto remaining = find_fault(workload)) return remaining;
  warnings.add(
      fmt::format("{}: the set-up is left out, because its calls do not fit together: {}", trace.source, *fault));
  return {};
}

void require_ranks(const Trace& trace, Warnings& warnings) {
  if (trace.ranks == 0) fail("{}: does not say how many ranks the job has; give that with --gpus", trace.source);
  if (trace.parts.size() > 1 && !trace.complete()) {
    warnings.add(fmt::format("{}: holds files of {} of the {} ranks, so rank {} stands for all", trace.source,
                             trace.parts.size(), trace.ranks, trace.parts.front().rank));
  }
  if (trace.ranks_implied) {
    warnings.add(fmt::format("{}: implies at least {} ranks, which are taken as all; --gpus sets more", trace.source,
                             trace.ranks));
  }
  const auto computes = [](const TraceEntry& entry) { return entry.kind == TraceEntry::Kind::compute; };
  if (std::ranges::none_of(trace.parts.front().entries, computes)) {
    warnings.add(fmt::format("{}: lists no compute, so a step is its communication alone", trace.source));
  }
}

}  // namespace

Workload assemble(const Trace& trace, const ImportOptions& options, Warnings& warnings, TransferReading loosest) {
  Warnings notes;  // Passed on only with a workload.
  require_ranks(trace, notes);
  const std::size_t step = chosen_step(trace, options, notes);
  std::optional<std::string> first_fault;
  for (const TransferReading transfers :
       {TransferReading::as_listed, TransferReading::buffered, TransferReading::batched}) {
    Assembler assembler(trace, transfers, notes);
    Workload workload = assembler.run(step);
    const std::optional<std::string> fault = fault_of_step(workload, trace, notes);
    if (!fault) {
      for (const std::string& note : notes.messages()) warnings.add(note);
      if (!first_fault) return workload;
      warnings.add(fmt::format("{}: as blocking calls its sends and receives would deadlock, so {}", trace.source,
                               transfers == TransferReading::buffered ? "the sends are taken as buffered"
                                                                      : "neighbouring ones are taken as batches"));
      return workload;
    }
    if (!first_fault) first_fault = fault;
    if (transfers == loosest || !assembler.has_transfers()) break;
  }
  fail("{}: its calls do not fit together: {}", trace.source, first_fault.value_or(""));
}

}  // namespace tutti
