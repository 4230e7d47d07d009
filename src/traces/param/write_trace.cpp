#include <fmt/core.h>

#include <algorithm>
#include <ostream>
#include <utility>

#include "io/files.hpp"
#include "io/json.hpp"
#include "traces/export/blocking_order.hpp"
#include "traces/export/writers.hpp"
#include "traces/group_file.hpp"
#include "workload/flat.hpp"

// PARAM ends each call before it starts the next, with a barrier in the call's group on both sides of it. So sends and
// receives are lone calls, in an order in which they pair up, and in groups of their two ranks.

namespace tutti {
namespace {

/// PyTorch makes each group on all ranks together, so every file declares every group. That grows as the square of the
/// ranks, and above so many the groups are listed once.
constexpr Count most_declaring_ranks = 256;

/// A type that PARAM lacks becomes one of the same size.
std::string_view param_dtype(DType dtype) {
  constexpr std::array<std::string_view, 13> names{"float64", "float32", "bfloat16", "float16", "uint8",
                                                   "long",    "int32",   "short",    "int8",    "long",
                                                   "int32",   "uint8",   "bool"};
  return names.at(static_cast<std::size_t>(dtype));
}

std::string_view param_name(const Comm& comm) {
  if (comm.op == Collective::all_gather) return "all_gather_base";
  if (comm.op == Collective::reduce_scatter) return "reduce_scatter_base";
  return comm.op == Collective::all_to_all ? "all_to_allv" : name_of(comm.op);
}

class ParamWriter {
 public:
  ParamWriter(const Workload& workload, Count rank, const GroupNumbers& groups, std::ostream& out, Warnings& warnings)
      : workload_(workload), rank_(rank), groups_(groups), out_(out), warnings_(warnings) {}

  void write(const std::string& declarations, std::span<const ListedOp> ops) {
    out_ << "[\n" << declarations;
    for (const ListedOp& listed : ops) {
      const Op* op = listed.op;
      const auto* comm = std::get_if<Comm>(&op->action);
      if (comm != nullptr && stays_in_program(workload_, *comm, rank_)) {
        exchange_.push_back(op);
        continue;
      }
      if (std::holds_alternative<Memory>(op->action)) continue;
      write_exchange();
      if (const auto* kernel = std::get_if<Kernel>(&op->action)) write_kernel(*kernel);
      if (comm != nullptr) write_call(*comm, op->label);
      if (const auto* wait = std::get_if<Wait>(&op->action)) write_waits(wait->slot);
    }
    write_exchange();
    for (const auto& [slot, posted] : slots_) write_waits(slot);
    out_ << "\n]\n";
  }

 private:
  /// All ranks of a ring sort its messages alike: those from even places go first.
  void write_exchange() {
    std::ranges::stable_sort(exchange_, {}, [&](const Op* op) {
      const Comm& comm = std::get<Comm>(op->action);
      const Count sender = comm.op == Collective::send ? position_in(workload_.groups[comm.group], rank_)
                                                       : call_of_rank(workload_, comm, rank_).peer_position;
      return std::tuple{comm.group, sender % 2, sender};
    });
    for (const Op* op : std::exchange(exchange_, {})) write_call(std::get<Comm>(op->action), op->label);
  }

  void write_kernel(const Kernel& kernel) {
    if (const auto* matmul = std::get_if<Matmul>(&kernel)) {
      const DType dtype = matmul->dtype == DType::fp8 ? DType::bf16 : matmul->dtype;
      out_ << fmt::format(
          ",\n"
          R"({{"compute":"gemm","mm0_dim0":{0},"mm0_dim1":{1},"mm1_dim0":{1},"mm1_dim1":{2},)"
          R"("count":{3},"dtype":"{4}"}})",
          matmul->m, matmul->k, matmul->n, matmul->batch, param_dtype(dtype));
    } else if (!std::exchange(warned_, true)) {
      warnings_.add("of compute, PARAM holds only GEMMs, so the other kernels are left out");
    }
  }

  void write_waits(Slot slot) {
    const auto posted = slots_.find(slot);
    if (posted == slots_.end()) return;
    for (const auto& [request, group] : std::exchange(posted->second, {})) {
      out_ << fmt::format(
          ",\n"
          R"({{"comms":"wait","req":{},"pg_id":{}}})",
          request, group);
    }
  }

