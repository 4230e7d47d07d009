#include "traces/export/writers.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "io/limits.hpp"
#include "predict/predict.hpp"
#include "workload/flat.hpp"

namespace tutti {

KernelTimes::KernelTimes(const Workload& workload, const Cluster* cluster, Warnings& warnings) : warnings_(warnings) {
  if (cluster != nullptr) costs_.emplace(costs_for(workload, *cluster));
}

double KernelTimes::seconds(const Kernel& kernel) {
  if (const auto* measured = std::get_if<MeasuredTime>(&kernel)) return measured->seconds;
  if (costs_) return costs_->kernel(kernel).device_s;
  if (!std::exchange(warned_, true))
    warnings_.add("the export has no compute times; name a cluster with --cluster for those");
  return 0;
}

void Omissions::add(const Workload& workload, const Comm& comm) {
  auto& [calls, bytes] = calls_and_bytes_[{comm.op, workload.groups[comm.group].name}];
  ++calls;
  bytes += static_cast<double>(comm.bytes());
}

void Omissions::report(std::string_view format, Warnings& warnings) const {
  for (const auto& [kind, total] : calls_and_bytes_) {
    warnings.add(fmt::format("{} cannot hold {} in the group {}, so {} such calls, of {}, are left out", format,
                             name_of(kind.first), kind.second, total.first, human_bytes(total.second)));
  }
}

Comm evened(const Workload& workload, Comm comm, Warnings& warnings) {
  const Count size = workload.groups[comm.group].size;
  if (comm.splits != no_splits) {
    warnings.add(fmt::format("an uneven {} is written as an even one, with the largest share", name_of(comm.op)));
    comm.splits = no_splits;
  }
  if (comm.op == Collective::all_gather || comm.op == Collective::gather) comm.out_elems = comm.in_elems * size;
  if (comm.op == Collective::reduce_scatter || comm.op == Collective::scatter) comm.in_elems = comm.out_elems * size;
  if (comm.op == Collective::all_to_all) {
    comm.in_elems = comm.out_elems = round_up(std::max(comm.in_elems, comm.out_elems), size);
  }
  return comm;
}

GroupNumbers::GroupNumbers(const Workload& workload) : workload_(workload) {
  std::vector<std::set<GroupId>> used;
  for (const Program& program : workload.programs) {
    std::set<GroupId>& groups = used.emplace_back();
    const std::vector<Count> runs = run_counts(workload, program.step);
    for (BlockId block = 0; block < runs.size(); ++block) {
      if (runs[block] == 0) continue;
      for (const Op& op : workload.blocks[block].ops) {
        if (const auto* comm = std::get_if<Comm>(&op.action)) groups.insert(comm->group);
      }
    }
  }
  for (Count rank = 0; rank < workload.ranks; ++rank) {
    for (const GroupId id : used[workload.program_axis().position(rank)]) {
      const Group& group = workload.groups[id];
      if (numbers_.try_emplace({id, member_at(group, rank, 0)}, std::ssize(members_) + 1).second) {
        members_.push_back(members_of(group, rank));
      }
    }
  }
}

Count GroupNumbers::of(GroupId group, Count rank) const {
  return numbers_.at({group, member_at(workload_.groups[group], rank, 0)});
}

void require_writable_size(const Workload& workload, Count copies, Count extra) {
  double operations = 0;
  for (const Program& program : workload.programs) {
    operations += static_cast<double>(extra);
    for (const Phase phase : {Phase::init, Phase::step}) {
      const std::vector<Count> runs = run_counts(workload, program.block_of(phase));
      for (BlockId block = 0; block < runs.size(); ++block) {
        operations += static_cast<double>(runs[block]) * static_cast<double>(workload.blocks[block].ops.size());
      }
    }
  }
  operations *= static_cast<double>(copies);
  if (operations > limits::exported_operations) {
    fail(
        "spelled out for each rank, the workload has {} operations, past the limit of {}; export fewer ranks or "
        "micro-batches, or use --to tutti",
        human_count(operations), human_count(limits::exported_operations));
  }
}

std::string plain_word(std::string_view label) {
  std::string word;
  for (const char c : label) {
    const bool alphanumeric = (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    if (alphanumeric || (!word.empty() && (c == '.' || c == '-'))) {
      word += c;
    } else if (!word.empty() && word.back() != '_') {
      word += '_';
    }
  }
  return word.empty() ? "unnamed" : word;
}

}  // namespace tutti
