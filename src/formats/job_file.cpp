#include "formats/job_file.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "cluster/cluster.hpp"
#include "formats/versioned.hpp"
#include "job/job_options.hpp"

namespace tutti {
namespace {

constexpr int job_file_version = 1;

Value typed_option(const std::string& text) {
  if (text == "true" || text == "false") return text == "true";
  const auto count = parse_count(text);
  return count && std::to_string(*count) == text ? Value(*count) : Value(text);
}

std::string option_text(const Value& value, const std::string& origin) {
  if (value.is_object()) fail("{} is an object, but must be a single value or a list", origin);
  if (!value.is_array()) return value.to_text();
  std::vector<std::string> items;
  for (const Value& item : value.as_array()) items.push_back(option_text(item, origin));
  return join(items, ",");
}

void read_job_settings(const Value& value, const std::string& path, Options& options) {
  const auto add = [&](std::string_view name, std::string entry) {
    options.add("set", std::move(entry), fmt::format("{}: set {}", path, name));
  };
  if (value.is_object()) {
    for (const auto& [name, setting] : value.as_object())
      add(name, name + "=" + option_text(setting, fmt::format("{}: set {}", path, name)));
    return;
  }
  for (const Value& item : value.is_array() ? value.as_array() : Value::Array{value}) {
    const std::string& entry = item.as_string(path + ": an entry of set");
    add(split(entry, '=').front(), entry);
  }
}

/// A folder of checkpoints or results often has the name of a preset, and does not stand for it.
std::string beside_job_file(const std::string& path, std::string_view key, const std::string& name) {
  const std::string nearby = path.substr(0, path.rfind('/') + 1) + name;
  const auto exists = [](const std::string& file) { return ::access(file.c_str(), F_OK) == 0; };
  const bool usable = exists(nearby + "/") ? key == "model" && exists(nearby + "/config.json") : exists(nearby);
  return !name.starts_with('/') && usable ? nearby : name;
}

std::vector<std::string_view> job_file_keys() {
  std::vector<std::string_view> keys;
  for (const auto specs : {model_option_specs(), job_option_specs(), cluster_option_specs()}) {
    for (const OptionSpec& spec : specs) keys.push_back(spec.name);
  }
  std::erase(keys, "from_file");
  return keys;
}

}  // namespace

Value to_value(const Options& options) {
  Value result = Value::object();
  Value settings;
  for (const Options::Entry& entry : options.entries()) {
    const std::size_t equals = entry.value.find('=');
    if (entry.name == "set") {
      settings.set(entry.value.substr(0, equals), typed_option(entry.value.substr(equals + 1)));
    } else {
      result.set(entry.name, typed_option(entry.value));
    }
  }
  if (!settings.is_null()) result.set("set", std::move(settings));
  return result;
}

Value to_job_file(const Job& job) {
  Options options;
  if (find_model_preset(job.model.name) == job.model) options.set("model", job.model.name);
  options.fill_from(options_of(job.model));
  options.fill_from(options_of(job));
  return versioned("job", job_file_version, to_value(options));
}

Options read_job_file(const Value& document, const std::string& path) {
  const auto key_of = [](std::string_view written) { return replace_all(lower(trim(written)), "-", "_"); };
  Value header;
  for (const auto& [written, value] : document.as_object(path)) {
    if (const std::string key = key_of(written); key == "format" || key == "version") header.set(key, value);
  }
  if (!header.is_null()) version_of(header, "job", job_file_version, path);
  const std::vector<std::string_view> keys = job_file_keys();
  Options options;
  for (const auto& [written, value] : document.as_object(path)) {
    const std::string key = key_of(written);
    const std::string origin = fmt::format("{}: {}", path, written);
    if (key == "format" || key == "version") continue;
    if (std::find(keys.begin(), keys.end(), key) == keys.end()) {
      const std::string_view nearest = nearest_word(key, keys);
      fail("{}: not an option of a job{}", origin, nearest.empty() ? "" : fmt::format("; did you mean {}?", nearest));
    }
    if (options.has(key)) fail("{}: given twice", origin);
    if (value.is_null()) fail("{}: has no value; give one, or remove the key", origin);
    if (key == "set") {
      read_job_settings(value, path, options);
    } else {
      const std::string text = option_text(value, origin);
      options.add(key, key == "model" || key == "cluster" ? beside_job_file(path, key, text) : text, origin);
    }
  }
  return options;
}

}  // namespace tutti
