#include <fmt/core.h>

#include <algorithm>

#include "io/json.hpp"
#include "io/json_reader.hpp"
#include "io/limits.hpp"
#include "logs/op_names.hpp"
#include "traces/pytorch/c10d.hpp"
#include "traces/readers.hpp"

namespace tutti::pytorch {
namespace {

constexpr std::string_view record_name = "record_param_comms";
constexpr std::string_view groups_name = "## process_group:init ##";

bool has_wanted_inputs(std::string_view name) {
  return name == record_name || name == groups_name || name.starts_with("c10d::");
}

/// A tensor is [id, storage, offset, elements, bytes per element, device], and lists of them nest.
Count elems_of_tensors(const Value& value, const Place& place) {
  constexpr std::size_t elements_at = 3;
  if (!value.is_array()) return 0;
  const Value::Array& items = value.as_array();
  if (items.size() > elements_at && !items[0].is_array()) {
    return place.count(items[elements_at].to_text(), "a tensor's size", limits::call_bytes);
  }
  Count elems = 0;
  for (const Value& item : items) elems = std::min(elems + elems_of_tensors(item, place), limits::call_bytes + 1);
  return elems;
}

Argument traced_argument(const Value& value, std::string_view type, const Place& place) {
  Argument argument;
  if (contains(type, "Tensor(")) {
    const std::string_view element = text_before(text_after(type, "Tensor("), ")");
    argument.dtype = find_foreign_dtype(element);
    if (argument.dtype) argument.elems = elems_of_tensors(value, place);
  } else if (value.is_integer()) {
    argument.number = value.as_count();
  } else if (type.starts_with("GenericList[Int") && value.is_array()) {
    const auto natural = [](const Value& item) { return item.is_integer() && item.as_count() >= 0; };
    if (std::ranges::all_of(value.as_array(), natural))
      argument.numbers = counts_in(value, "a split", limits::call_bytes, place);
  }
  return argument;
}

struct Node {
  enum class Kind : std::uint8_t { step, record, wait, c10d };
  Kind kind = Kind::step;
  Count id = 0;
  Count parent = unlisted;
  TraceEntry entry;
};

class ExecutionTraceReader {
 public:
  explicit ExecutionTraceReader(Warnings& warnings) : warnings_(warnings) {}

  RankTrace read(Input& input) {
    part_.source = input.source();
    read_json(input, [this](const JsonNode& root) {
      root.members([this](const JsonNode& member) {
        if (member.key() == "nodes") member.items([this](const JsonNode& node) { read_node(node); });
      });
    });
    list_nodes();
    return std::move(part_);
  }

 private:
  static constexpr Count largest_id = std::numeric_limits<Count>::max();

  void read_node(const JsonNode& node) {
    name_.clear();
    members_.clear();
    place_ = node.place();
    node.members([this](const JsonNode& member) { read_node_member(member); }, [this] { end_node(); });
  }

  void read_node_member(const JsonNode& member) {
    const std::string_view key = member.key();
    const bool structural = key == "id" || key == "ctrl_deps" || key == "parent";
    const bool inputs = key == "inputs" || key == "input_types" || key == "attrs";
    if (key == "name") name_ = member.text();
    if (structural || (inputs && (name_.empty() || has_wanted_inputs(name_)))) member.keep_in(members_);
  }

  void end_node() {
    has_gloo_ = has_gloo_ || name_.starts_with("gloo:");
    if (has_wanted_inputs(name_) || name_.starts_with("ProfilerStep#")) take(Fields(std::move(members_), place_));
  }

  void take(const Fields& fields) {
    Node node{.id = fields.count("id", largest_id),
              .parent = fields.count_or("ctrl_deps", largest_id, fields.count_or("parent", largest_id, unlisted))};
    if (!has_wanted_inputs(name_)) return nodes_.push_back(node);
    const Value* inputs = fields.find("inputs");
    if (inputs == nullptr) fields.place().reject("the node has no inputs");
    const Fields nested(*inputs, fields.place());
    const Value::Array& values = inputs->is_array() ? inputs->as_array() : nested.items("values");
    const Value::Array& types = inputs->is_array() ? fields.items("input_types") : nested.items("types");
    if (values.size() != types.size()) fields.place().reject("the node's inputs and their types differ in number");
    if (name_ == groups_name) return declare_groups(values.empty() ? "" : values[0].to_text(), fields.place());

    std::vector<Argument> arguments;
    arguments.reserve(values.size());
    for (std::size_t i = 0; i < values.size(); ++i)
      arguments.push_back(traced_argument(values[i], types[i].to_text(), fields.place()));
    if (name_ == record_name) return take_record(node, fields, values, arguments);
    const std::optional<Collective> op = op_of_name(name_, part_, warnings_);
    if (!op) return;
    node.kind = Node::Kind::c10d;
    node.entry = c10d_call(*op, arguments, part_);
    node.entry.label = part_.keep(name_);
    nodes_.push_back(node);
  }

  /// PyTorch cuts this text at a fixed length, so it is read group by group.
  void declare_groups(std::string_view text, const Place& place) {
    for (std::size_t end = text.find('}'); end != std::string_view::npos; end = text.find('}')) {
      const std::string_view config = text.substr(0, end + 1);
      text.remove_prefix(end + 1);
      if (!contains(config, "{")) continue;
      const std::string where = fmt::format("{}: line {}: the list of groups", place.source, place.number);
      declare_group(part_, Fields(parse_json(config.substr(config.find('{')), where), place));
    }
  }

