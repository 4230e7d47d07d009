#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "io/files.hpp"
#include "traces/aicb/layout.hpp"
#include "traces/export/blocking_order.hpp"
#include "traces/export/writers.hpp"
#include "workload/flat.hpp"

// AICB's visualiser takes line 1 for the header, and passes over columns that it does not know. So where AICB's older
// files have a banner for each stage, these have the column `ranks`.

namespace tutti::aicb {
namespace {

constexpr std::string_view csv_header =
    "comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,_elapsed_time,algbw,busbw,count";

class CsvWriter {
 public:
  CsvWriter(const Workload& workload, Warnings& warnings)
      : workload_(workload), roles_(workload), warnings_(warnings) {}

  std::string write() {
    const Degrees& degrees = roles_.degrees();
    const Count stage_ranks = degrees.gpus / degrees.pp;
    const auto init = blocking_order(workload_, Phase::init);
    const auto step = blocking_order(workload_, Phase::step);
    std::string rows;
    bool names_ranks = false;
    for (Count stage = 0; stage < degrees.pp; ++stage) {
      rank_ = stage * stage_ranks;
      const Count program = workload_.program_axis().position(rank_);
      write_phase(Phase::init, init[program]);
      write_phase(Phase::step, step[program]);
      names_ranks = degrees.pp > 1 || !sizes_give_ranks();
      rows += names_ranks ? replace_all(text_, "\n", fmt::format(",{}~{}\n", rank_, rank_ + stage_ranks - 1)) : text_;
      text_.clear();
      require_readable_size("AICB", std::ssize(rows) + (2 * std::ssize(csv_header)));
    }
    omissions_.report("AICB", warnings_);
    if (std::ssize(workload_.programs) > degrees.pp)
      warnings_.add("AICB lists one rank of each pipeline stage, so rank 0 stands for all");
    return fmt::format("{}{}\n{}", csv_header, names_ranks ? ",ranks" : "", rows);
  }

 private:
  bool sizes_give_ranks() const {
    return used_.contains(Role::dp) && (used_.contains(Role::tp) || roles_.degrees().tp == 1);
  }

  void write_phase(Phase phase, const std::vector<ListedOp>& ops) {
    for (const ListedOp& listed : ops) {
      const Op* op = listed.op;
      const std::string_view context = phase == Phase::init ? "init" : listed.context.empty() ? "step" : listed.context;
      const auto stage = [&] {
        const bool has_context = op->label.starts_with(context) || (workload_.framework.empty() && !op->label.empty());
        return plain_word(has_context ? std::string(op->label) : fmt::format("{}.{}", context, op->label));
      };
      if (const auto* kernel = std::get_if<Kernel>(&op->action)) {
        if (const auto* matmul = std::get_if<Matmul>(kernel)) write_matmul(*matmul, stage());
      } else if (const auto* comm = std::get_if<Comm>(&op->action)) {
        write_call(*comm, stage());
      }
    }
    text_ += "CommType.epoch_end,None,None,0,,None,None,,None,None,None,1\n";
  }

  void write_matmul(const Matmul& matmul, std::string_view stage) {
    text_ += fmt::format("CommType.computation,None,None,(({0} {1} {2}) ({2} {3})),{4},None,None,,None,None,None,1\n",
                         matmul.m, matmul.batch, matmul.k, matmul.n, stage);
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
    used_.insert(role);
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
    if (!is_peer(1) && !is_peer(-1)) return omissions_.add(workload_, comm);
    const bool next = is_peer(1) && (comm.peer > 0 || !is_peer(-1));
    text_ += fmt::format("CommType.i{0},CommGroup.pp_group,1,{1},{2},None,None,{0}_{3},None,None,None,1\n",
                         tutti::name_of(comm.op), comm.bytes(), stage, next ? "next" : "prev");
  }

  const Workload& workload_;
  RoleMap roles_;
  Warnings& warnings_;
  Omissions omissions_;
  std::set<Role> used_;
  Count rank_ = 0;
  std::string text_;  ///< Of the present stage.
};

}  // namespace
}  // namespace tutti::aicb

namespace tutti {

void write_aicb(const Workload& workload, const std::string& path, const Cluster* /*cluster*/, Warnings& warnings) {
  require_writable_size(workload, 1);
  const std::string text = aicb::CsvWriter(workload, warnings).write();
  warnings.add("AICB holds no element types, overlap or memory, and of compute only GEMMs");
  write_atomically(path, text);
}

}  // namespace tutti
