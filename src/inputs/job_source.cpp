#include "inputs/job_source.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "frameworks/configs.hpp"
#include "frameworks/deepspeed/settings.hpp"
#include "frameworks/dlrm/dlrm.hpp"
#include "frameworks/framework.hpp"
#include "frameworks/job_presets.hpp"
#include "frameworks/megatron/script/documents.hpp"
#include "inputs/aicb_inference.hpp"
#include "inputs/cluster_file.hpp"
#include "inputs/hub.hpp"
#include "inputs/hugging_face.hpp"
#include "inputs/job_file.hpp"
#include "inputs/logged_job.hpp"
#include "inputs/script_input.hpp"
#include "io/files.hpp"
#include "io/toml.hpp"
#include "io/yaml.hpp"
#include "modules/counts.hpp"
#include "plan/stage_split.hpp"
#include "traces/recognise.hpp"
#include "traces/workload_formats.hpp"

namespace tutti {
namespace {

bool has_any_key(const Value& document, std::initializer_list<std::string_view> keys) {
  return std::any_of(keys.begin(), keys.end(), [&](std::string_view key) { return document.find(key) != nullptr; });
}

/// Other programs have switches named bf16 or gradient_accumulation_steps. DeepSpeed has sections, and keys of its own.
bool is_deepspeed_config(const Value& document) {
  const auto is_section = [&](std::string_view key) {
    return document.find(key) != nullptr && document.at(key).is_object();
  };
  if (has_any_key(document, {"zero_optimization", "train_micro_batch_size_per_gpu"})) return true;
  if (is_section("bf16") || is_section("fp16")) return true;
  if (!has_any_key(document, {"train_batch_size", "gradient_accumulation_steps"})) return false;
  const auto known = std::ranges::count_if(document.as_object(), [](const Value::Member& member) {
    return deepspeed::knows_setting(member.second.is_object() ? member.first + ".type" : member.first);
  });
  return 2 * known > std::ssize(document.as_object());
}

/// Sets `takes_input` if the file's reader uses --script-args and --script-env.
Options read_job_text(const std::string& text, const std::string& path, const Options& given, bool& takes_input,
                      Warnings& warnings) {
  if (trim(text).empty()) fail("--from {}: the file is empty", path);
  if (trim(text).starts_with("```"))
    fail("--from {}: line 1 opens a Markdown code block; remove it and the line that closes it", path);
  if (opens_as_toml(text)) return read_torchtitan_config(parse_toml(text, path), path, given, warnings);
  const bool is_document = opens_as_document(text);
  const FileKind kind = recognise(text);
  if (kind == FileKind::unknown) refuse_unread_export(text, path);
  if (is_run_log(kind)) return read_logged_job(parse_training_log(text), path, given, warnings);
  if (kind == FileKind::benchmark_log && !contains(text, " --"))
    fail("{}: is no job, but a benchmark log; give it to inspect or calibrate", path);
  if (lists_calls(kind) && (is_document || !contains(text, " --"))) {
    fail("{}: is no job, but a file of calls ({}); give it without --from", path, description_of(kind));
  }
  if (!is_document && dlrm::is_script(text)) return dlrm::read_script(text, path, given, warnings);
  if (!is_document && starts_aicb_inference(text)) return read_aicb_inference(text, path, given, warnings);
  const Value document = is_document ? parse_document(text, path) : Value();
  if (auto options = megatron::read_nemo_config(document, path, given, warnings)) return *options;
  if (const auto file = FineTuning::read(text, path, given, warnings)) return file->options(given, warnings);
  const ScriptInput input = script_input(given);
  if (const auto launch = is_document ? megatron::find_launch(document, path, input)
                                      : megatron::find_launch(text, path, warnings, input)) {
    takes_input = true;
    return megatron::read_launch(*launch, path, given, warnings);
  }
  if (document.find("format") != nullptr) return read_job_file(document, path);
  refuse_other_programs(document, path);
  if (has_any_key(document, {"parallelism", "tokens"})) return read_nanotron_config(document, path, given, warnings);
  if (is_deepspeed_config(document)) return read_deepspeed_config(document, path, given, warnings);
  if (is_hugging_face_config(document) || is_aicb_deepseek_config(document))
    fail("--from {}: this describes a model and not a job; give it to --model", path);
  if (has_any_key(document, {"bf16", "fp16", "train_batch_size", "gradient_accumulation_steps", "learning_rate"})) {
    fail("{}: seems to be for a training program that tutti does not know; describe the job with flags", path);
  }
  return read_job_file(document, path);
}

// A flag wins over the file's option of the same name, and also over those that the file derived from it.
void drop_outdated(Options& source, const Options& given) {
  const auto changes = [&](std::initializer_list<std::string_view> names) {
    return std::any_of(names.begin(), names.end(),
                       [&](std::string_view name) { return given.has(name) && given.text(name) != source.text(name); });
  };
  const bool suits_any_layout = source.text("stage_layers") == "best";
  if ((changes({"pp", "vpp", "layers", "layer_pattern", "model"}) && !suits_any_layout) || given.has("stage_layers"))
    erase_with_refinements(source, "stage_layers");
  if (changes({"pp", "vpp"})) {
    const Options before = source;
    erase_with_refinements(source, "vpp");
    if (before.has("vpp")) source.set("vpp", std::string(*before.text("vpp")));
  }
  if (changes({"recompute"})) erase_with_refinements(source, "recompute");
  if (given.has("cluster")) {
    for (const OptionSpec& spec : cluster_option_specs()) {
      if (!goes_with_job(spec)) source.erase(spec.name);
    }
  }
  if (given.text("pp") == "1") {
    for (const std::string_view name : {"vpp", "schedule"}) source.erase(name);
  }
  if (changes({"schedule"})) erase_with_refinements(source, "schedule");
  if (source.text("etp") == source.text("tp")) source.erase("etp");
  if (source.text("storage_dtype") == source.text("dtype") && changes({"dtype"}) && source.text("dtype") != "fp32")
    source.erase("storage_dtype");
  if (given.has("gpus") || (source.has("gpus") && !given.has("dp"))) {
    if (changes({"gpus", "tp", "pp", "cp"})) source.erase("dp");
  }
  if (changes({"dp"}) && !given.has("gpus")) source.erase("gpus");
  if (given.has("global_batch")) source.erase("micro_batches");
  if (given.has("micro_batches")) source.erase("global_batch");
  if (dlrm::is_named(source)) {  // Its step is one batch, so each of these decides the other.
    if (given.has("global_batch")) source.erase("micro_batch");
    if (given.has("micro_batch")) source.erase("global_batch");
  }
  if (given.has("phase")) {
    for (const std::string_view name : {"prompt_len", "output_len", "concurrency", "requests_per_client", "one_batch"})
      source.erase(name);
  }
  if (given.has("prompt_len") && source.has("phase")) {
    for (const std::string_view name : {"phase", "batch", "seq_len"}) source.erase(name);
  }
  if (given.has("one_batch")) source.erase("requests_per_client");
  if (given.has("requests_per_client")) source.erase("one_batch");
  if (source.has("kv_dtype") && source.text("kv_dtype") == source.text("dtype") && source.text("dtype") != "fp8")
    source.erase("kv_dtype");
  if (changes({"layer_pattern"})) source.erase("layers");
  if (changes({"layer_types"})) {
    for (const std::string_view name : {"layer_pattern", "mtp_pattern"}) source.erase(name);
  }
  if (given.has("model")) {
    for (const OptionSpec& spec : model_option_specs()) source.erase(spec.name);
  }
}

Options merge_job_source(const Options& given, Options merged) {
  drop_outdated(merged, given);
  for (const Options::Entry& entry : given.entries()) {
    if (entry.name != "set") merged.erase(entry.name);
  }
  // Of two settings with one name, the later holds.
  for (const Options::Entry& entry : given.entries()) {
    if (entry.name != "from_file") merged.add(entry);
  }
  return merged;
}

void refuse_omissions(const Warnings& warnings) {
  std::vector<std::string> names;
  for (const Omission& omission : warnings.omissions()) names.push_back(omission.name);
  if (!names.empty()) fail("--strict: not understood or not modelled: {}", join(names, ", "));
}

/// Puts a file's actions in place of its path, so that a stored job does not depend on the file.
void load_schedule(Options& options) {
  const std::string path(options.text("schedule").value_or(""));
  struct stat status{};
  if (!names_schedule_file(path) || (stat(path.c_str(), &status) != 0 && path.find_first_of("/.") == std::string::npos))
    return;
  const std::string text = read_text(path);
  try {
    options.set("schedule", spelled(parse_actions(text)), path);
  } catch (const InputError& error) {
    fail("{}: {}", path, error.what());
  }
}

std::optional<Model> hub_model(std::string_view id, Warnings& warnings) {
  if (const auto path = find_cached_config(id)) {
    Model model = read_hugging_face_config(read_document(*path), *path, warnings);
    model.name = id;
    return model;
  }
  std::optional<Model> preset = find_preset_of_hub_id(id);
  if (preset && is_hub_id(id) && !is_by_publisher(id)) {
    warnings.add(
        fmt::format("--model {0} is no file or folder, and by its name is taken for the preset {1}; for its "
                    "own sizes, run: hf download {0} config.json",
                    id, preset->name));
  }
  return preset;
}

/// An overflow is blamed on the largest of the sizes given, so that the message names its file.
Model with_size_checked(Model model, const Options& options) {
  try {
    count_model(model);
  } catch (const InputError& error) {
    std::string_view blamed = "layer_types";
    Count largest = 0;
    for (const OptionSpec& spec : model_option_specs()) {
      const Count size = parse_count(options.text(spec.name).value_or("")).value_or(0);
      if (size <= largest) continue;
      largest = size;
      blamed = spec.name;
    }
    options.reject(blamed, error.what());
  }
  return model;
}

Model named_model(const Options& options, std::string_view name, Warnings& warnings) {
  std::string path(name);
  struct stat status{};
  bool exists = stat(path.c_str(), &status) == 0;
  if (exists && S_ISDIR(status.st_mode)) {
    path += path.ends_with('/') ? "config.json" : "/config.json";
    exists = stat(path.c_str(), &status) == 0;
    if (!exists && !find_model_preset(name)) options.reject("model", "this folder has no config.json");
  }
  if (auto preset = find_model_preset(name)) {
    if (exists) warnings.add(fmt::format("--model {0} is the preset; for {1}, write ./{0}", name, path));
    return *preset;
  }
  if (exists) {
    const Value config = read_document(path);
    return (is_aicb_deepseek_config(config) ? read_aicb_deepseek_config : read_hugging_face_config)(config, path,
                                                                                                    warnings);
  }
  if (auto model = hub_model(name, warnings)) return *model;
  const std::vector<std::string_view> presets = model_preset_names();
  const std::string_view nearest = nearest_word(lower(file_name_of(name)), presets);
  if (is_hub_id(name)) {
    options.reject("model",
                   fmt::format("no such file, folder or preset{}, and not in the Hugging Face cache. tutti uses "
                               "no network; for a model of the Hub, first run: hf download {} config.json",
                               nearest.empty() ? "" : fmt::format(" (the nearest is {})", nearest), name));
  }
  options.reject("model",
                 fmt::format("no such preset, file or folder{} The presets are {}",
                             nearest.empty() ? "." : fmt::format("; did you mean {}?", nearest), join(presets, ", ")));
}

Model stated_model(const Options& options, Warnings& warnings) {
  if (const auto base = options.object<Model>("model")) return with_size_checked(make_model(options, *base), options);
  if (const auto name = options.text("model")) {
    return with_size_checked(make_model(options, named_model(options, *name, warnings)), options);
  }
  Model model = with_size_checked(make_model(options), options);
  // Listed blocks may each state their width, and then the model keeps neither option.
  const auto taken = model.options.has("ffn") ? model.options.text("ffn") : model.options.text("expert_ffn");
  if (taken && !options.has("ffn") && !options.has("expert_ffn")) {
    warnings.add(fmt::format("--ffn is not given: taking {}", *taken));
  }
  if (!options.has("vocab")) warnings.add(fmt::format("--vocab is not given: taking {}", model.vocab));
  return model;
}

}  // namespace

Model load_model(const Options& options, Warnings& warnings) {
  Model model = stated_model(options, warnings);
  if (!serves(options)) warn_of_quantization(model, warnings);
  return model;
}

JobSource::JobSource(const Options& given) {
  const auto path = given.text("from_file");
  if (!path) return;
  path_ = *path;
  if (const auto stated = given.object<Options>("from_file")) {
    preset_ = *stated;
    return;
  }
  preset_ = find_job_preset(path_);
  if (!preset_) text_ = read_text(path_);
}

Options JobSource::beneath(const Options& given, Warnings& warnings) const {
  bool takes_input = false;
  Options options = preset_ ? merge_job_source(given, *preset_)
                    : text_ ? merge_job_source(given, read_job_text(*text_, path_, given, takes_input, warnings))
                            : given;
  load_schedule(options);
  // A setting may stand for an option of the model, which is read before the job.
  if (options.has("set") && options.text("framework") != "all" && !dlrm::is_named(options)) {
    const Framework& framework = framework_of(options);
    if (framework.normalize != nullptr) framework.normalize(options, warnings);
  }
  for (const std::string_view name : {"script_args", "script_env"}) {
    if (given.has(name) && !takes_input)
      given.reject(name, "needs --from with a launch script or a YAML of Megatron's flags");
    options.erase(name);
  }
  if (options.toggle("strict") == true) refuse_omissions(warnings);
  options.erase("strict");
  return options;
}

std::optional<FineTuning> JobSource::fine_tuning(const Options& given) const {
  Warnings unheard;
  return text_ && !opens_as_toml(*text_) && !is_run_log(recognise(*text_))
             ? FineTuning::read(*text_, path_, given, unheard)
             : std::nullopt;
}

Options with_job_source(const Options& given, Warnings& warnings) { return JobSource(given).beneath(given, warnings); }

Job load_job(const Options& given, Warnings& warnings, LastRead<Model>* last_model) {
  Options options = with_job_source(given, warnings);
  OptionReader in(options);
  if (!in.has("workload")) in.refuse_group(import_option_specs(), "is for reading a workload file, and none is given");
  if (dlrm::is_named(options)) {
    in.finish();
    return dlrm::make_job(options, warnings);
  }
  Model model;
  JobOptions stated;
  const auto read_model = [&](Warnings& own) { return stated_model(options, own); };
  in.attempt([&] {
    model = last_model != nullptr ? last_model->of(options, {model_option_specs()}, warnings, read_model)
                                  : read_model(warnings);
    serves(options) ? follow_quantization(model, options, warnings) : warn_of_quantization(model, warnings);
  });
  in.attempt([&] { stated = read_job(options, warnings); });
  in.finish();
  Job job = make_job(stated, std::move(model), warnings);
  if (stated.best_split) job.layout.stage_layers = best_split(job, load_cluster(options, warnings));
  return job;
}

Workload load_workload(const Options& given, Warnings& warnings) {
  const auto path = given.text("workload");
  if (!path) return make_workload(load_job(given, warnings), warnings);
  // Other tools' files may lack their layout, and then take it from these.
  constexpr std::string_view for_import[] = {"gpus", "dp", "tp", "pp", "ep"};
  for (const auto specs : {job_option_specs(), model_option_specs()}) {
    for (const OptionSpec& spec : specs) {
      if (given.has(spec.name) && std::count(std::begin(for_import), std::end(for_import), spec.name) == 0) {
        given.reject(spec.name, fmt::format("describes a job, and cannot change the workload in {}", *path));
      }
    }
  }
  return import_workload(std::string(*path), read_options(given, read_import_options), warnings);
}

}  // namespace tutti
