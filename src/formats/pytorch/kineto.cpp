// One NCCL call appears as a c10d:: operator, a record_param_comms inside that, an annotation and a kernel. One Gloo
// call appears as a c10d:: operator and an annotation on a worker thread. Each is listed once, from the event that
// says most, with the duration of the kernel or the annotation.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "formats/listing/readers.hpp"
#include "formats/op_names.hpp"
#include "formats/pytorch/c10d.hpp"
#include "formats/pytorch/overlap.hpp"
#include "formats/text/json_stream.hpp"
#include "formats/text/limits.hpp"

namespace tutti::pytorch {
namespace {

enum class EventKind : std::uint8_t { other, step, record, c10d, gloo, nccl, nccl_kernel, kernel, host_op };

EventKind kind_of_event(std::string_view name, std::string_view category) {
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
  Value arguments;
  double start_us = 0;
  double duration_us = 0;
  bool complete = false;
};

/// A call as the host made it.
struct Launch {
  ListedEntry call;
  Interval time;
  Count id = unlisted;
  bool typed = true;
};

/// A call as a kernel or a back end's thread ran it.
struct Run {
  Interval time;
  Count id = unlisted;
  Count elems = unlisted;
  Collective op = Collective::barrier;
  std::optional<DType> dtype;
  bool taken = false;
  bool only_launches = false;  ///< NCCL's annotation ends when the kernel is queued.
};

template <typename Events>
void sort_by_start(Events& events) {
  // An enclosing event comes before what starts with it.
  std::sort(events.begin(), events.end(), [](const auto& a, const auto& b) {
    return a.time.start_s != b.time.start_s ? a.time.start_s < b.time.start_s : a.time.end_s > b.time.end_s;
  });
}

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
  KinetoReader(Input& input, Warnings& warnings) : json_(input), warnings_(warnings) { part_.source = input.source(); }

  RankListing read() {
    if (json_.peek() == '[') {
      read_events();
    } else {
      json_.members([&](std::string_view key) { read_member(key); });
    }
    json_.finish();
    std::deque<TimedCall> calls = joined_calls();
    // Where kernels were traced, the host's operators only launch them.
    if (!kernels_.empty()) host_ops_ = std::exchange(kernels_, {});
    list_timed_calls(std::move(calls), std::move(host_ops_), std::move(steps_), part_);
    return std::move(part_);
  }

 private:
  void read_member(std::string_view key) {
    if (key == "traceEvents") {
      read_events();
    } else if (key == "host_name") {
      part_.host = json_.scalar();
    } else if (key == "baseTimeNanoseconds") {
      base_s_ = json_.number() / 1e9;
    } else if (key == "distributedInfo") {
      const Place place{part_.source, json_.line()};
      const Value value = json_.value();
      const Fields info(value, place);
      part_.rank = info.count_or("rank", limits::ranks - 1, unlisted);
      part_.world = info.count_or("world_size", limits::ranks, 0);
      for (const Value& config : info.items("pg_config")) declare_group(part_, {config, place});
    } else {
      json_.skip();
    }
  }

  void read_events() {
    Event event;
    json_.items([&] {
      event.name.clear();
      event.category.clear();
      event.start_us = event.duration_us = 0;
      event.complete = false;
      if (!event.arguments.is_null()) event.arguments = {};
      json_.peek();
      const Place place{part_.source, json_.line()};
      json_.members([&](std::string_view key) { read_event_member(key, event); });
      if (event.complete) take(event, place);
    });
  }

  void read_event_member(std::string_view key, Event& event) {
    if (key == "name") {
      event.name = json_.scalar();
    } else if (key == "cat") {
      event.category = json_.scalar();
    } else if (key == "ph") {
      event.complete = json_.scalar() == "X";
    } else if (key == "ts") {
      event.start_us = json_.number();
    } else if (key == "dur") {
      event.duration_us = json_.number();
    } else if (key == "args" && json_.peek() == '{' &&
               (event.name.empty() || event.name.starts_with("nccl") ||
                needs_arguments(kind_of_event(event.name, event.category)))) {
      Value::Object arguments;
      json_.members([&](std::string_view name) {
        if (!is_wanted_argument(name)) return json_.skip();
        arguments.emplace_back(name, Value());
        arguments.back().second = json_.value();
      });
      event.arguments = std::move(arguments);
    } else {
      json_.skip();
    }
  }

