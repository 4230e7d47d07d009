#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <queue>

#include "chakra.pb.h"
#include "io/fields.hpp"
#include "io/limits.hpp"
#include "traces/chakra/chakra.hpp"
#include "traces/readers.hpp"

namespace tutti::chakra {
namespace {

/// Messages that each follow their length.
class MessageStream {
 public:
  explicit MessageStream(Input& input) : input_(input), place_{input.source(), -1, "node"} {}

  const Place& place() const { return place_; }

  /// False at the end.
  bool read(google::protobuf::MessageLite& message) {
    if (piece_.empty()) piece_ = input_.next();
    if (piece_.empty()) return false;
    ++place_.number;
    std::size_t length = 0;
    for (unsigned shift = 0, byte = 0x80; byte >= 0x80; shift += 7) {
      byte = static_cast<unsigned char>(take(1)[0]);
      length |= std::size_t{byte & 0x7FU} << shift;
      if (shift > 28 || length > limits::string_bytes)
        place_.reject("its length is past the limit; the file is damaged");
    }
    if (!message.ParseFromString(take(length))) place_.reject("is not a valid Chakra message");
    return true;
  }

 private:
  const std::string& take(std::size_t count) {
    taken_.clear();
    while (taken_.size() < count) {
      if (piece_.empty()) piece_ = input_.next();
      if (piece_.empty()) place_.reject("the file is cut short");
      const std::string_view part = piece_.substr(0, count - taken_.size());
      taken_ += part;
      piece_.remove_prefix(part.size());
    }
    return taken_;
  }

  Input& input_;
  Place place_;
  std::string_view piece_;
  std::string taken_;
};

/// Writers disagree on the integer types, so any will do.
Value value_of(const Attribute& attribute) {
  switch (attribute.value_case()) {
    case Attribute::kTextValue:
      return std::string(attribute.text_value());
    case Attribute::kBoolValue:
      return attribute.bool_value() ? 1 : 0;
    case Attribute::VALUE_NOT_SET:
      return {};
    default:  // The others read as 0.
      return Count{attribute.int32_value()} + attribute.int64_value() + attribute.uint32_value() +
             static_cast<Count>(attribute.uint64_value()) + attribute.sint32_value() + attribute.sint64_value() +
             attribute.fixed32_value() + static_cast<Count>(attribute.fixed64_value()) + attribute.sfixed32_value() +
             attribute.sfixed64_value();
  }
}

struct Task {
  std::uint64_t id = 0;
  std::vector<std::uint64_t> data_needs;
  std::vector<std::uint64_t> control_needs;
  std::optional<TraceEntry> entry;
  bool on_host = false;
};

class GraphReader {
 public:
  explicit GraphReader(Input& input) : messages_(input) { part_.source = input.source(); }

  RankTrace read() {
    Metadata metadata;
    messages_.read(metadata);
    for (Node node; messages_.read(node);) {
      if (std::ssize(tasks_) >= limits::values)
        messages_.place().reject(fmt::format("past the limit of {} nodes", limits::values));
      tasks_.push_back(task_of(node));
    }
    list_in_order();
    return std::move(part_);
  }

 private:
  Task task_of(const Node& node) {
    Value::Object members;
    for (const Attribute& attribute : node.attributes()) members.emplace_back(attribute.name(), value_of(attribute));
    const Value object = std::move(members);
    const Fields attributes(object, messages_.place());
    Task task{node.id(),
              {node.data_dependencies().begin(), node.data_dependencies().end()},
              {node.control_dependencies().begin(), node.control_dependencies().end()},
              std::nullopt,
              attributes.text("is_cpu_op") == "1"};
    const bool communicates =
        node.type() == Node::SEND || node.type() == Node::RECEIVE || node.type() == Node::COLLECTIVE;
    if (communicates && !task.on_host) task.entry = call_of(node, attributes);
    if (node.type() >= Node::MEMORY_LOAD && node.type() <= Node::COMPUTE) task.entry = work_of(node, attributes);
    if (task.entry) task.entry->label = part_.keep(node.name());
    device_computes_ = device_computes_ || (task.entry && !communicates && !task.on_host);
    return task;
  }

  std::optional<TraceEntry> work_of(const Node& node, const Fields& attributes) {
    TraceEntry work{.kind = TraceEntry::Kind::compute, .seconds = static_cast<double>(node.duration_us()) / 1e6};
    if (node.duration_us() > 0) return work;
    const Count flops = attributes.count_or("num_ops", std::numeric_limits<Count>::max(), 0);
    const Count bytes = attributes.count_or("tensor_size", std::numeric_limits<Count>::max(), 0);
    if (flops == 0 && bytes == 0) return {};
    const Count side = std::llround(std::cbrt(static_cast<double>(flops) / 2));
    work.detail = static_cast<std::uint32_t>(part_.kernels.size());
    part_.kernels.push_back(flops > 0 ? Kernel(Matmul{side, side, side}) : ElementwiseKernel{bytes});
    return work;
  }

