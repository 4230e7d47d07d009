#include "frameworks/torchtitan/names.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "frameworks/configs.hpp"
#include "modules/torchtitan.hpp"

namespace tutti::torchtitan {
namespace {

// Of two flavors with one shape, the first is written.
constexpr auto flavors = std::to_array<Flavor>({
    {"llama3", "8B", "llama-3.1-8b"},
    {"llama3", "8B_flex", "llama-3.1-8b"},
    {"llama3", "8B_varlen", "llama-3.1-8b"},
    {"llama3", "70B", "llama-3.1-70b"},
    {"llama3", "405B", "llama-3.1-405b"},
    {"llama4", "17bx16e_irope", "llama-4-scout"},
    {"llama4", "17bx128e_irope", "llama-4-maverick"},
    {"llama4", "17bx16e", "llama-4-scout"},
    {"llama4", "17bx128e", "llama-4-maverick"},
    {"qwen3", "0.6B", "qwen3-0.6b"},
    {"qwen3", "1.7B", "qwen3-1.7b"},
    {"qwen3", "4B", "qwen3-4b"},
    {"qwen3", "8B", "qwen3-8b"},
    {"qwen3", "14B", "qwen3-14b"},
    {"qwen3", "32B", "qwen3-32b"},
    {"qwen3", "30B-A3B", "qwen3-30b-a3b"},
    {"qwen3", "235B-A22B", "qwen3-235b-a22b"},
    {"deepseek_v3", "16B", "deepseek-v2-lite"},
    {"deepseek_v3", "671B", "deepseek-v3"},
    {"gpt_oss", "20b", "gpt-oss-20b"},
    {"gpt_oss", "120b", "gpt-oss-120b"},
});

// In the order of ScheduleKind.
constexpr std::string_view schedule_classes[] = {
    "GPipe", "1F1B", "Interleaved1F1B", "InterleavedZeroBubble", "ZBVZeroBubble", "DualPipeV"};

}  // namespace

const Flavor* find_flavor(std::string_view name, std::string_view flavor) {
  const auto* found =
      std::ranges::find_if(flavors, [&](const Flavor& each) { return each.name == name && each.flavor == flavor; });
  return found != flavors.end() ? found : nullptr;
}

Flavor flavor_of(const Model& model, Warnings& warnings) {
  const std::string_view feature = model.mtp.depth > 0 ? "mtp_layers" : beyond_torchtitan(model);
  if (!feature.empty()) refuse_export(model, "torchtitan's config", feature);
  for (const Flavor& flavor : flavors) {
    const std::optional<Model> preset = find_model_preset(flavor.preset);
    if (!preset || !same_architecture(*preset, model)) continue;
    warn_of_lost_constants(model, constants_of(*preset), fmt::format("torchtitan's flavor {}", flavor.flavor),
                           warnings);
    return flavor;
  }
  // Left out, they would mean torchtitan's debugging model.
  warnings.add("torchtitan defines models in code, and tutti knows no flavor of this shape; fill in [model]");
  return {"FILL IN", "FILL IN"};
}

std::string_view class_of(ScheduleKind schedule) {
  const auto index = static_cast<std::size_t>(schedule);
  return index < std::size(schedule_classes) ? schedule_classes[index] : "";
}

void refuse_listed_schedule(const Job& job) {
  if (job.layout.actions) fail("torchtitan's config cannot hold a file of actions; use --to job");
}

std::optional<ScheduleKind> schedule_of_class(std::string_view name) {
  const auto* found = std::ranges::find(schedule_classes, lower(name), lower);
  if (found == std::end(schedule_classes)) return std::nullopt;
  return static_cast<ScheduleKind>(found - std::begin(schedule_classes));
}

std::string_view dtype_name(DType dtype) {
  if (dtype == DType::fp16) fail("torchtitan has no fp16; use --dtype bf16");
  return dtype == DType::fp32 ? "float32" : "bfloat16";
}

std::string module_lists(std::span<const Count> chunk_layers, std::string_view head) {
  std::string text = "[\n";
  Count layer = 0;
  for (std::size_t chunk = 0; chunk < chunk_layers.size(); ++chunk) {
    std::vector<std::string> names;
    if (chunk == 0) names.emplace_back("tok_embeddings");
    for (const Count end = layer + chunk_layers[chunk]; layer < end; ++layer)
      names.push_back(fmt::format("layers.{}", layer));
    if (chunk + 1 == chunk_layers.size()) names.insert(names.end(), {"norm", std::string(head)});
    text += fmt::format("    [\"{}\"],\n", join(names, "\", \""));
  }
  return text + "]";
}

}  // namespace tutti::torchtitan
