#include <fmt/core.h>

#include <ostream>

#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "cluster/cost.hpp"
#include "cluster/presets.hpp"
#include "frameworks/framework.hpp"
#include "frameworks/job_presets.hpp"
#include "modules/counts.hpp"
#include "report/job_text.hpp"
#include "report/table.hpp"

namespace tutti {
namespace {

Value preset_entry(std::string_view name, std::string about) {
  return Value::object({{"name", name}, {"about", std::move(about)}});
}

Value listed_models() {
  Value list;
  for (const std::string_view name : model_preset_names()) {
    const Model model = *find_model_preset(name);
    const std::string size = human_count(static_cast<double>(parameter_count(model)));
    list.push_back(preset_entry(name, fmt::format("{} parameters, {}", size, shape_text(model))));
  }
  return list;
}

Value listed_clusters() {
  Value list;
  for (const std::string_view name : cluster_preset_names())
    list.push_back(preset_entry(name, describe(*find_cluster_preset(name))));
  return list;
}

Value listed_devices() {
  Value list;
  for (const DeviceSpec& device : device_presets()) {
    Warnings none;
    const Cluster cluster = make_cluster({{"device", device.name}}, std::nullopt, none);
    const CostModel costs(cluster, {});
    list.push_back(
        preset_entry(device.name, fmt::format("{}, {:.4g} TFLOP/s in 16 bits", human_bytes(costs.memory_bytes()),
                                              costs.peak_flops(DType::fp16) / 1e12)));
  }
  return list;
}

Value listed_networks() {
  Value list;
  for (const NetworkPreset& network : network_presets()) {
    list.push_back(
        preset_entry(network.name, network.aliases.empty() ? "" : "also " + join(split_words(network.aliases), ", ")));
  }
  return list;
}

Value listed_jobs() {
  Value list;
  for (const std::string_view name : job_preset_names()) {
    const Options options = *find_job_preset(name);
    Warnings none;
    const Job job = make_job(options, make_model(options), none);
    list.push_back(
        preset_entry(name, fmt::format("{}, {}, {}", human_count(static_cast<double>(parameter_count(job.model))),
                                       job.framework, layout_text(job))));
  }
  return list;
}

Value listed_settings() {
  Value list;
  for (const Framework* framework : all_frameworks()) {
    std::vector<std::string_view> names;
    for (const OptionSpec& spec : framework->settings) names.push_back(spec.name);
    list.push_back(preset_entry(framework->name, join(names, ", ")));
  }
  return list;
}

struct PresetKind {
  std::string_view key;
  std::string_view title;
  Value (*list)();
};

constexpr PresetKind preset_kinds[] = {
    {"models", "--model", listed_models},    {"clusters", "--cluster", listed_clusters},
    {"devices", "--device", listed_devices}, {"networks", "--network", listed_networks},
    {"jobs", "--from", listed_jobs},         {"settings", "--set, by framework", listed_settings}};

void print_presets(const Value& data, std::ostream& out) {
  constexpr std::size_t widest_about = 78;  // What 100 columns leave beside the models' names.
  for (const PresetKind& kind : preset_kinds) {
    const Value* list = data.find(kind.key);
    if (list == nullptr) continue;
    out << kind.title << '\n';
    Table table({"", "", ""});
    for (const Value& entry : list->as_array()) {
      const std::string& about = entry.at("about").as_string();
      if (kind.key == "settings" || kind.key == "jobs") {
        print_wrapped(out << "  ", entry.at("name").as_string() + ": " + about, "    ", 2);
      } else {
        const bool goes_on = kind.key == "models" && about.size() > widest_about;
        const std::size_t cut = goes_on ? about.rfind(", ", widest_about - 1) + 1 : about.size();
        table.add_row({"", entry.at("name").as_string(), about.substr(0, cut)});
        if (goes_on) table.add_row({"", "", about.substr(cut)});
      }
    }
    table.print(out);
    out << '\n';
  }
}

Report run_presets(const Options& options, Invocation&) {
  const std::vector<std::string_view> keys = preset_kind_names();
  const auto only = options.choice("kind", keys);
  Report report;
  for (const PresetKind& kind : preset_kinds) {
    if (!only || kind.key == keys[*only]) report.data.set(kind.key, kind.list());
  }
  report.views = {{"table", [data = report.data](std::ostream& out) { print_presets(data, out); }}};
  return report;
}

}  // namespace

std::vector<std::string_view> preset_kind_names() {
  std::vector<std::string_view> keys;
  for (const PresetKind& kind : preset_kinds) keys.push_back(kind.key);
  return keys;
}

Command presets_command() {
  static constexpr OptionSpec specs[] = {
      {"kind", "KIND", "Only models, clusters, devices, networks, jobs or settings", OptionSpec::Kind::positional}};
  return {.name = "presets",
          .summary = "List the built-in models, clusters and jobs",
          .example = "tutti presets models",
          .groups = {{"Presets", specs}},
          .formats = {"table", "json"},
          .run = run_presets};
}

}  // namespace tutti
