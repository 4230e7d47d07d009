#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "io/json_reader.hpp"
#include "io/limits.hpp"
#include "logs/op_names.hpp"
#include "traces/pytorch/c10d.hpp"
#include "traces/pytorch/kineto_calls.hpp"
#include "traces/pytorch/overlap.hpp"
#include "traces/readers.hpp"

namespace tutti::pytorch {
namespace {

enum class EventKind : std::uint8_t { other, step, record, c10d, gloo, nccl, nccl_kernel, kernel, host_op };

[[gnu::flatten]] EventKind kind_of_event(std::string_view name, std::string_view category) {
  if (category == "kernel" || category == "Kernel") {
    return name.starts_with("nccl") || name.starts_with("void nccl") ? EventKind::nccl_kernel : EventKind::kernel;
  }
  if (category == "gpu_memcpy" || category == "gpu_memset") return EventKind::kernel;
  if (category == "gpu_user_annotation" || category == "python_function") return EventKind::other;
  if (name.starts_with("aten::")) return EventKind::host_op;
  if (name == "record_param_comms") return EventKind::record;
  if (name.starts_with("c10d::")) return EventKind::c10d;
  if (name.starts_with("gloo:")) return EventKind::gloo;
  if (name.starts_with("nccl:")) return EventKind::nccl;
  return name.starts_with("ProfilerStep#") ? EventKind::step : EventKind::other;
}

constexpr bool needs_arguments(EventKind kind) { return kind >= EventKind::record && kind <= EventKind::nccl_kernel; }

bool is_wanted_argument(std::string_view key) {
  return !key.empty() &&
         ((key[0] >= 'A' && key[0] <= 'Z' && key != "Input Strides") || key == "dtype" || key == "external id");
}

struct Event {
  std::string name;
  std::string category;
  Value::Object arguments;
  Place place;
  double start_us = 0;
  double duration_us = 0;
  bool complete = false;
};

std::vector<Argument> kineto_arguments(const Fields& event) {
  const Value::Array& types = event.items("Input type");
  const Value::Array& shapes = event.items("Input Dims");
  const Value::Array& values = event.items("Concrete Inputs");
  std::vector<Argument> arguments(std::min(types.size(), shapes.size()));
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string type = types[i].to_text();
    const std::string value = i < values.size() ? values[i].to_text() : "";
    Argument& argument = arguments[i];
    if (type == "Scalar") {
      argument.number = parse_count(value).value_or(unlisted);
    } else if (type == "ScalarList") {
      if (!contains(value, "-")) argument.numbers = counts_in(value, "a split", limits::call_bytes, event.place());
    } else if (!type.empty()) {
      argument.dtype = find_foreign_dtype(type);
      if (argument.dtype || shapes[i] != Value::Array()) argument.elems = elems_of_shapes(shapes[i], event.place());
    }
  }
  return arguments;
}

class KinetoReader {
 public:
  explicit KinetoReader(Warnings& warnings) : warnings_(warnings) {}

  RankTrace read(Input& input) {
    part_.source = input.source();
    read_json(input, [this](const JsonNode& root) {
      if (root.is_list()) return read_events(root);
      root.members([this](const JsonNode& member) { read_member(member); });
    });
    std::deque<TimedCall> calls = joined_calls(std::move(signs_), base_s_ + (origin_us_.value_or(0) / 1e6), part_);
    // Where kernels were traced, the host's operators only launch them.
    if (!kernels_.empty()) host_ops_ = std::exchange(kernels_, {});
    list_timed_calls(std::move(calls), std::move(host_ops_), std::move(steps_), part_);
    return std::move(part_);
  }

 private:
  void read_member(const JsonNode& member) {
    const std::string_view key = member.key();
    if (key == "traceEvents") {
      read_events(member);
    } else if (key == "host_name") {
      part_.host = member.text();
    } else if (key == "baseTimeNanoseconds") {
      base_s_ = member.number() / 1e9;
    } else if (key == "distributedInfo") {
      member.whole([this](const Value& value, const Place& place) {
        const Fields info(value, place);
        part_.rank = info.count_or("rank", limits::ranks - 1, unlisted);
        part_.world = info.count_or("world_size", limits::ranks, 0);
        for (const Value& config : info.items("pg_config")) declare_group(part_, {config, place});
      });
    }
  }

  void read_events(const JsonNode& list) {
    list.items([this](const JsonNode& item) {
      event_.name.clear();
      event_.category.clear();
      event_.arguments.clear();
      event_.place = item.place();
      event_.start_us = event_.duration_us = 0;
      event_.complete = false;
      item.members([this](const JsonNode& member) { read_event_member(member, event_); }, [this] { take(event_); });
    });
  }

  [[gnu::flatten]] static void read_event_member(const JsonNode& member, Event& event) {
    const std::string_view key = member.key();
    if (key == "name") {
      event.name = member.text();
    } else if (key == "cat") {
      event.category = member.text();
    } else if (key == "ph") {
      event.complete = member.text() == "X";
    } else if (key == "ts") {
      event.start_us = member.number();
    } else if (key == "dur") {
      event.duration_us = member.number();
    } else if (key == "args" && member.is_object() &&
               (event.name.empty() || event.name.starts_with("nccl") ||
                needs_arguments(kind_of_event(event.name, event.category)))) {
      member.members([&event](const JsonNode& argument) {
        if (is_wanted_argument(argument.key())) argument.keep_in(event.arguments);
      });
    }
  }