  TraceEntry call_of(const Node& node, const Fields& attributes) {
    Collective op = node.type() == Node::SEND ? Collective::send : Collective::recv;
    if (node.type() == Node::COLLECTIVE) {
      op = collectives.at(attributes.count("comm_type", std::ssize(collectives) - 1));
      op = find_collective(attributes.text("tutti_op")).value_or(op);
    }
    const Count bytes = op == Collective::barrier ? 0 : attributes.count("comm_size", limits::call_bytes);
    TraceEntry call = call_of_input_bytes(op, bytes, find_dtype(attributes.text("tutti_dtype")));
    const std::string group = attributes.text("pg_name");
    call.group = group.empty() || group == "0" ? part_.world_group() : part_.group(group);
    part_.groups[call.group].description = attributes.text("tutti_group");
    const std::string_view peer = op == Collective::send   ? "comm_dst"
                                  : op == Collective::recv ? "comm_src"
                                                           : "tutti_root";
    call.peer = attributes.count_or(peer, limits::ranks - 1, unlisted);
    if (call.peer != unlisted) call.peer_is = TraceEntry::Peer::rank;
    if (is_point_to_point(op)) {
      part_.rank = attributes.count_or(op == Collective::send ? "comm_src" : "comm_dst", limits::ranks - 1, part_.rank);
      call.batch_continues = attributes.text("tutti_batch") == "1";
    }
    if (op == Collective::all_to_all) {
      part_.set_splits(call, attributes.counts("tutti_send", limits::call_bytes),
                       attributes.counts("tutti_recv", limits::call_bytes));
    }
    if (node.duration_us() > 0) call.seconds = static_cast<double>(node.duration_us()) / 1e6;
    return call;
  }

  /// The tasks that each one needs, by index. Control edges point at a PyTorch operator's parent, so they count only in
  /// a file without data edges.
  std::vector<std::vector<std::size_t>> needs() const {
    std::map<std::uint64_t, std::size_t> index_of;
    for (std::size_t i = 0; i < tasks_.size(); ++i) index_of.emplace(tasks_[i].id, i);
    const bool by_data = std::ranges::any_of(tasks_, [](const Task& task) { return !task.data_needs.empty(); });
    std::vector<std::vector<std::size_t>> all(tasks_.size());
    for (std::size_t i = 0; i < tasks_.size(); ++i) {
      for (const std::uint64_t id : by_data ? tasks_[i].data_needs : tasks_[i].control_needs) {
        if (const auto found = index_of.find(id); found != index_of.end() && found->second != i)
          all[i].push_back(found->second);
      }
    }
    return all;
  }

  /// In the file's order, as far as the edges allow.
  void list_in_order() {
    const std::vector<std::vector<std::size_t>> needed = needs();
    std::vector<std::vector<std::size_t>> needed_by(tasks_.size());
    std::vector<std::size_t> open_needs(tasks_.size());
    std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
    for (std::size_t i = 0; i < tasks_.size(); ++i) {
      for (const std::size_t need : needed[i]) needed_by[need].push_back(i);
      open_needs[i] = needed[i].size();
      if (open_needs[i] == 0) ready.push(i);
    }
    while (!ready.empty()) {
      const std::size_t next = ready.top();
      ready.pop();
      list(next, needed[next]);
      for (const std::size_t follower : needed_by[next]) {
        if (--open_needs[follower] == 0) ready.push(follower);
      }
    }
    if (const auto stuck = std::ranges::find_if(open_needs, [](std::size_t open) { return open > 0; });
        stuck != open_needs.end()) {
      Place{part_.source, stuck - open_needs.begin() + 1, "node"}.reject("its dependencies form a cycle");
    }
    for (TraceEntry& entry : part_.entries) {
      if (entry.is_call() && in_flight_.contains(entry.request)) entry.request = TraceEntry::never_awaited;
    }
  }

  /// Every call is posted, and waited for before the first task that needs it.
  void list(std::size_t index, const std::vector<std::size_t>& needed) {
    std::optional<TraceEntry>& entry = tasks_[index].entry;
    const bool is_call = entry && entry->is_call();
    for (const std::size_t need : needed) {
      const std::optional<TraceEntry>& earlier = tasks_[need].entry;
      if (!earlier || !earlier->is_call()) continue;
      // Calls of one group run in order without a wait, unless this edge alone holds the later one back.
      if (is_call && needed.size() > 1 && entry->group == earlier->group && !is_point_to_point(entry->op)) continue;
      if (in_flight_.erase(earlier->request) > 0) part_.add_wait(earlier->request);
    }
    if (is_call) {
      const bool joins = !part_.entries.empty() && part_.entries.back().batch_continues;
      entry->request = joins ? part_.entries.back().request : static_cast<Count>(index);
      in_flight_.insert(entry->request);
    }
    if (entry && !(tasks_[index].on_host && device_computes_)) part_.entries.push_back(*entry);
  }

  MessageStream messages_;
  RankTrace part_;
  std::deque<Task> tasks_;
  std::set<Count> in_flight_;
  bool device_computes_ = false;
};

}  // namespace
}  // namespace tutti::chakra

namespace tutti {

Parts read_chakra(Input& input, const ImportOptions& /*options*/, Warnings& /*warnings*/) {
  return one_part(chakra::GraphReader(input).read());
}

}  // namespace tutti
