#include "frameworks/megatron/split.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <variant>

#include "base/numbers.hpp"
#include "frameworks/megatron/settings.hpp"
#include "job/layer_split.hpp"

namespace tutti::megatron {
namespace {

constexpr std::string_view uneven_split = "the layers do not divide among the stages";

const EndStages& end_stages(const Job& job) {
  const EndStages& ends = stated_settings(job).end_stages;
  for (const Given<Count>* layers : {&ends.first, &ends.last}) {
    if (layers->value_or(0) > job.model.layers()) layers->reject(fmt::format("must be at most {}", job.model.layers()));
  }
  return ends;
}

using Split = std::variant<std::vector<Count>, Rejection>;

Split split_by_slot(const Job& job, const EndStages& ends) {
  const Count chunks = job.layout.chunks();
  const Count slots = job.model.layers() + (ends.embedding_slot ? 1 : 0) + (ends.loss_slot ? 1 : 0);
  if (slots % chunks != 0) {
    return Rejection{uneven_split,
                     fmt::format("account_for_*_in_pipeline_split makes {} slots of {} layers, which pp x "
                                 "vpp = {} does not divide; {} would",
                                 slots, job.model.layers(), chunks, nearest_divisors(slots, chunks))};
  }
  std::vector<Count> layers(static_cast<std::size_t>(chunks), slots / chunks);
  if (ends.embedding_slot) --layers.front();
  if (ends.loss_slot) --layers.back();
  return layers;
}

Split split_by_count(const Job& job, const EndStages& ends) {
  const Layout& layout = job.layout;
  const Count others = layout.pp - (ends.first ? 1 : 0) - (ends.last ? 1 : 0);
  const Count left = job.model.layers() - ends.first.value_or(0) - ends.last.value_or(0);
  if (others < 0 || left < 0 || (others == 0 ? left != 0 : left % others != 0)) {
    return Rejection{uneven_split, fmt::format("decoder_first/last_pipeline_num_layers leave {} of {} layers, which do "
                                               "not divide among the other {} of {} stages",
                                               left, job.model.layers(), std::max<Count>(others, 0), layout.pp)};
  }
  std::vector<Count> layers;
  for (Count chunk = 0; chunk < layout.chunks(); ++chunk) {
    const Count stage = chunk % layout.pp;
    const Count held = stage == 0 && ends.first              ? *ends.first
                       : stage == layout.pp - 1 && ends.last ? *ends.last
                                                             : left / others;
    if (held % layout.vpp != 0) {
      return Rejection{uneven_split,
                       fmt::format("stage {} has {} layers, which vpp {} does not divide", stage, held, layout.vpp)};
    }
    layers.push_back(held / layout.vpp);
  }
  return layers;
}

Split split_layers(const Job& job) {
  if (!job.layout.stage_layers.empty()) return job.layout.stage_layers;
  const EndStages& ends = end_stages(job);
  if (ends.by_count() && ends.by_slot()) {
    return Rejection{uneven_split,
                     "decoder_first/last_pipeline_num_layers and account_for_*_in_pipeline_split exclude each other"};
  }
  if (ends.by_count()) return split_by_count(job, ends);
  if (ends.by_slot()) return split_by_slot(job, ends);
  return even_split(job.model, job.layout.chunks());
}

}  // namespace

std::optional<Rejection> check_chunks(const Job& job) {
  Split split = split_layers(job);
  if (auto* rejection = std::get_if<Rejection>(&split)) return std::move(*rejection);
  const auto& layers = std::get<std::vector<Count>>(split);
  for (std::size_t chunk = 1; chunk + 1 < layers.size(); ++chunk) {
    if (layers[chunk] > 0 || (chunk + 2 == layers.size() && stated_settings(job).mtp_standalone)) continue;
    return Rejection{"a stage would be empty",
                     fmt::format("stage {} would be empty: chunk {} of {} gets none of the {} layers",
                                 static_cast<Count>(chunk) % job.layout.pp, chunk, layers.size(), job.model.layers())};
  }
  return layers.size() > 1 && states_split(job) ? check_runs(job.model, layers) : std::nullopt;
}

std::vector<Count> chunk_layers(const Job& job) { return std::get<std::vector<Count>>(split_layers(job)); }

bool states_split(const Job& job) {
  const EndStages& ends = end_stages(job);
  return !job.layout.stage_layers.empty() || ends.by_count() || ends.by_slot();
}

}  // namespace tutti::megatron