  void take(Event& event) {
    constexpr double latest_us = 1e19;
    const EventKind kind = kind_of_event(event.name, event.category);
    if (!event.complete || kind == EventKind::other) return;
    if (std::abs(event.start_us) > latest_us || event.duration_us > latest_us)
      event.place.reject("ts or dur is out of range");
    // Times count from the first event, because seconds since 1970 leave a double too few digits.
    if (!origin_us_) origin_us_ = event.start_us;
    const double start_s = (event.start_us - *origin_us_) / 1e6;
    const Interval time{start_s, start_s + (std::max(event.duration_us, 0.0) / 1e6)};
    if (kind == EventKind::step) steps_.push_back(time);
    if (kind == EventKind::kernel) kernels_.push_back(time);
    if (kind == EventKind::host_op) take_host_op(time);
    if (!needs_arguments(kind)) return;
    const Value record(std::exchange(event.arguments, {}));
    const Fields arguments(record, event.place);
    if (kind == EventKind::record) take_record(arguments, time, signs_.records);
    if (kind == EventKind::c10d) take_operator(event.name, arguments, time);
    if (kind == EventKind::gloo || kind == EventKind::nccl) take_annotation(event.name, arguments, time);
    if (kind == EventKind::gloo) signs_.has_gloo = true;
    if (kind == EventKind::nccl_kernel) {
      signs_.nccl_kernels.push_back({time, id_of(arguments)});
      if (signs_.records.empty()) take_record(arguments, time, signs_.kernel_records);
    }
  }

  static Count id_of(const Fields& arguments) {
    constexpr Count largest = std::numeric_limits<Count>::max();
    return arguments.count_or("External id", largest, arguments.count_or("external id", largest, unlisted));
  }

  void take_host_op(Interval time) {
    const bool nested =
        !host_ops_.empty() && time.start_s >= host_ops_.back().start_s && time.end_s <= host_ops_.back().end_s;
    if (!nested && kernels_.empty()) host_ops_.push_back(time);
  }

  void take_record(const Fields& record, Interval time, std::deque<Launch>& launches) {
    const std::string name = record.text("Collective name");
    const std::optional<Collective> op = name.empty() ? std::nullopt : op_of_name(name, part_, warnings_);
    if (!op) return;
    TraceEntry call{.op = *op, .group = group_of_record(record), .label = part_.keep(name)};
    if (*op != Collective::barrier) {
      const std::optional<DType> dtype = find_foreign_dtype(record.text("dtype"));
      if (!dtype)
        record.place().reject(fmt::format("dtype is \"{:.40}\", which is no element type", record.text("dtype")));
      call.dtype = *dtype;
      call.in_elems = record.count_or("In msg nelems", limits::call_bytes, unlisted);
      call.out_elems = record.count_or("Out msg nelems", limits::call_bytes, unlisted);
    }
    if (*op == Collective::all_to_all) {
      part_.set_splits(call, record.counts("In split size", limits::call_bytes),
                       record.counts("Out split size", limits::call_bytes));
    }
    if (is_point_to_point(*op)) {
      call.peer = record.count_or(*op == Collective::send ? "Dst Rank" : "Src Rank", limits::ranks, unlisted);
      if (call.peer != unlisted) call.peer_is = TraceEntry::Peer::rank;
    } else {
      call.sequence = record.count_or("Seq", std::numeric_limits<Count>::max(), unlisted);
    }
    launches.push_back({call, time, id_of(record)});
  }

  std::uint32_t group_of_record(const Fields& record) {
    const Count size = record.count_or("Group size", limits::ranks, 0);
    const Count first = record.count_or("Global rank start", limits::ranks, unlisted);
    const Count stride = record.count_or("Global rank stride", limits::ranks, unlisted);
    std::string name = record.text("Process Group Name");
    if (name.empty()) name = fmt::format("size{}", size) + (stride > 0 ? fmt::format("-stride{}", stride) : "");
    if (const auto known = part_.group_index.find(name); known != part_.group_index.end()) {
      if (!part_.groups[known->second].members.empty()) return known->second;
    }
    std::vector<Count> members = strided_members(first, stride, size);
    if (members.empty()) members = record.counts("Process Group Ranks", limits::ranks - 1);
    return note_group(part_, name, record.text("Process Group Description"), size, std::move(members));
  }

  void take_operator(std::string_view name, const Fields& event, Interval time) {
    const std::optional<Collective> op = op_of_name(name, part_, warnings_);
    if (!op) return;
    const std::vector<Argument> arguments = kineto_arguments(event);
    Launch launch{c10d_call(*op, arguments, part_), time, id_of(event)};
    launch.call.label = part_.keep(name);
    launch.typed = *op == Collective::barrier ||
                   std::ranges::any_of(arguments, [](const Argument& argument) { return argument.dtype.has_value(); });
    signs_.operators.push_back(launch);
  }

  void take_annotation(std::string_view name, const Fields& event, Interval time) {
    const std::optional<Collective> op = find_foreign_collective(text_before(text_after(name, ":"), " "));
    if (!op) return;
    Run run{.time = time, .id = id_of(event), .op = *op, .only_launches = name.starts_with("nccl:")};
    if (const std::vector<Argument> arguments = kineto_arguments(event); !arguments.empty()) {
      run.elems = arguments[0].elems;
      run.dtype = arguments[0].dtype;
    }
    signs_.annotations.push_back(run);
  }

  Warnings& warnings_;
  Event event_;  ///< The one being read.
  RankTrace part_;
  CallSigns signs_;
  std::deque<Interval> kernels_;
  std::deque<Interval> host_ops_;
  std::vector<Interval> steps_;
  std::optional<double> origin_us_;
  double base_s_ = 0;
};

}  // namespace
}  // namespace tutti::pytorch

namespace tutti {

Parts read_kineto(Input& input, const ImportOptions& /*options*/, Warnings& warnings) {
  return one_part(pytorch::KinetoReader(warnings).read(input));
}

}  // namespace tutti
