#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ostream>
#include <utility>

#include "chakra.pb.h"
#include "io/files.hpp"
#include "io/json.hpp"
#include "traces/chakra/chakra.hpp"
#include "traces/export/writers.hpp"
#include "traces/group_file.hpp"
#include "workload/flat.hpp"

namespace tutti::chakra {
namespace {

using Ids = std::vector<std::uint64_t>;

Attribute& add_attribute(Node& node, const char* name) {
  Attribute& attribute = *node.add_attributes();
  attribute.set_name(name);
  return attribute;
}

/// ASTRA-sim stops at the others, so each is written as the nearest call that it runs.
Collective simulated_form(Collective op) {
  if (op == Collective::reduce || op == Collective::barrier) return Collective::all_reduce;
  if (op == Collective::gather) return Collective::all_gather;
  return op == Collective::scatter ? Collective::reduce_scatter : op;
}

/// The kernels between two calls, as one node.
struct Work {
  std::string_view label;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;

  void add(const Matmul& matmul) {
    const auto real = [](Count count) { return static_cast<double>(count); };
    flops += matmul.flops();
    bytes += real(matmul.batch) * real(bytes_of(matmul.dtype)) *
             (real(matmul.m) * real(matmul.k) + real(matmul.k) * real(matmul.n) + real(matmul.m) * real(matmul.n));
  }
  template <typename Fused>
    requires requires(Fused fused) { fused.gemms(); }
  void add(const Fused& fused) {
    for (const Matmul& each : fused.gemms()) add(each);
  }
  void add(const Attention& attention) {
    const auto real = [](Count count) { return static_cast<double>(count); };
    const double passes = attention.backward ? 2.5 : 1;  // Flash attention's backward recomputes the scores.
    const double row = passes * real(attention.heads) * real(attention.qk_dim + attention.v_dim);
    flops += 2 * row * real(attention.queries) * real(attention.keys) * attention.visible;
    bytes += row * real(attention.queries + attention.keys) * real(bytes_of(attention.dtype));
  }
  void add(const ElementwiseKernel& kernel) { bytes += static_cast<double>(kernel.bytes); }
  void add(const OptimizerKernel& kernel) { bytes += static_cast<double>(kernel.bytes); }
  void add(const EmbeddingBag& lookup) { bytes += lookup.bytes(); }
  void add(const HostOperations& /*operations*/) {}
  void add(const HostKernel& /*kernel*/) {}
  void add(const MeasuredTime& /*time*/) {}
};

class GraphWriter {
 public:
  GraphWriter(const Workload& workload, Count rank, const GroupNumbers& groups, std::ostream& out, Warnings& warnings)
      : workload_(workload), rank_(rank), groups_(groups), out_(out), warnings_(warnings) {}

  void write(KernelTimes& times) {
    Metadata metadata;
    metadata.set_version("0.0.4");
    emit(metadata);
    OpCursor cursor(workload_, rank_, Phase::step);
    while (const Op* op = cursor.next()) {
      if (const auto* kernel = std::get_if<Kernel>(&op->action)) {
        if (!work_) work_ = Work{op->label};
        work_->seconds += times.seconds(*kernel);
        std::visit([&](const auto& shape) { work_->add(shape); }, *kernel);
      } else if (const auto* comm = std::get_if<Comm>(&op->action)) {
        write_work();
        write_call(*comm, op->label);
      } else if (const auto* wait = std::get_if<Wait>(&op->action); wait != nullptr && !slots_[wait->slot].empty()) {
        write_work();
        append(frontier_, std::exchange(slots_[wait->slot], {}));
      }
    }
    write_work();
  }

 private:
  static void append(Ids& to, const Ids& more) { to.insert(to.end(), more.begin(), more.end()); }

  void emit(const google::protobuf::MessageLite& message) {
    const std::string bytes = message.SerializeAsString();
    std::size_t length = bytes.size();
    for (; length >= 0x80; length >>= 7U) out_.put(static_cast<char>(length | 0x80U));
    out_.put(static_cast<char>(length)) << bytes;
  }

  Node& begin_node(Node::Type type, std::string_view label, Ids needs) {
    node_.Clear();
    node_.set_id(++last_id_);
    node_.set_name(plain_word(label));
    node_.set_type(type);
    std::ranges::sort(needs);
    node_.mutable_data_dependencies()->Add(needs.begin(), std::unique(needs.begin(), needs.end()));
    add_attribute(node_, "is_cpu_op").set_bool_value(false);
    return node_;
  }

  void write_work() {
    if (!work_) return;
    const auto whole = [](double amount) { return std::llround(std::min(amount, 9e18)); };
    Node& node = begin_node(Node::COMPUTE, work_->label, frontier_);
    // What rounding to microseconds loses goes to the next node.
    const double exact_us = (work_->seconds * 1e6) + carried_us_;
    node.set_duration_us(work_->seconds > 0 ? std::max(whole(exact_us), 1LL) : 0);
    carried_us_ = exact_us - static_cast<double>(node.duration_us());
    add_attribute(node, "num_ops").set_int64_value(whole(work_->flops));
    add_attribute(node, "tensor_size").set_uint64_value(whole(work_->bytes));
    emit(node);
    frontier_ = {last_id_};
    work_.reset();
  }

