#include "inputs/megatron_patch.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "frameworks/configs.hpp"
#include "frameworks/megatron/flag_names.hpp"
#include "inputs/finetuning/patch.hpp"
#include "inputs/job_export.hpp"
#include "job/job_options.hpp"
#include "plan/search_options.hpp"
#include "traces/recognise.hpp"

// The layout's flags are put into the text, which is then read again. Where the flags of that job still differ from the
// planned one's, those are put in too.

namespace tutti {
namespace {

using finetuning::FlagPlace;
using ScriptFlags = std::map<std::string, std::string, std::less<>>;  ///< A switch has no value.

constexpr std::string_view anchor_flag = "--micro-batch-size";
constexpr std::string_view layout_values = R"(
  --global-batch-size --seq-length --tensor-model-parallel-size --pipeline-model-parallel-size --context-parallel-size
  --expert-model-parallel-size --expert-tensor-parallel-size --num-layers-per-virtual-pipeline-stage
  --num-virtual-stages-per-pipeline-rank --pipeline-model-parallel-layout --decoder-first-pipeline-num-layers
  --decoder-last-pipeline-num-layers --microbatch-group-size-per-virtual-pipeline-stage
  --num-distributed-optimizer-instances --recompute-granularity --recompute-method --recompute-num-layers
  --recompute-modules --moe-token-dispatcher-type --moe-flex-dispatcher-backend --moe-flex-dispatcher-num-sms
  --activations-checkpoint-method --activations-checkpoint-num-layers)";
constexpr std::string_view layout_switches = R"(
  --sequence-parallel --use-distributed-optimizer --account-for-embedding-in-pipeline-split
  --account-for-loss-in-pipeline-split --recompute-activations --checkpoint-activations --moe-layer-recompute
  --moe-enable-deepep --overlap-grad-reduce --overlap-param-gather --tp-comm-overlap
  --overlap-moe-expert-parallel-comm --delay-wgrad-compute --optimizer-cpu-offload --cpu-optimizer
  --overlapped-distributed-optimizer)";

constexpr std::string_view oldest_flags =
    "--global-batch-size --tensor-model-parallel-size --pipeline-model-parallel-size";

ScriptFlags script_flags_of(const Job& job, Warnings& warnings) {
  const std::string script = to_megatron_flags(job, job.layout.gpus(), warnings);
  ScriptFlags flags;
  for (const std::string_view line : split(script, '\n')) {
    if (line.starts_with("  --")) flags.emplace(text_before(trim(line), " "), text_after(trim(line), " "));
  }
  return flags;
}

class ScriptPatcher {
 public:
  /// With `in_place`, a flag that is there once keeps its place. With `bare`, values get no quotes, as suits a variable
  /// that holds flags.
  ScriptPatcher(std::string text, const ScriptFlags& wanted, bool in_place, bool bare)
      : text_(std::move(text)), wanted_(wanted), in_place_(in_place), bare_(bare) {}

  const std::string& text() const { return text_; }

  void put(std::string_view flag, bool has_value) {
    const auto wanted = wanted_.find(flag);
    std::string spelled = wanted == wanted_.end() ? "" : std::string(trim(wanted->first + " " + wanted->second));
    if (bare_) std::erase(spelled, '\'');
    const std::vector<FlagPlace> places = find(flag, has_value);
    const bool stays = !spelled.empty() && (flag == anchor_flag || (in_place_ && places.size() == 1));
    for (auto place = places.rbegin(); place != places.rend(); ++place) {
      if (stays) {
        text_.replace(place->start, place->end - place->start, spelled);
      } else {
        remove(*place);
      }
    }
    const bool is_default = spelled.ends_with("-parallel-size 1") && !contains(flag, "expert-tensor");
    if (!stays && !spelled.empty() && !is_default) insert(spelled);
  }

 private:
  std::size_t line_start(std::size_t at) const { return at == 0 ? 0 : text_.rfind('\n', at - 1) + 1; }
  std::string_view between(std::size_t start, std::size_t end) const {
    return std::string_view(text_).substr(start, end - start);
  }

