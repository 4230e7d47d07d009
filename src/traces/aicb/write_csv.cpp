#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "io/files.hpp"
#include "traces/aicb/layout.hpp"
#include "traces/assemble.hpp"
#include "traces/export/writers.hpp"
#include "traces/readers.hpp"
#include "workload/flat.hpp"

namespace tutti::aicb {
namespace {

constexpr std::string_view csv_header =
    "comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,_elapsed_time,algbw,busbw,count\n";
constexpr std::string_view epoch_end = "CommType.epoch_end,None,None,0,,None,None,,None,None,None,1\n";

/// Every call of AICB blocks. Its own order within a batch, recv_next and send_prev first, lets the stages of a plain
/// pipeline pair up. Interleaved ones have no such order, and get their sends early and their receives late.
enum class TransferOrder : std::uint8_t { pairing, sends_first };

class CsvWriter {
 public:
  CsvWriter(const Workload& workload, TransferOrder order, Warnings& warnings)
      : workload_(workload), roles_(workload), order_(order), warnings_(warnings) {}

  std::string write() {
    const Degrees& degrees = roles_.degrees();
    const Count stage_ranks = degrees.gpus / degrees.pp;
    for (Count stage = 0; stage < degrees.pp; ++stage) {
      rank_ = stage * stage_ranks;
      text_ += degrees.pp == 1 ? fmt::format("[rank0 ~ rank{}]\n", stage_ranks - 1) : stage_banner(stage, stage_ranks);
      text_ += csv_header;
      write_phase(Phase::init);
      write_phase(Phase::step);
    }
    omissions_.report("AICB", warnings_);
    return std::move(text_);
  }

  bool has_transfers() const { return has_transfers_; }

 private:
  struct Transfer {
    int turn = 0;
    Slot slot = no_slot;
    std::string row;
  };

  std::string stage_banner(Count stage, Count ranks) const {
    std::string banner = fmt::format("[ pp_stage{}: [", stage);
    for (Count i = 0; i < ranks; ++i) banner += fmt::format("{}rank{}", i > 0 ? ", " : "", rank_ + i);
    return banner + "] ]\n";
  }

  void write_phase(Phase phase) {
    OpCursor cursor(workload_, rank_, phase);
    while (const Op* op = cursor.next()) {
      const std::string_view context = phase == Phase::init       ? "init"
                                       : cursor.context().empty() ? "step"
                                                                  : cursor.context();
      const auto stage = [&] {
        const bool has_context = op->label.starts_with(context) || (workload_.framework.empty() && !op->label.empty());
        return plain_word(has_context ? std::string(op->label) : fmt::format("{}.{}", context, op->label));
      };
      if (const auto* kernel = std::get_if<Kernel>(&op->action)) {
        if (const auto* matmul = std::get_if<Matmul>(kernel)) write_matmul(*matmul, stage());
      } else if (const auto* comm = std::get_if<Comm>(&op->action)) {
        write_call(*comm, stage());
      } else if (const auto* wait = std::get_if<Wait>(&op->action)) {
        write_late_receives(wait->slot);
      }
    }
    for (const Transfer& receive : std::exchange(late_receives_, {})) text_ += receive.row;
    text_ += epoch_end;
  }

  void write_matmul(const Matmul& matmul, std::string_view stage) {
    text_ += fmt::format("CommType.computation,None,None,(({0} {1} {2}) ({2} {3})),{4},None,None,,None,None,None,1\n",
                         matmul.m, matmul.batch, matmul.k, matmul.n, stage);
  }

  void write_late_receives(Slot slot) {
    std::erase_if(late_receives_, [&](const Transfer& receive) {
      if (receive.slot == slot) text_ += receive.row;
      return receive.slot == slot;
    });
  }

