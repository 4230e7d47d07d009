#include "sweep/settings.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "inputs/cluster_file.hpp"
#include "inputs/job_file.hpp"
#include "io/files.hpp"
#include "io/place.hpp"
#include "sweep/disk.hpp"
#include "sweep/slurm.hpp"
#include "sweep/templates.hpp"

namespace tutti::sweep {
namespace {

constexpr auto repeated = OptionSpec::Kind::repeated;

constexpr OptionSpec command_specs[] = {
    {"template", "NAME|FILE",
     "What a run executes: megatron, nanotron, deepspeed, replay, or a file of bash (default: the framework's, and "
     "replay for one that has none)"},
    {"command", "TEXT", "A line of bash instead, which may use the same variables and functions"},
    {"program", "FILE", "The training script (default: pretrain_gpt.py, run_train.py or train.py)"},
    {"args", "WORDS", "More arguments for the program, replay or bench, split at spaces", repeated},
    {"arg", "WORD", "One more argument, kept whole", repeated},
    {"workdir", "FOLDER", "Where the command starts (default: the current folder)"},
    {"steps", "N", "Timed steps of each run (default 20)"},
    {"warmups", "N", "Steps before those, which the report drops (default 5)"},
};

constexpr OptionSpec slurm_specs[] = {
    {"partition", "NAME", "Slurm's partition"},
    {"account", "NAME", "The account to charge"},
    {"qos", "NAME", "The quality of service"},
    {"time_limit", "TIME", "Minutes, H:M:S or D-H (default: 10 minutes and twice the predicted steps, rounded up)"},
    {"sbatch", "FLAG", "Any other flag of sbatch, such as --sbatch=--constraint=h100", repeated},
    {"module", "NAME", "An environment module to load", repeated},
    {"container", "IMAGE", "Run in this image: with Apptainer if it ends in .sif, and otherwise with Pyxis"},
    {"mount", "FROM[:TO]", "A folder for the container, besides the sweep's and the working one", repeated},
};
constexpr std::size_t sbatch_spec_count = 5;

bool is_word_letter(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

bool names_a_secret(std::string_view variable) {
  const std::string name = lower(variable);
  return std::ranges::any_of(split_words("token secret password api_key access_key secret_key"),
                             [&](std::string_view ending) { return name.ends_with(ending); });
}

// The message must not repeat the secret.
void refuse_secrets(std::string_view text, std::string_view source) {
  constexpr std::size_t shortest_secret = 12;
  constexpr std::ptrdiff_t hub_token_letters = 30;
  constexpr std::string_view advice = "it would be written to a file. Jobs inherit the environment of `sweep submit`";
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name = text_before(*entry, "=");
    const std::string_view value = text_after(*entry, "=");
    if (names_a_secret(name) && value.size() >= shortest_secret && contains(text, value))
      fail("{} holds the value of {}, and {}: name the variable in single quotes", source, name, advice);
  }
  for (text = text_after(text, "hf_"); !text.empty(); text = text_after(text, "hf_")) {
    if (std::ranges::find_if_not(text, is_word_letter) - text.begin() >= hub_token_letters)
      fail("{} holds a Hugging Face token, and {}: export HF_TOKEN there", source, advice);
  }
}

void check_sbatch_flag(const std::string& flag) {
  const std::string_view name = text_before(flag, "=");
  if (!name.starts_with("--") || contains(name, " ") || name.size() < 4)
    fail("--sbatch {}: must be one long flag, such as --sbatch=--constraint=h100", shell_quote(flag));
  // sbatch takes the beginning of a flag for all of it.
  for (const std::string_view own :
       split_words("--array --job-name --output --error --chdir --dependency --requeue --wrap --clusters --wait "
                   "--test-only --open-mode --quiet")) {
    if (own.starts_with(name)) fail("--sbatch {}: a sweep could not keep track of its jobs with {}", flag, own);
  }
  // The cost that a sweep states rests on these two.
  if (name == "--time") fail("--sbatch {}: give --time-limit instead", flag);
  if (name == "--nodes") fail("--sbatch {}: the nodes follow from the run's GPUs and --gpus-per-node", flag);
}

Value options_record(const Options& options) {
  Value::Array pairs;
  for (const Options::Entry& entry : options.entries()) pairs.push_back(Value::object({{entry.name, entry.value}}));
  return pairs;
}

Options read_options_record(const Value& pairs, const std::string& path) {
  Options options;
  for (const Value& pair : pairs.as_array(path)) {
    for (const auto& [name, value] : pair.as_object(path))
      options.add(name, value.to_text(), fmt::format("{}: {}", path, name));
  }
  return options;
}

std::string settings_path(const std::string& sweep) { return sweep + "/sweep.json"; }

}  // namespace

std::span<const OptionSpec> command_option_specs() { return command_specs; }
std::span<const OptionSpec> slurm_option_specs() { return slurm_specs; }
std::span<const OptionSpec> sbatch_option_specs() { return std::span(slurm_specs).first(sbatch_spec_count); }

std::vector<std::string> sbatch_flags(const Options& options) {
  std::vector<std::string> flags;
  for (const std::string_view name : {"partition", "account", "qos"}) {
    if (options.text(name) == "") options.reject(name, "must not be empty");
    if (const auto value = options.text(name)) flags.push_back(fmt::format("--{}={}", name, *value));
  }
  if (const auto limit = options.text("time_limit")) {
    if (parse_time_limit(*limit).value_or(0) == 0)
      options.reject("time_limit", "must be above 0, as minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S");
    flags.push_back(fmt::format("--time={}", *limit));
  }
  for (const std::string& flag : options.all("sbatch")) check_sbatch_flag(flags.emplace_back(flag));
  for (const std::string& flag : flags) {
    if (std::ranges::any_of(flag, [](char letter) { return std::iscntrl(static_cast<unsigned char>(letter)) != 0; }))
      fail("{} of sbatch must not hold a line end or another control character", text_before(flag, "="));
  }
  return flags;
}

Settings read_launch_settings(const Options& given) {
  constexpr Count most_steps = 1'000'000;
  Settings settings;
  for (const Options::Entry& entry : given.entries()) {
    const bool of_launch =
        find_spec(command_specs, entry.name) != nullptr || find_spec(slurm_specs, entry.name) != nullptr;
    if (!of_launch && entry.name != "bench") continue;
    refuse_secrets(entry.value, flag_of(entry.name));
    if (entry.name == "args") {
      for (const std::string_view word : split_words(entry.value)) settings.launch.add("arg", std::string(word));
    } else if (entry.name != "command") {
      settings.launch.add(entry.name, entry.value);
    }
  }
  sbatch_flags(given);
  given.count("steps", 1, most_steps);
  given.count("warmups", 0, most_steps);
  if (given.has("mount") && !given.has("container")) given.reject("mount", "needs --container");
  settings.launch.set("workdir", absolute_path(std::string(given.text("workdir").value_or("."))));

  const std::string name(given.text("template").value_or(""));
  if (given.has("template") && given.has("command")) given.reject("template", "cannot go with --command");
  if (given.has("template") && find_template(name) == nullptr) {
    if (!exists(name)) given.reject("template", "must be megatron, nanotron, deepspeed, replay or a file");
    settings.command = read_text(name);
    settings.launch.erase("template");
    refuse_secrets(settings.command, name);
  } else if (!given.has("command")) {
    return settings;
  } else {
    settings.command = *given.text("command");
  }
  if (trim(settings.command).empty()) given.reject(name.empty() ? "command" : "template", "holds no command");
  return settings;
}

bool is_sweep(const std::string& folder) { return exists(settings_path(folder)); }

Settings load_settings(const std::string& sweep) {
  const std::string path = settings_path(sweep);
  const auto record = read_record(path, "sweep");
  if (!record) fail("{}: not a sweep, which has a sweep.json; make one with tutti sweep create", sweep);
  try {
    const Value* stated = record->find("line_rate_stated");
    const Value* job_version = record->find("job_version");
    Options search = read_options_record(record->at("search"), path);
    migrate_job_options(search, job_version != nullptr ? job_version->as_count("job_version") : 1);
    return {.title = record->at("title").as_string("title"),
            .search = std::move(search),
            .launch = read_options_record(record->at("launch"), path),
            .command = record->at("command").as_string("command"),
            .top = record->at("top").as_count("top"),
            .line_rate_stated = stated != nullptr && stated->as_bool("line_rate_stated")};
  } catch (const InputError& error) {
    fail("{}: {}", path, error.what());
  }
}

void save_settings(const std::string& sweep, const Settings& settings) {
  write_record(settings_path(sweep), "sweep",
               Value::object({{"title", settings.title},
                              {"top", settings.top},
                              {"line_rate_stated", settings.line_rate_stated},
                              {"job_version", job_file_version},
                              {"search", options_record(settings.search)},
                              {"launch", options_record(settings.launch)},
                              {"command", settings.command}}));
}

std::string first_difference(const Settings& a, const Settings& b) {
  for (const auto part : {&Settings::search, &Settings::launch}) {
    for (const Settings* each : {&a, &b}) {
      for (const Options::Entry& entry : (each->*part).entries()) {
        if ((a.*part).all(entry.name) != (b.*part).all(entry.name)) return flag_of(entry.name);
      }
    }
  }
  return a.command == b.command ? "" : "--template or --command";
}

Cluster load_sweep_cluster(const std::string& sweep, Warnings& warnings) {
  return load_cluster({{"cluster", cluster_path(sweep)}}, warnings);
}

}  // namespace tutti::sweep
