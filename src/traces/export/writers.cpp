#include "traces/export/writers.hpp"

#include <algorithm>
#include <ostream>
#include <utility>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "io/json.hpp"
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

GroupNumbers::GroupNumbers(const Workload& workload, bool pairs) : workload_(workload), pairs_(pairs) {
  // Of each program, one call for each group that it uses, and for each peer there.
  std::vector<std::map<std::pair<GroupId, Count>, const Comm*>> used;
  for (const Program& program : workload.programs) {
    auto& calls = used.emplace_back();
    OpCursor cursor(workload, program.step);
    while (const Op* op = cursor.next()) {
      if (const auto* comm = std::get_if<Comm>(&op->action))
        calls.try_emplace({comm->group, is_point_to_point(comm->op) ? comm->peer : 0}, comm);
    }
  }
  for (Count rank = 0; rank < workload.ranks; ++rank) {
    for (const auto& [unused, comm] : used[workload.program_axis().position(rank)]) {
      const auto [group, first, second] = key_of(*comm, rank);
      if (numbers_.try_emplace({group, first, second}, std::ssize(members_) + 1).second)
        members_.push_back(second < 0 ? members_of(workload.groups[group], rank) : std::vector{first, second});
    }
  }
}

GroupNumbers::Key GroupNumbers::key_of(const Comm& comm, Count rank) const {
  if (!pairs_ || !is_point_to_point(comm.op)) return {comm.group, member_at(workload_.groups[comm.group], rank, 0), -1};
  const Count peer = call_of_rank(workload_, comm, rank).peer_rank;
  return {comm.group, std::min(rank, peer), std::max(rank, peer)};
}

void GroupNumbers::write(std::ostream& out) const {
  Value::Object numbered;
  for (const std::vector<Count>& members : members_)
    numbered.emplace_back(std::to_string(numbered.size() + 1), Value::array_of(members));
  out << to_json(numbered, -1) << '\n';
}

void require_writable_size(const Workload& workload, Count copies) {
  const auto require = [](double amount, Count limit, std::string_view what) {
    if (amount <= static_cast<double>(limit)) return;
    fail(
        "spelled out, the workload has {} {}, past the limit of {}; export fewer ranks or micro-batches, or use --to "
        "tutti",
        human_count(amount), what, human_count(static_cast<double>(limit)));
  };
  require(static_cast<double>(workload.ranks), limits::ranks, "ranks");
  double all = 0;
  for (const Program& program : workload.programs) {
    double operations = 0;
    for (const Phase phase : {Phase::init, Phase::step}) {
      const std::vector<Count> runs = run_counts(workload, program.block_of(phase));
      for (BlockId block = 0; block < runs.size(); ++block) {
        if (runs[block] == 0) continue;
        operations += static_cast<double>(runs[block]) * static_cast<double>(workload.blocks[block].ops.size());
      }
    }
    require(operations, limits::values, "operations on one rank");
    all += operations;
  }
  require(all * static_cast<double>(copies), most_walked_operations, "operations");
}

void require_readable_size(std::string_view format, Count bytes, Count values) {
  if (bytes <= limits::whole_file_bytes && values <= limits::values) return;
  fail("the file for {} would be past the limit of {} MiB or {} values; export fewer micro-batches, or use --to tutti",
       format, limits::whole_file_bytes / mib, human_count(limits::values));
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