  std::string sizes_of(const Comm& comm, const RankCall& call) const {
    const auto sizes = [&](Count in_elems, Count out_elems) {
      return fmt::format(R"(,"in_msg_size":{},"out_msg_size":{},"dtype":"{}")", in_elems, out_elems,
                         param_dtype(comm.dtype));
    };
    if (comm.op == Collective::barrier) return {};
    if (is_point_to_point(comm.op)) return sizes(call.in_elems + call.out_elems, call.in_elems + call.out_elems);
    if (comm.op != Collective::all_to_all) {
      const Comm even = evened(workload_, comm, warnings_);
      return sizes(even.in_elems, even.out_elems);
    }
    // Without shares, the call is even.
    const auto shares = [](std::span<const Count> listed) { return to_json(Value::array_of(listed), -1); };
    return sizes(call.in_elems, call.out_elems) +
           fmt::format(R"(,"in_split":{},"out_split":{})", shares(call.send_elems), shares(call.recv_elems));
  }

  void write_call(const Comm& comm, std::string_view label) {
    if (comm.after != no_slot) write_waits(comm.after);
    const RankCall call = call_of_rank(workload_, comm, rank_);
    const Count group = groups_.of(comm, rank_);
    out_ << fmt::format(
                ",\n"
                R"({{"comms":"{}","req":{},"pg_id":{},"world_size":{},"markers":["{}"])",
                param_name(comm), ++request_, group, groups_.members()[group - 1].size(), plain_word(label))
         << sizes_of(comm, call);
    if (has_root(comm.op)) out_ << R"(,"root":)" << call.peer_rank;
    if (is_point_to_point(comm.op)) {
      const bool sends = comm.op == Collective::send;
      out_ << fmt::format(R"(,"src_rank":{},"dst_rank":{},"use_batch":false)", sends ? rank_ : call.peer_rank,
                          sends ? call.peer_rank : rank_);
    } else {
      slots_[comm.slot].emplace_back(request_, group);
    }
    out_ << '}';
    write_waits(no_slot);
  }

  const Workload& workload_;
  Count rank_;
  const GroupNumbers& groups_;
  std::ostream& out_;
  Warnings& warnings_;
  std::map<Slot, std::vector<std::pair<Count, Count>>> slots_;  ///< Requests with their groups.
  Count request_ = 0;
  std::vector<const Op*> exchange_;  ///< Neighbouring transfers among the ranks of this program.
  bool warned_ = false;
};

std::string param_declaration(Count number, const std::vector<Count>& members) {
  return fmt::format(R"({{"comms":"init","pg_id":{},"world_size":{},"global_ranks":{}}})", number, members.size(),
                     to_json(Value::array_of(members), -1));
}

}  // namespace

void write_param_traces(const Workload& workload, const std::string& folder, const Cluster* /*cluster*/,
                        Warnings& warnings) {
  require_writable_size(workload, workload.ranks / std::ssize(workload.programs));
  const GroupNumbers groups(workload, true);
  const std::vector<std::vector<ListedOp>> programs = blocking_order(workload, Phase::step);
  std::vector<FolderFile> files;
  std::string declarations = fmt::format(R"({{"comms":"init","pg_id":0,"world_size":{}}})", workload.ranks);
  if (workload.ranks <= most_declaring_ranks) {
    declarations = param_declaration(0, members_of({.axes = {{1, workload.ranks}}, .size = workload.ranks}, 0));
    Count number = 0;
    for (const std::vector<Count>& members : groups.members())
      declarations += ",\n" + param_declaration(++number, members);
  } else {
    files.push_back({std::string(group_file), [&](std::ostream& out) { groups.write(out); }});
    warnings.add(fmt::format(
        "the groups of more than {} ranks are listed once, in {}. PARAM needs them in each file, so give rank R the "
        "output of: jq -s '[.[0] | to_entries[] | {{comms: \"init\", pg_id: (.key | tonumber), global_ranks: .value}}] "
        "+ .[1][1:]' {} R.json",
        most_declaring_ranks, group_file, group_file));
  }
  for (Count rank = 0; rank < workload.ranks; ++rank) {
    files.push_back({fmt::format("{}.json", rank), [&, rank](std::ostream& out) {
                       ParamWriter(workload, rank, groups, out, warnings)
                           .write(declarations, programs[workload.program_axis().position(rank)]);
                     }});
  }
  write_folder(folder, files, ".json");
  warnings.add("a PARAM trace holds one step, without set-up or memory, and its sends and receives block");
}

}  // namespace tutti