  void write_call(const Comm& comm, std::string_view stage) {
    if (is_point_to_point(comm.op)) return write_transfer(comm, stage);
    if (comm.op == Collective::gather || comm.op == Collective::scatter) return omissions_.add(workload_, comm);
    // The only group that would hold the first stage and an inner one needs calls from the stages that make none.
    if (std::ranges::any_of(workload_.groups[comm.group].axes, &Axis::end_inset))
      return omissions_.add(workload_, comm);
    const Role role =
        roles_
            .role_of(comm.group, rank_,
                     {Role::tp, Role::dp, Role::ep, Role::ep_dp, Role::ep_tp, Role::pp, Role::embedding, Role::all},
                     warnings_)
            .value_or(Role::all);
    const Axis axis = roles_.degrees().axis_of(role);
    text_ += fmt::format("CommType.{},CommGroup.{},{},{},{},{},{},,None,None,None,1\n", tutti::name_of(comm.op),
                         name_of(role), axis.ends_only ? 2 : axis.size, evened(workload_, comm, warnings_).bytes(),
                         stage, comm.op == Collective::reduce ? std::to_string(comm.peer) : "None",
                         comm.op == Collective::broadcast ? "0" : "None");
  }

  void write_transfer(const Comm& comm, std::string_view stage) {
    const Degrees& degrees = roles_.degrees();
    const Count stage_ranks = degrees.gpus / degrees.pp;
    const Count peer = call_of_rank(workload_, comm, rank_).peer_rank;
    const auto is_peer = [&](Count step) {
      return peer == (rank_ + (step * stage_ranks) + degrees.gpus) % degrees.gpus;
    };
    if (!is_peer(1) && !is_peer(-1)) {
      omissions_.add(workload_, comm);
    } else {
      const bool sends = comm.op == Collective::send;
      const bool next = is_peer(1) && (comm.peer > 0 || !is_peer(-1));
      const std::string_view verb = tutti::name_of(comm.op);
      const int turn = order_ == TransferOrder::sends_first ? (sends ? 0 : 1) : (sends == next ? 1 : 0);
      const bool late = order_ == TransferOrder::sends_first && !sends;
      batch_.push_back({turn, late ? comm.slot : no_slot,
                        fmt::format("CommType.i{0},CommGroup.pp_group,1,{1},{2},None,None,{0}_{3},None,None,None,1\n",
                                    verb, comm.bytes(), stage, next ? "next" : "prev")});
      has_transfers_ = true;
    }
    if (comm.batch_continues) return;
    std::ranges::stable_sort(batch_, {}, &Transfer::turn);
    for (Transfer& transfer : std::exchange(batch_, {})) {
      if (transfer.slot == no_slot) {
        text_ += transfer.row;
      } else {
        late_receives_.push_back(std::move(transfer));
      }
    }
  }

  const Workload& workload_;
  RoleMap roles_;
  TransferOrder order_;
  Warnings& warnings_;
  Omissions omissions_;
  Count rank_ = 0;
  std::string text_;
  std::vector<Transfer> batch_;
  std::vector<Transfer> late_receives_;
  bool has_transfers_ = false;
};

bool runs_blocking(std::string_view text) {
  Input input(text, "the export");
  Warnings unused;
  try {
    Trace trace{.parts = read_aicb(input, {}, unused)};
    resolve(trace, {});
    assemble(trace, {}, unused, TransferReading::as_listed);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace
}  // namespace tutti::aicb

namespace tutti {

void write_aicb(const Workload& workload, const std::string& path, const Cluster* /*cluster*/, Warnings& warnings) {
  require_writable_size(workload, 1);
  aicb::CsvWriter writer(workload, aicb::TransferOrder::pairing, warnings);
  std::string text = writer.write();
  if (writer.has_transfers() && !aicb::runs_blocking(text)) {
    text = aicb::CsvWriter(workload, aicb::TransferOrder::sends_first, warnings).write();
    warnings.add(
        "this pipeline schedule has no order in which blocking calls pair up, so whatever runs the file must "
        "not wait on its sends");
  }
  if (std::ssize(workload.programs) > aicb::RoleMap(workload).degrees().pp) {
    warnings.add("AICB lists one rank of each pipeline stage, so rank 0 stands for all");
  }
  warnings.add("AICB holds no element types, overlap or memory, and of compute only GEMMs");
  write_atomically(path, text);
}

}  // namespace tutti