  /// The inputs are tensors, sequence number, group, peer, name, two splits, first rank, stride and size; the first
  /// and the last three may be absent. Attributes repeat them in later versions, and add the output's size.
  void take_record(Node node, const Fields& fields, const Value::Array& values,
                   const std::vector<Argument>& arguments) {
    const Place& place = fields.place();
    const auto name_at = static_cast<std::size_t>(std::ranges::find_if(values, &Value::is_string) - values.begin());
    if (name_at < 3 || name_at + 2 >= values.size()) place.reject("record_param_comms lacks some of its inputs");
    const auto number_at = [&](std::size_t i) {
      return i < values.size() ? std::min(arguments[i].number, limits::ranks) : unlisted;
    };
    const auto first_of = [](const Value& value) {
      return value.is_array() && !value.as_array().empty() ? value.as_array()[0] : value;
    };
    const Value& group = values[name_at - 2];
    const std::string key = first_of(group).to_text() + '/' + first_of(values[name_at - 3]).to_text();
    const std::string& name = values[name_at].as_string();
    node.entry.request = requests_.try_emplace(key, std::ssize(requests_)).first->second;
    node.kind = name == "wait" ? Node::Kind::wait : Node::Kind::record;
    if (name == "wait") return nodes_.push_back(node);
    const std::optional<Collective> op = op_of_name(name, part_, warnings_);
    if (!op) return;

    TraceEntry& call = node.entry;
    call.op = *op;
    call.label = part_.keep(name);
    const Count size = std::max<Count>(number_at(name_at + 5), 0);
    const bool described = group.is_array() && group.as_array().size() > 1;
    const bool is_new = !part_.group_index.contains(first_of(group).to_text());
    call.group = note_group(
        part_, first_of(group).to_text(), described ? group.as_array()[1].to_text() : "", size,
        is_new ? strided_members(number_at(name_at + 3), number_at(name_at + 4), size) : std::vector<Count>());
    call.peer = number_at(name_at - 1);
    if (call.peer >= 0) call.peer_is = TraceEntry::Peer::position;
    if (*op == Collective::all_to_all)
      part_.set_splits(call, arguments[name_at + 1].numbers, arguments[name_at + 2].numbers);
    if (*op != Collective::barrier) set_sizes(call, arguments[0], fields);
    nodes_.push_back(node);
  }

  static void set_sizes(TraceEntry& call, const Argument& tensors, const Fields& fields) {
    Value attributes = Value::object();
    for (const Value& attribute : fields.items("attrs")) {
      const Fields pair(attribute, fields.place());
      const std::string name = pair.text("name");
      if (pair.find("value") != nullptr && (name == "dtype" || name.ends_with("_msg_nelems")))
        attributes.set(name, *pair.find("value"));
    }
    const Fields stated(attributes, fields.place());
    const std::optional<DType> dtype = tensors.dtype ? tensors.dtype : find_foreign_dtype(stated.text("dtype"));
    if (!dtype) fields.place().reject("record_param_comms has no tensor of a known element type");
    call.dtype = *dtype;
    call.in_elems = stated.count_or("in_msg_nelems", limits::call_bytes, tensors.elems);
    call.out_elems = stated.count_or("out_msg_nelems", limits::call_bytes, unlisted);
  }

  void list_nodes() {
    std::sort(nodes_.begin(), nodes_.end(), [](const Node& a, const Node& b) { return a.id < b.id; });
    std::set<Count> parents_of_records;
    for (const Node& node : nodes_) {
      if (node.kind == Node::Kind::record) parents_of_records.insert(node.parent);
    }
    GroupGuesser groups(part_);
    Count last_record = unlisted;
    for (; !nodes_.empty(); nodes_.pop_front()) {
      Node& node = nodes_.front();
      if (node.kind == Node::Kind::step) part_.step_starts.push_back(part_.entries.size());
      if (node.kind == Node::Kind::wait) part_.add_wait(node.entry.request);
      if (node.kind == Node::Kind::record && (last_record == unlisted || node.parent != last_record)) {
        part_.entries.push_back(node.entry);
        last_record = node.id;
      }
      if (node.kind == Node::Kind::c10d &&
          (parents_of_records.empty() || (has_gloo_ && !parents_of_records.contains(node.id)))) {
        node.entry.group = groups.group_of(node.entry);
        part_.entries.push_back(node.entry);
      }
    }
    part_.block_unawaited_calls();
  }

  // Of the node being read.
  std::string name_;
  Value::Object members_;
  Place place_;

  Warnings& warnings_;
  RankTrace part_;
  std::deque<Node> nodes_;
  std::map<std::string, Count> requests_;
  bool has_gloo_ = false;
};

}  // namespace
}  // namespace tutti::pytorch

namespace tutti {

Parts read_execution_trace(Input& input, const ImportOptions& /*options*/, Warnings& warnings) {
  return one_part(pytorch::ExecutionTraceReader(warnings).read(input));
}

}  // namespace tutti
