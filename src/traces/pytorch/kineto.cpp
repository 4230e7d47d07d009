#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "base/units.hpp"
#include "io/json_reader.hpp"
#include "io/limits.hpp"
#include "traces/pytorch/kineto_arguments.hpp"
#include "traces/pytorch/kineto_calls.hpp"
#include "traces/pytorch/kineto_launches.hpp"
#include "traces/readers.hpp"

namespace tutti::pytorch {
namespace {

enum class EventKind : std::uint8_t {
  other,
  step,
  loading,
  optimizing,
  host_op,
  launch,
  kernel,
  record,
  c10d,
  annotation
};

[[gnu::flatten]] EventKind kind_of_event(std::string_view name, std::string_view category) {
  using enum EventKind;
  if (category == "kernel" || category == "Kernel" || category == "gpu_memcpy" || category == "gpu_memset" ||
      category == "Memcpy" || category == "Memset") {
    return kernel;
  }
  if (category == "cuda_runtime" || category == "cuda_driver" || category == "Runtime")
    return contains(name, "Launch") || contains(name, "Mem") ? launch : other;
  if (category == "gpu_user_annotation" || category == "python_function") return other;
  if (name.starts_with("aten::")) return host_op;
  if (name == "record_param_comms") return record;
  if (name.starts_with("c10d::")) return c10d;
  if (name.starts_with("gloo:") || name.starts_with("nccl:")) return annotation;
  if (name.starts_with("enumerate(DataLoader)#") || name.starts_with("enumerate(DataPipe)#")) return loading;
  if (name.starts_with("Optimizer.step#")) return optimizing;
  return name.starts_with("ProfilerStep#") ? step : other;
}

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
  double correlation = unlisted;
  std::uint32_t thread = 0;  ///< A hash of its name or number.
  bool complete = false;
};

class KinetoReader {
 public:
  KinetoReader(bool in_detail, Warnings& warnings) : in_detail_(in_detail), warnings_(warnings) {}