  /// A layout goes on past the signs that are escaped in it.
  std::size_t value_end(std::size_t at) const {
    while (between(at, at + 2) == "\\|" || between(at, at + 2) == "\\*") at = finetuning::word_end(text_, at + 2);
    return at;
  }

  std::vector<FlagPlace> find(std::string_view flag, bool has_value) const {
    std::vector<FlagPlace> places = finetuning::find_flag(text_, replace_all(flag.substr(2), "-", "_"));
    std::erase_if(places, [&](const FlagPlace& place) { return between(place.start, place.name_end) != flag; });
    for (FlagPlace& place : places) {
      place.end = !has_value ? place.name_end : place.end > place.name_end ? value_end(place.end) : place.end;
      while (flag.ends_with("-modules") && text_[place.end] == ' ' && std::islower(text_[place.end + 1]) != 0)
        place.end = finetuning::word_end(text_, place.end + 1);
    }
    return places;
  }

  void remove(FlagPlace place) {
    // An empty word would be left in an array.
    const std::string_view before = between(line_start(place.start), place.start);
    if ((before.ends_with(" \"") || before.ends_with("(\"")) && text_[place.end] == '"') {
      --place.start;
      ++place.end;
    }
    const std::size_t line = line_start(place.start);
    const bool is_alone = trim(between(line, place.start)).empty() && text_[place.end] == '\n';
    if (is_alone && !between(0, line).ends_with("\\\n"))
      return static_cast<void>(text_.erase(line, place.end + 1 - line));
    finetuning::remove_flag(text_, place);
  }

  /// Ahead of a flag that every script has, and on a line of its own if that is.
  void insert(const std::string& spelled) {
    const std::vector<FlagPlace> anchors = find(anchor_flag, true);
    for (auto anchor = anchors.rbegin(); anchor != anchors.rend(); ++anchor) {
      const std::size_t line = line_start(anchor->start);
      const std::string indent(between(line, anchor->start));
      const bool continues =
          between(0, line).ends_with("\\\n") || between(line, text_.find('\n', line)).ends_with('\\');
      const std::string gap = trim(indent).empty() ? fmt::format("{}\n{}", continues ? " \\" : "", indent) : " ";
      text_.insert(anchor->start, spelled + gap);
    }
  }

  std::string text_;
  const ScriptFlags& wanted_;
  bool in_place_;
  bool bare_;
};

/// The flags beside --from that the script may need. The model's count only if it has no whole shape without them.
std::vector<Options> supplements(const Options& given, const Job& job) {
  Options with_model = given;
  const Options of_job = options_of(job);
  for (const Options::Entry& entry : of_job.entries()) with_model.erase(entry.name);
  for (const std::string_view name : searched_option_names()) with_model.erase(name);
  with_model.erase("micro_batches");
  with_model.set("gpus", std::to_string(job.layout.gpus()));
  Options plain = with_model;
  for (const OptionSpec& spec : model_option_specs()) {
    if (spec.name != "vocab") plain.erase(spec.name);
  }
  Options with_vocab = plain;
  with_vocab.set("vocab", std::to_string(job.model.vocab));
  return {plain, with_vocab, with_model};
}

std::optional<std::string> patched(const JobSource& source, ScriptPatcher patcher, const ScriptFlags& wanted,
                                   const Options& beside, bool sets_length) {
  const auto read = [&] {
    Warnings unheard;
    return script_flags_of(load_job(JobSource(source.path(), patcher.text()).beneath(beside, unheard), unheard),
                           unheard);
  };
  patcher.put(anchor_flag, true);
  for (const std::string_view flag : split_words(layout_values)) patcher.put(flag, true);
  for (const std::string_view flag : split_words(layout_switches)) patcher.put(flag, false);
  if (sets_length) patcher.put("--max-position-embeddings", true);
  try {
    const ScriptFlags found = read();
    ScriptFlags differing;
    std::ranges::set_symmetric_difference(found, wanted, std::inserter(differing, differing.end()));
    for (const auto& [flag, value] : differing) patcher.put(flag, !value.empty());
    if (differing.empty() || read() == wanted) return patcher.text();
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the caller tries another way.
  }
  return std::nullopt;
}