  void describe_transfer(Node& node, const Comm& comm, const RankCall& call) const {
    const bool sends = comm.op == Collective::send;
    node.set_type(sends ? Node::SEND : Node::RECEIVE);
    add_attribute(node, "comm_size").set_int64_value(comm.bytes());
    add_attribute(node, "comm_src").set_int32_value(static_cast<int>(sends ? rank_ : call.peer_rank));
    add_attribute(node, "comm_dst").set_int32_value(static_cast<int>(sends ? call.peer_rank : rank_));
    add_attribute(node, "comm_tag").set_int32_value(static_cast<int>(groups_.of(comm, rank_)));
    if (comm.batch_continues) add_attribute(node, "tutti_batch").set_bool_value(true);
  }

  void describe_collective(Node& node, const Comm& comm, const RankCall& call) const {
    const Collective written = simulated_form(comm.op);
    const Count bytes = evened(workload_, comm, warnings_).in_elems * bytes_of(comm.dtype);
    add_attribute(node, "comm_type").set_int64_value(std::ranges::find(collectives, written) - collectives.begin());
    add_attribute(node, "comm_size").set_int64_value(comm.op == Collective::barrier ? bytes_of(DType::fp32) : bytes);
    if (has_root(comm.op)) add_attribute(node, "tutti_root").set_int64_value(call.peer_rank);
    if (comm.op == Collective::all_to_all && !call.send_elems.empty()) {
      add_attribute(node, "tutti_send").set_text_value(to_json(Value::array_of(call.send_elems), -1));
      add_attribute(node, "tutti_recv").set_text_value(to_json(Value::array_of(call.recv_elems), -1));
    }
    if (comm.op == Collective::broadcast) warnings_.add("ASTRA-sim does not simulate a broadcast's traffic");
    if (written == comm.op) return;
    add_attribute(node, "tutti_op").set_text_value(std::string(name_of(comm.op)));
    warnings_.add(fmt::format("ASTRA-sim cannot run a {}, so it is written as {}", name_of(comm.op), name_of(written)));
  }

  void write_call(const Comm& comm, std::string_view label) {
    const RankCall call = call_of_rank(workload_, comm, rank_);
    const bool lone_transfer = is_point_to_point(comm.op) && !comm.batch_continues && batch_.empty();
    Ids& stream = streams_[{comm.group, lone_transfer ? call.peer_position : -1}];
    Ids needs = frontier_;
    append(needs, stream);
    if (comm.after != no_slot) append(needs, slots_[comm.after]);
    Node& node = begin_node(Node::COLLECTIVE, label.empty() ? name_of(comm.op) : label, std::move(needs));
    if (is_point_to_point(comm.op)) {
      describe_transfer(node, comm, call);
    } else {
      describe_collective(node, comm, call);
    }
    add_attribute(node, "pg_name").set_text_value(std::to_string(groups_.of(comm, rank_)));
    add_attribute(node, "tutti_group").set_text_value(plain_word(workload_.groups[comm.group].name));
    add_attribute(node, "tutti_dtype").set_text_value(std::string(name_of(comm.dtype)));
    emit(node);

    if (!comm.buffered) batch_.push_back(last_id_);  // Nothing waits for a buffered send.
    if (comm.batch_continues || batch_.empty()) return;
    stream = std::exchange(batch_, {});
    if (comm.slot == no_slot) {
      frontier_ = stream;
    } else {
      append(slots_[comm.slot], stream);
    }
  }

  const Workload& workload_;
  Count rank_;
  const GroupNumbers& groups_;
  std::ostream& out_;
  Warnings& warnings_;
  Node node_;
  std::uint64_t last_id_ = 0;
  std::optional<Work> work_;
  double carried_us_ = 0;
  Ids frontier_;  ///< What the compute stream has reached.
  Ids batch_;
  std::map<std::pair<GroupId, Count>, Ids> streams_;
  std::map<Slot, Ids> slots_;
};

}  // namespace
}  // namespace tutti::chakra

namespace tutti {

void write_chakra(const Workload& workload, const std::string& folder, const Cluster* cluster, Warnings& warnings) {
  require_writable_size(workload, workload.ranks / std::ssize(workload.programs));
  const GroupNumbers groups(workload);
  KernelTimes times(workload, cluster, warnings);
  std::vector<FolderFile> files;
  files.reserve(workload.ranks);
  for (Count rank = 0; rank < workload.ranks; ++rank) {
    files.push_back({fmt::format("workload.{}.et", rank), [&, rank](std::ostream& out) {
                       chakra::GraphWriter(workload, rank, groups, out, warnings).write(times);
                     }});
  }
  files.push_back({std::string(group_file), [&](std::ostream& out) { groups.write(out); }});
  write_folder(folder, files, ".et");
  warnings.add("Chakra holds one step, without set-up, memory or the host's time");
}

}  // namespace tutti
