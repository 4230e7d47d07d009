#include "inputs/cluster_file.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "inputs/device_file.hpp"
#include "inputs/version_1_compute.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "io/versioned.hpp"
#include "io/yaml.hpp"

namespace tutti {
namespace {

constexpr std::string_view cluster_file_kind = "cluster";
constexpr int cluster_file_version = 1;

std::vector<std::string_view> cluster_file_options() {
  std::vector<std::string_view> names;
  for (const OptionSpec& spec : cluster_option_specs()) {
    if (spec.name != "cluster") names.push_back(spec.name);
  }
  for (const OptionSpec& spec : cluster_switch_specs()) names.push_back(spec.name);
  return names;
}

Options cluster_options_in(const Value& document, std::string_view source) {
  constexpr std::array<std::string_view, 6> others{"format",    "version",       "name",
                                                   "constants", "calibrated_on", "calibration_runs"};
  std::vector<std::string_view> known = cluster_file_options();
  Options options;
  for (const auto& [key, value] : document.as_object(source)) {
    if (std::ranges::count(others, key) > 0) continue;
    if (std::ranges::count(known, key) == 0) {
      known.insert(known.end(), others.begin(), others.end());
      fail("{}: unknown key {}; a cluster file has {}", source, key, join(known, ", "));
    }
    options.set(key, value.to_text(), fmt::format("{}: {}", source, key));
  }
  if (!options.has("device")) fail("{}: device is missing; name the preset nearest to yours, such as h100", source);
  return options;
}

void read_cluster_constants(const Value& sections, std::string_view source, Constants& constants) {
  for (const auto& [section, values] : sections.as_object(fmt::format("{}: constants", source))) {
    if (section != "nvlink" && section != "network") continue;
    for (const auto& [name, value] : values.as_object(fmt::format("{}: constants.{}", source, section))) {
      try {
        const Constant& constant = constant_named(fmt::format("{}.{}", section, name));
        const double number = value.as_number(constant.key());
        if (number >= constant.least && number <= constant.most) {
          constant.in(constants) = number;
        } else {
          fail("{} {}: must be from {:g} to {:g} ({})", constant.key(), number, constant.least, constant.most,
               constant.meaning);
        }
      } catch (const InputError& error) {
        fail("{}: {}", source, error.what());
      }
    }
  }
}

Value typed_cluster_option(const std::string& text) {
  if (text == "true" || text == "false") return text == "true";
  if (const auto count = parse_count(text)) return *count;
  if (const auto number = parse_number(text)) return *number;
  return text;
}

}  // namespace

bool names_cluster(const Options& options) {
  return std::ranges::any_of(cluster_option_specs(), [&](const OptionSpec& spec) { return options.has(spec.name); });
}

Cluster load_cluster(const Options& options, Warnings& warnings) {
  const auto name = options.text("cluster");
  const std::optional<DeviceSpec> loaded = load_device(options);
  const DeviceSpec* device = loaded ? &*loaded : nullptr;
  if (const auto base = options.object<Cluster>("cluster")) return make_cluster(options, *base, warnings, device);
  if (!name) return make_cluster(options, std::nullopt, warnings, device);
  if (auto preset = find_cluster_preset(*name)) return make_cluster(options, std::move(preset), warnings, device);
  const std::string path(*name);
  if (access(path.c_str(), F_OK) != 0) {
    options.reject("cluster", fmt::format("is neither a file nor a preset ({})", join(cluster_preset_names(), ", ")));
  }
  return make_cluster(options, read_cluster_document(read_document(path), path, warnings), warnings, device);
}

Value cluster_document(const Cluster& cluster) {
  Value content = Value::object({{"name", cluster.name}});
  const Options options = options_of(cluster);
  for (const Options::Entry& entry : options.entries()) content.set(entry.name, typed_cluster_option(entry.value));
  content.set("device", device_keys(cluster.device));
  content.set("calibrated_on", Value::array_of(cluster.calibrated_on));
  content.set("calibration_runs", cluster.calibration_runs);
  Value::Object sections;
  for (const Constant& constant : all_constants()) {
    if (sections.empty() || sections.back().first != constant.section) sections.emplace_back(constant.section, Value());
    sections.back().second.set(constant.name, constant.of(cluster.constants));
  }
  content.set("constants", std::move(sections));
  return versioned(cluster_file_kind, cluster_file_version, content);
}

void save_cluster(const Cluster& cluster, const std::string& path) {
  const Value document = cluster_document(cluster);
  write_atomically(path, path.ends_with(".json") ? to_json(document) + '\n' : to_yaml(document));
}

Cluster read_cluster_document(const Value& document, std::string_view source, Warnings& warnings) {
  version_of(document, cluster_file_kind, cluster_file_version, source);
  const Options options = cluster_options_in(document, source);
  const DeviceSpec device = read_device(document.at("device"), fmt::format("{}: device", source));
  Cluster cluster = make_cluster(options, std::nullopt, warnings, &device);
  const Value* name = document.find("name");
  cluster.name = name != nullptr ? name->to_text() : std::string(source);
  if (const Value* constants = document.find("constants")) {
    read_cluster_constants(*constants, source, cluster.constants);
    migrate_compute_constants(*constants, source, cluster, warnings);
  }
  if (const Value* inputs = document.find("calibrated_on")) {
    for (const Value& input : inputs->as_array(fmt::format("{}: calibrated_on", source))) {
      cluster.calibrated_on.push_back(input.to_text());
    }
  }
  if (const Value* runs = document.find("calibration_runs")) {
    cluster.calibration_runs = runs->as_count(fmt::format("{}: calibration_runs", source));
  }
  return cluster;
}

std::optional<Cluster> optional_cluster(const Options& options, Warnings& warnings) {
  return names_cluster(options) ? std::optional(load_cluster(options, warnings)) : std::nullopt;
}

}  // namespace tutti