/// Switches that tutti does not model, and that Megatron refuses beside some layouts.
std::string without_clashes(std::string text, const Job& job, Warnings& warnings) {
  const std::pair<std::string_view, bool> clashes[] = {
      {"--distribute-saved-activations",
       job.recompute != Recompute::full || job.layout.tp == 1 || job.layout.sequence_parallel},
      {"--moe-shared-expert-overlap", job.ep_overlap || job.dispatcher == DispatcherKind::allgather},
      {"--overlap-param-gather-with-optimizer-step",
       job.layout.vpp == 1 || job.layout.zero_stage == 0 || !job.overlap}};
  const ScriptFlags none;
  for (const auto& [flag, clash] : clashes) {
    ScriptPatcher patcher(text, none, true, false);
    if (clash) patcher.put(flag, false);
    if (std::exchange(text, patcher.text()) != patcher.text())
      warnings.add(fmt::format("{} does not go with this layout, and is taken out", flag));
  }
  return text;
}

void warn_of_launch(const JobSource& source, Options beside, const Job& job, Warnings& warnings) {
  const std::string gpus = std::to_string(job.layout.gpus());
  beside.erase("gpus");
  Warnings unheard;
  if (source.beneath(beside, unheard).text("gpus") != gpus)
    warnings.add(fmt::format("the launcher is as it was: see that it starts {} ranks", gpus));
  const std::string_view variable = megatron_environment(job);
  if (!variable.empty() && !contains(replace_all(*source.text(), "\"", ""), variable))
    warnings.add(fmt::format("this layout needs {} in the environment", variable));
  if (contains(*source.text(), "--deepspeed"))
    warnings.add("DeepSpeed's config is as it was: see that it has this layout's batch sizes and ZeRO stage");
}

void warn_of_new_flags(std::string_view before, std::string_view after, const ScriptFlags& wanted, Warnings& warnings) {
  std::vector<std::string_view> added;
  for (const auto& [flag, value] : wanted) {
    if (contains(after, flag) && !contains(before, flag) && !megatron::is_listed<oldest_flags>(flag))
      added.push_back(flag);
  }
  if (!added.empty())
    warnings.add(fmt::format("a fork, or a Megatron before 0.19, may lack what the plan adds: {}", join(added, ", ")));
}

}  // namespace

std::optional<std::string> patch_megatron_script(const JobSource& source, const Options& given, const Job& job,
                                                 Warnings& warnings) {
  const std::optional<std::string>& text = source.text();
  if (job.framework != "megatron" || !text || recognise(*text) != FileKind::script) return std::nullopt;
  if (!contains(*text, anchor_flag) && !contains(*text, "--num-layers"))
    return std::nullopt;  // AICB's, or a fine-tune.
  Warnings notes = export_warnings(job, "megatron");
  Job kept = job;
  if (!given.has("model")) kept.model.options.erase("other_constants");  // Their flags stay in the script.
  const ScriptFlags wanted = script_flags_of(kept, notes);
  for (const Options& beside : supplements(given, job)) {
    for (const auto& [in_place, bare] : {std::pair{true, false}, {true, true}, {false, false}, {false, true}}) {
      const auto result = patched(source, {*text, wanted, in_place, bare}, wanted, beside, given.has("seq_len"));
      if (!result) continue;
      warn_of_launch({source.path(), *result}, beside, job, notes);
      warn_of_new_flags(*text, *result, wanted, notes);
      const std::string script = without_clashes(*result, job, notes);
      return with_header(script, notes, warnings);
    }
  }
  warnings.add(
      fmt::format("{}: tutti cannot put the plan's flags into this script, and writes a new one; copy the "
                  "data, the learning rate and the other flags into that",
                  source.path()));
  return std::nullopt;
}

}  // namespace tutti