  void take(const Event& event, const Place& place) {
    constexpr double latest_us = 1e19;
    const EventKind kind = kind_of_event(event.name, event.category);
    if (kind == EventKind::other) return;
    if (std::abs(event.start_us) > latest_us || event.duration_us > latest_us)
      place.reject("ts or dur is out of range");
    // Times count from the first event, because seconds since 1970 leave a double too few digits.
    if (!origin_us_) origin_us_ = event.start_us;
    const double start_s = (event.start_us - *origin_us_) / 1e6;
    const Interval time{start_s, start_s + (std::max(event.duration_us, 0.0) / 1e6)};
    const Fields arguments(event.arguments, place);
    if (kind == EventKind::step) steps_.push_back(time);
    if (kind == EventKind::kernel) kernels_.push_back(time);
    if (kind == EventKind::host_op) take_host_op(time);
    if (kind == EventKind::record) take_record(arguments, time, records_);
    if (kind == EventKind::c10d) take_operator(event.name, arguments, time);
    if (kind == EventKind::gloo || kind == EventKind::nccl) take_annotation(event.name, arguments, time);
    if (kind == EventKind::gloo) has_gloo_ = true;
    if (kind == EventKind::nccl_kernel) {
      nccl_kernels_.push_back({time, id_of(arguments)});
      if (records_.empty()) take_record(arguments, time, kernel_records_);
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
    ListedEntry call{.op = *op, .group = group_of_record(record), .label = part_.keep(name)};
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
      if (call.peer != unlisted) call.peer_is = ListedEntry::Peer::rank;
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
    operators_.push_back(launch);
  }

  void take_annotation(std::string_view name, const Fields& event, Interval time) {
    const std::optional<Collective> op = find_foreign_collective(text_before(text_after(name, ":"), " "));
    if (!op) return;
    Run run{.time = time, .id = id_of(event), .op = *op, .only_launches = name.starts_with("nccl:")};
    if (const std::vector<Argument> arguments = kineto_arguments(event); !arguments.empty()) {
      run.elems = arguments[0].elems;
      run.dtype = arguments[0].dtype;
    }
    annotations_.push_back(run);
  }

  const Run* kernel_of(Count id) const {
    const auto found =
        std::partition_point(nccl_kernels_.begin(), nccl_kernels_.end(), [&](const Run& run) { return run.id < id; });
    return id != unlisted && found != nccl_kernels_.end() && found->id == id ? &*found : nullptr;
  }

  /// The first free annotation after the launch that is of its operation, and if possible of its size.
  Run* annotation_of(const Launch& launch) {
    constexpr int searched = 16;  // More than a back end has threads to reorder them with.
    while (!annotations_.empty() &&
           (annotations_.front().taken || annotations_.front().time.start_s < launch.time.start_s)) {
      annotations_.pop_front();
    }
    Run* best = nullptr;
    for (auto run = annotations_.begin(); run != annotations_.end() && run - annotations_.begin() < searched; ++run) {
      const bool as_gloo_does = launch.call.op == Collective::reduce_scatter && run->op == Collective::all_reduce;
      if (run->taken || (run->op != launch.call.op && !as_gloo_does)) continue;
      if (run->elems == launch.call.in_elems) return &*run;
      if (best == nullptr) best = &*run;
    }
    return best;
  }

  TimedCall timed(const Launch& launch, const Run* run) const {
    TimedCall result{launch.call, launch.time.start_s, run != nullptr ? run->time.start_s : launch.time.start_s};
    if (run != nullptr) result.call.seconds = run->time.end_s - run->time.start_s;
    result.call.start_s = base_s_ + (origin_us_.value_or(0) / 1e6) + result.start_s;
    return result;
  }

  TimedCall timed_operator(Launch launch, GroupGuesser& groups) {
    Run* annotation = annotation_of(launch);
    if (annotation != nullptr) annotation->taken = true;
    if (!launch.typed && annotation != nullptr && annotation->dtype) {
      launch.call.dtype = *annotation->dtype;
      if (launch.call.in_elems == unlisted && launch.call.out_elems == unlisted)
        launch.call.in_elems = annotation->elems;
    } else if (!launch.typed) {
      launch.call.in_elems = launch.call.out_elems = unlisted;
    }
    launch.call.group = groups.group_of(launch.call);
    const Run* kernel = kernel_of(annotation != nullptr ? annotation->id : launch.id);
    const bool lasts = annotation != nullptr && !annotation->only_launches;
    return timed(launch, kernel == nullptr && lasts ? annotation : kernel);
  }

  /// Old traces have no c10d:: operators, so the back end's annotations are the only sign of a call.
  void launch_annotations() {
    for (const Run& run : annotations_) {
      const ListedEntry call{.op = run.op, .label = part_.keep(name_of(run.op))};
      operators_.push_back({call, run.time, run.id, run.op == Collective::barrier});
    }
  }

  std::deque<TimedCall> joined_calls() {
    if (records_.empty()) records_ = std::move(kernel_records_);
    kernel_records_ = {};
    if (records_.empty() && operators_.empty()) launch_annotations();
    const bool operators_count = has_gloo_ || records_.empty();
    if (!operators_count) annotations_ = {};
    sort_by_start(records_);
    sort_by_start(operators_);
    sort_by_start(annotations_);
    std::sort(nccl_kernels_.begin(), nccl_kernels_.end(), [](const Run& a, const Run& b) { return a.id < b.id; });

    std::deque<TimedCall> calls;
    GroupGuesser groups(part_);
    while (!records_.empty() || !operators_.empty()) {
      if (operators_.empty() ||
          (!records_.empty() && records_.front().time.start_s < operators_.front().time.start_s)) {
        take_next_record(calls);
        continue;
      }
      const Launch launch = operators_.front();
      operators_.pop_front();
      if (records_.empty() || records_.front().time.start_s > launch.time.end_s) {
        if (operators_count) calls.push_back(timed_operator(launch, groups));
      } else if (ListedEntry& call = records_.front().call; call.peer_is == ListedEntry::Peer::unknown) {
        call.peer_is = launch.call.peer_is;
        call.peer = launch.call.peer;
      }
    }
    return calls;
  }

  void take_next_record(std::deque<TimedCall>& calls) {
    const Launch record = records_.front();
    records_.pop_front();
    const Run* kernel = kernel_of(record.id);
    // A barrier records the all-reduce that carries it out too.
    if (record.call.op == Collective::barrier && !records_.empty() &&
        records_.front().time.end_s <= record.time.end_s) {
      kernel = kernel_of(records_.front().id);
      records_.pop_front();
    }
    calls.push_back(timed(record, kernel));
  }

  JsonStream json_;
  Warnings& warnings_;
  RankListing part_;
  std::deque<Launch> records_;
  std::deque<Launch> kernel_records_;  ///< Serve where only the device was traced.
  std::deque<Launch> operators_;
  std::deque<Run> annotations_;
  std::deque<Run> nccl_kernels_;
  std::deque<Interval> kernels_;
  std::deque<Interval> host_ops_;
  std::vector<Interval> steps_;
  std::optional<double> origin_us_;
  double base_s_ = 0;
  bool has_gloo_ = false;
};

}  // namespace
}  // namespace tutti::pytorch

namespace tutti {

Parts read_kineto(Input& input, const Options& /*options*/, Warnings& warnings) {
  return one_part(pytorch::KinetoReader(input, warnings).read());
}

}  // namespace tutti