  Profile read(Input& input) {
    part_.source = input.source();
    read_json(input, [this](const JsonNode& root) {
      if (root.is_list()) return read_events(root);
      root.members([this](const JsonNode& member) { read_member(member); });
    });
    if (profile_.on_device) {
      find_launches(std::move(launches_), signs_.kernels, profile_);
    } else {  // What Gloo's own threads copy is part of a call.
      std::erase_if(profile_.kernels, [this](const ProfiledKernel& kernel) {
        return gloo_threads_.contains(kernel.thread) && !calling_threads_.contains(kernel.thread);
      });
    }
    join_calls(std::move(signs_), base_s_ + (origin_us_.value_or(0) / 1e6), profile_);
    if (profile_.calls.empty()) part_.least_world = 1;
    for (const auto& [name, calls] : unknown_)
      warnings_.add(fmt::format("{}: cannot read {} of {}", part_.source, counted(calls, "call"), name));
    if (!profile_.unread_calls.empty()) {
      warnings_.add(fmt::format("{}: cannot read the operation of {}, of which it has only the time", part_.source,
                                counted(std::ssize(profile_.unread_calls), "call")));
    }
    return std::move(profile_);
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
    } else if (key == "deviceProperties" && member.is_list()) {
      member.whole([this](const Value& devices, const Place& place) {
        if (!devices.as_array().empty()) profile_.device_name = Fields(devices.as_array()[0], place).text("name");
      });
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
      event_.correlation = unlisted;
      event_.complete = false;
      item.members([this](const JsonNode& member) { read_event_member(member); }, [this] { take(); });
    });
  }

  [[gnu::flatten]] void read_event_member(const JsonNode& member) {
    const std::string_view key = member.key();
    if (key == "name") {
      event_.name = member.text();
    } else if (key == "cat") {
      event_.category = member.text();
    } else if (key == "ph") {
      event_.complete = member.text() == "X";
    } else if (key == "tid" && !profile_.on_device) {
      event_.thread = std::hash<std::string_view>()(member.text());
    } else if (key == "ts") {
      event_.start_us = member.number();
    } else if (key == "dur") {
      event_.duration_us = member.number();
    } else if (key == "args" && member.is_object()) {
      read_arguments(member);
    }
  }

  void read_arguments(const JsonNode& arguments) {
    const EventKind kind = kind_of_event(event_.name, event_.category);
    const bool is_named = !event_.name.empty() && !event_.category.empty();  // Its name may come after them.
    const bool keeps = !is_named || kind > EventKind::kernel || is_gemm(kind) ||
                       (kind == EventKind::kernel && known_kernel().call.library != CallKernel::Library::none);
    if (!keeps && kind < EventKind::launch) return;
    arguments.members([this, keeps](const JsonNode& argument) {
      if (argument.key() == "correlation") event_.correlation = argument.number();
      if (keeps && is_wanted_argument(argument.key())) argument.keep_in(event_.arguments);
    });
  }

  bool is_gemm(EventKind kind) const {
    return in_detail_ && kind == EventKind::host_op && is_gemm_operator(event_.name);
  }

  struct KnownKernel {
    std::uint32_t name = 0;
    CallKernel call;
  };

  const KnownKernel& known_kernel() {
    if (last_kernel_ != nullptr && last_kernel_->first == event_.name) return last_kernel_->second;
    const auto [known, is_new] = kernels_by_name_.try_emplace(event_.name);
    if (is_new) {
      known->second = {static_cast<std::uint32_t>(profile_.names.size()), call_of_kernel(event_.name)};
      profile_.names.push_back({short_kernel_name(event_.name), kind_of_kernel(event_.name)});
    }
    last_kernel_ = &*known;
    return known->second;
  }

  void take() {
    constexpr double latest_us = 1e19;
    const EventKind kind = kind_of_event(event_.name, event_.category);
    if (!event_.complete || kind == EventKind::other) return;
    if (std::abs(event_.start_us) > latest_us || event_.duration_us > latest_us)
      event_.place.reject("ts or dur is out of range");
    // Times count from the first event, because seconds since 1970 leave a double too few digits.
    if (!origin_us_) origin_us_ = event_.start_us;
    const double start_us = event_.start_us - *origin_us_;
    const Interval time{start_us / 1e6, (start_us + std::max(event_.duration_us, 0.0)) / 1e6};

    if (kind == EventKind::step)
      profile_.steps.push_back({time, parse_count(text_after(event_.name, "#")).value_or(0)});
    if (kind == EventKind::loading) profile_.loading.push_back(time);
    if (kind == EventKind::optimizing) profile_.optimizing.push_back(time);
    if (kind == EventKind::host_op) take_host_op(time);
    if (kind == EventKind::launch && event_.correlation >= 0) launches_.push_back({event_.correlation, time.start_s});
    if (kind == EventKind::kernel) take_kernel(time);
    if (kind == EventKind::launch || kind == EventKind::kernel) forget_plain_launch();
    if (kind > EventKind::kernel || is_gemm(kind)) take_with_arguments(kind, time);
  }

  /// Only the calls' launches are needed without detail, and the first. A kernel and its launch tend to be neighbours.
  void forget_plain_launch() {
    if (in_detail_ || launches_.size() < 2 || profile_.kernels.empty()) return;
    if (launches_.back().correlation == profile_.kernels.back().launched_s) launches_.pop_back();
  }

  void take_with_arguments(EventKind kind, Interval time) {
    const Value record(std::exchange(event_.arguments, {}));
    const Fields arguments(record, event_.place);
    if (kind == EventKind::host_op) take_gemm(arguments, time);

    if (kind == EventKind::c10d) take_operator(arguments, time);
    if (kind == EventKind::annotation) take_annotation(arguments, time);
    if (kind != EventKind::record) return;
    if (const auto op = op_of(arguments.text("Collective name")))
      signs_.records.push_back({call_of_record(*op, arguments, part_), time, id_of(arguments)});
  }

  static Count id_of(const Fields& arguments) {
    constexpr Count largest = std::numeric_limits<Count>::max();
    return arguments.count_or("External id", largest, arguments.count_or("external id", largest, unlisted));
  }

  std::optional<Collective> op_of(std::string_view name) {
    const auto [op, is_unknown] = call_of_name(name);
    if (is_unknown && !name.empty()) ++unknown_[fmt::format("{:.60}", name)];
    return op;
  }

  void take_host_op(Interval time) {
    std::deque<ProfiledKernel>& kernels = profile_.kernels;
    if (profile_.on_device) return;
    const bool nested = !kernels.empty() && kernels.back().thread == event_.thread &&
                        time.start_s >= kernels.back().time.start_s && time.end_s <= kernels.back().time.end_s;
    if (!nested) kernels.push_back({time, time.start_s, known_kernel().name, event_.thread});
  }

  void take_gemm(const Fields& arguments, Interval time) {
    const std::optional<Matmul> gemm = gemm_of_operator(event_.name, arguments);
    if (!gemm) return;
    const auto [known, is_new] =
        shape_index_.try_emplace({gemm->m, gemm->n, gemm->k, gemm->batch, gemm->dtype}, profile_.shapes.size());
    if (is_new) profile_.shapes.push_back(*gemm);
    profile_.gemms.push_back({time, known->second});
  }

  void take_kernel(Interval time) {
    const auto& [name, call] = known_kernel();
    // Where kernels were traced, the host's operators only launch them.
    if (!std::exchange(profile_.on_device, true)) profile_.kernels = {};
    // Until `find_launches`, a kernel's launch holds its correlation.
    if (call.library == CallKernel::Library::none) return profile_.kernels.push_back({time, event_.correlation, name});
    const Value record(std::exchange(event_.arguments, {}));
    const Fields arguments(record, event_.place);
    KernelRun run{time, name, call, id_of(arguments), event_.correlation};
    if (const auto op = signs_.records.empty() ? op_of(arguments.text("Collective name")) : std::nullopt) {
      run.record = std::ssize(signs_.kernel_records);
      signs_.kernel_records.push_back(call_of_record(*op, arguments, part_));
    }
    signs_.kernels.push_back(run);
  }

  void take_operator(const Fields& event, Interval time) {
    const std::optional<Collective> op = op_of(event_.name);
    if (!op) return;
    const std::vector<Argument> arguments = kineto_arguments(event);
    Launch launch{c10d_call(*op, arguments, part_), time, id_of(event)};
    launch.call.label = part_.keep(event_.name);
    launch.typed = *op == Collective::barrier ||
                   std::ranges::any_of(arguments, [](const Argument& argument) { return argument.dtype.has_value(); });
    signs_.operators.push_back(launch);
    calling_threads_.insert(event_.thread);
  }

  void take_annotation(const Fields& event, Interval time) {
    const bool of_nccl = event_.name.starts_with("nccl:");
    signs_.has_gloo = signs_.has_gloo || !of_nccl;
    const std::optional<Collective> op = op_of(text_before(event_.name, " "));
    if (!op) return;
    if (!of_nccl && !is_point_to_point(*op)) gloo_threads_.insert(event_.thread);
    Annotation annotation{.time = time, .id = id_of(event), .op = *op, .only_launches = of_nccl};
    if (const std::vector<Argument> arguments = kineto_arguments(event); !arguments.empty()) {
      annotation.elems = arguments[0].elems;
      annotation.dtype = arguments[0].dtype;
    }
    signs_.annotations.push_back(annotation);
  }

  bool in_detail_;
  Warnings& warnings_;
  Event event_;  ///< The one being read.
  Profile profile_;
  RankTrace& part_ = profile_.part;
  CallSigns signs_;
  std::deque<KernelLaunch> launches_;
  std::unordered_map<std::string, KnownKernel> kernels_by_name_;
  const std::pair<const std::string, KnownKernel>* last_kernel_ = nullptr;
  std::map<std::tuple<Count, Count, Count, Count, DType>, std::uint32_t> shape_index_;
  std::map<std::string, Count> unknown_;  ///< Calls by name.
  std::set<std::uint32_t> gloo_threads_;
  std::set<std::uint32_t> calling_threads_;
  std::optional<double> origin_us_;
  double base_s_ = 0;
};

}  // namespace

Profile read_profile(Input& input, bool in_detail, Warnings& warnings) {
  return KinetoReader(in_detail, warnings).read(input);
}

}  // namespace tutti::pytorch

namespace tutti {

Parts read_kineto(Input& input, const ImportOptions& /*options*/, Warnings& warnings) {
  pytorch::Profile profile = pytorch::read_profile(input, false, warnings);
  std::deque<pytorch::Interval> busy;
  for (; !profile.kernels.empty(); profile.kernels.pop_front()) busy.push_back(profile.kernels.front().time);
  std::vector<pytorch::Interval> steps;
  steps.reserve(profile.steps.size());
  for (const pytorch::ProfiledStep& step : profile.steps) steps.push_back(step.time);
  list_timed_calls(std::move(profile.calls), std::move(busy), std::move(steps), profile.part);
  return one_part(std::move(profile.part));
}

}  // namespace tutti
