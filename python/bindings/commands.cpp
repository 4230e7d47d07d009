#include "commands.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <sstream>

#include "api/calibrate.hpp"
#include "api/input.hpp"
#include "api/inspect.hpp"
#include "api/keywords.hpp"
#include "api/plan.hpp"
#include "api/predict.hpp"
#include "api/presets.hpp"
#include "api/workload.hpp"
#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "inputs/cluster_file.hpp"
#include "inputs/hugging_face.hpp"
#include "inputs/job_file.hpp"
#include "inputs/job_source.hpp"
#include "io/files.hpp"
#include "modules/counts.hpp"
#include "report/calibration_report.hpp"
#include "report/inspect_report.hpp"
#include "report/job_text.hpp"
#include "report/plan_report.hpp"
#include "report/prediction_report.hpp"
#include "report/presets_report.hpp"
#include "report/row_results.hpp"
#include "report/workload_report.hpp"
#include "values.hpp"

namespace nb = nanobind;

namespace tutti {
namespace {

/// What one of the package's Model, Cluster, Job and Workload holds.
struct Held {
  std::variant<std::shared_ptr<const Model>, std::shared_ptr<const Cluster>, std::shared_ptr<const Job>,
               std::shared_ptr<const LoadedWorkload>>
      object;
  std::string_view keyword;  ///< The option for which it stands.
};

Held hold(Model model) { return {std::make_shared<const Model>(std::move(model)), "model"}; }
Held hold(Cluster cluster) { return {std::make_shared<const Cluster>(std::move(cluster)), "cluster"}; }
Held hold(Job job) { return {std::make_shared<const Job>(std::move(job)), "from_file"}; }
Held hold(LoadedWorkload input) { return {std::make_shared<const LoadedWorkload>(std::move(input)), "workload"}; }

Value facts_of(const Model& model) {
  const ModelCounts counts = count_model(model);
  return Value::object({{"name", model.name},
                        {"text", model_text(model) + ": " + shape_text(model)},
                        {"parameters", counts.parameters},
                        {"active_parameters", counts.active_parameters},
                        {"shape", shape_value(model)}});
}

Value facts_of(const Cluster& cluster) {
  return Value::object({{"name", cluster.name}, {"text", describe(cluster)}, {"document", cluster_document(cluster)}});
}

Value facts_of(const Job& job) {
  const Count gpus = job.layout.gpus();
  const std::string title = job_title(job.model, job.framework, {&gpus, 1}, batch_text(job));
  return Value::object({{"text", title + "; " + layout_text(job)}, {"options", to_value(options_of(job))}});
}

Value facts_of(const LoadedWorkload& input) {
  return Value::object({{"text", input_title(input)}, {"ranks", input.workload->ranks}});
}

struct CallResult {
  Report report;
  api::Context context;
  std::vector<Held> made;
  std::vector<Held> jobs;  ///< Of a plan's layouts.
};

void call_plan(const Options& given, CallResult& result) {
  auto outcome = api::plan(api::read_plan(given, result.context.warnings), result.context);
  if (const auto* found = std::get_if<PlanResult>(&outcome)) {
    result.made = {hold(found->cluster)};
    for (const PlannedLayout& layout : found->plan.layouts) result.jobs.push_back(hold(layout.job));
  }
  result.report = report_of(std::move(outcome));
}

void call_calibrate(const Options& given, CallResult& result) {
  const CalibrationResult found = api::calibrate(api::read_calibrate(given, result.context.warnings), result.context);
  result.made = {hold(found.after)};
  result.report = report_of(found);
}

/// A job keeps the cluster that its options or its file name.
void make_held_job(const Options& given, CallResult& result) {
  Warnings& warnings = result.context.warnings;
  const Options options = with_job_source(given, warnings);
  OptionReader in(options);
  in.attempt([&] {
    const Job job = load_job(options, warnings);
    result.made = {hold(job), hold(job.model)};
  });
  if (names_cluster(options)) in.attempt([&] { result.made.push_back(hold(load_cluster(options, warnings))); });
  in.finish();
}

struct PythonCall {
  std::string_view name;
  api::OptionGroups groups;
  void (*run)(const Options& given, CallResult& result);
};

const PythonCall& call_named(std::string_view name) {
  static const PythonCall calls[] = {
      {"plan", api::plan_options(), call_plan},
      {"predict", api::predict_options(),
       [](const Options& given, CallResult& out) {
         out.report = report_of(api::predict(api::read_predict(given, out.context.warnings), out.context));
       }},
      {"workload", api::workload_options(),
       [](const Options& given, CallResult& out) {
         out.report = report_of(api::workload(api::read_workload(given, out.context.warnings), out.context));
       }},
      {"inspect", api::inspect_options(),
       [](const Options& given, CallResult& out) {
         out.report = report_of(api::inspect(api::read_inspect(given, out.context.warnings), out.context));
       }},
      {"calibrate", api::calibrate_options(), call_calibrate},
      {"presets", api::presets_options(),
       [](const Options& given, CallResult& out) {
         out.report = report_of(api::presets(api::read_presets(given, out.context.warnings), out.context));
       }},
      {"Model",
       {{"Model", model_option_specs()}},
       [](const Options& given, CallResult& out) { out.made = {hold(load_model(given, out.context.warnings))}; }},
      {"Cluster",
       {api::cluster_option_group(), {"How it works", cluster_switch_specs()}},
       [](const Options& given, CallResult& out) { out.made = {hold(load_cluster(given, out.context.warnings))}; }},
      {"Job", api::with_job_and_cluster({}), make_held_job},
      {"Workload", api::with_job_and_cluster({api::workload_source_group()}),
       [](const Options& given, CallResult& out) {
         Warnings& warnings = out.context.warnings;
         out.made = {hold(api::load_input(api::with_source(given, warnings), warnings))};
       }},
  };
  const auto* call = std::ranges::find(calls, name, &PythonCall::name);
  if (call == std::end(calls)) fail<Error>("there is no call {}", name);
  return *call;
}

/// Runs the work without the GIL, and stops it if one of Python's signal handlers raises.
void run_interruptibly(const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  constexpr auto period = std::chrono::milliseconds(50);
  struct Interrupted {};  // Python's own exception is pending meanwhile.
  try {
    const nb::gil_scoped_release released;
    const InterruptScope scope([next = Clock::now() + period, period]() mutable {
      if (Clock::now() < next) return;
      const nb::gil_scoped_acquire acquired;
      if (PyErr_CheckSignals() != 0) throw Interrupted();
      next = Clock::now() + period;
    });
    work();
  } catch (const Interrupted&) {
    throw nb::python_error();
  }
}

Options options_of_dict(const PythonCall& call, const nb::dict& keywords) {
  Value::Object plain;
  std::vector<const Held*> objects;
  std::optional<std::string> output;
  for (const auto [key, value] : keywords) {
    const std::string name = bytes_of_text(key);
    if (name == "_output") {
      output = bytes_of_text(value);
    } else if (nb::isinstance<Held>(value)) {
      const Held* held = objects.emplace_back(nb::inst_ptr<Held>(value));
      if (held->keyword != name) fail("{}: was given an object that stands for {}", name, held->keyword);
      plain.emplace_back(name, "");  // So that a call that lacks the option says so.
    } else {
      plain.emplace_back(name, value_of(value));
    }
  }
  Options options = api::options_of_keywords(call.name, call.groups, plain);
  for (const Held* held : objects) {
    // No preset or file has such a name, so a command line that is printed with it cannot mean something else.
    std::visit([&](const auto& object) { options.set_object(held->keyword, object, "<object>"); }, held->object);
  }
  if (output) options.set("output", *output);
  return options;
}

CallResult run_call(std::string_view name, const nb::dict& keywords) {
  const PythonCall& call = call_named(name);
  const Options options = options_of_dict(call, keywords);
  CallResult result;
  run_interruptibly([&] { call.run(options, result); });
  return result;
}

Value spec_value(const OptionSpec& spec) {
  constexpr std::string_view types[] = {"text",  "path",   "toggle", "count", "counts",
                                        "bytes", "number", "dtype",  "choice"};
  return Value::object(
      {{"name", spec.name},
       {"help", help_of(spec)},
       {"type", types[static_cast<std::size_t>(spec.type)]},
       {"repeats", spec.kind == OptionSpec::Kind::repeated || spec.kind == OptionSpec::Kind::positionals},
       {"choices", Value::array_of(spec.choices)}});
}

nb::object option_table(std::string_view name) {
  Value groups;
  for (const api::OptionGroup& group : call_named(name).groups) {
    Value::Array specs;
    for (const OptionSpec& spec : group.options) specs.push_back(spec_value(spec));
    groups.push_back(Value::object({{"title", group.title}, {"options", std::move(specs)}}));
  }
  return object_of(groups);
}

CallResult read_held_model(const nb::dict& config, const std::string& name) {
  CallResult result;
  Model model = read_hugging_face_config(value_of(config), name, result.context.warnings);
  model.name = name;
  result.made = {hold(std::move(model))};
  return result;
}

CallResult read_held_cluster(const nb::dict& document) {
  CallResult result;
  result.made = {hold(read_cluster_value(value_of(document), "cluster", result.context.warnings))};
  return result;
}

nb::object written_text(const std::function<void(std::ostream&)>& write) {
  std::ostringstream out;
  run_interruptibly([&] { write(out); });
  return text_object(out.view());
}

}  // namespace

void bind_commands(nb::module_& module) {
  nb::class_<Held>(module, "Held").def("facts", [](const Held& held) {
    return object_of(std::visit([](const auto& object) { return facts_of(*object); }, held.object));
  });
  nb::class_<CallResult>(module, "Result")
      .def("data", [](const CallResult& result) { return object_of(result.report.data); })
      .def("text", [](const CallResult& result) { return written_text(result.report.writer("table")); })
      .def("html",
           [](const CallResult& result) {
             return written_text([&](std::ostream& out) { result.report.write_html(result.context.warnings, out); });
           })
      .def("warnings",
           [](const CallResult& result) { return object_of(Value::array_of(result.context.warnings.messages())); })
      .def("made",
           [](const CallResult& result) {
             nb::dict made;
             for (const Held& held : result.made) made[text_object(held.keyword)] = nb::cast(held);
             return made;
           })
      .def("jobs", [](const CallResult& result) { return result.jobs; });
  module.def("call", run_call);
  module.def("options", option_table);
  module.def("read_model", read_held_model);
  module.def("read_cluster", read_held_cluster);
  module.def("save_cluster", [](const Held& held, nb::handle path) {
    save_cluster(*std::get<std::shared_ptr<const Cluster>>(held.object), bytes_of_text(path));
  });
  module.def("write_file", [](nb::handle path, std::string_view text) { write_atomically(bytes_of_text(path), text); });
}

}  // namespace tutti
