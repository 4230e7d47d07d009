#include "parallel/data_parallel/fsdp/unit.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace tutti {
namespace {

bool is_apart(const LocalParameter& local, const FsdpOptions& options) {
  return local.experts > 0 && options.expert_shards > 0;
}

bool is_tied(FsdpUnits::Layers layers) {
  return std::ranges::any_of(layers, [](const LoweredLayer* layer) { return layer->borrowed_elems > 0; });
}

enum class Gradients : std::uint8_t { all, of_head, of_others };

FsdpUnit make_unit(FsdpUnits::Layers layers, bool reshards, const Layout& layout, const FsdpOptions& options,
                   Gradients gradients = Gradients::all) {
  FsdpUnit unit{.groups = {{.shards = options.shards}, {.of_experts = true, .shards = options.expert_shards}},
                .reshards = reshards};
  const auto add = [&](const LocalParameter& local, Gradients source, bool is_repeated = false) {
    FsdpGroup& group = unit.groups[is_apart(local, options) ? 1 : 0];
    const Count shard = padded_shard(local, layout, options);
    const Count bytes = is_repeated ? 0 : shard * bytes_of(local.dtype);
    ++group.tensors;
    group.shard_elems += shard;
    group.stored_bytes += bytes;
    if (options.fp8_all_gather && local.fp8 && local.experts == 0) group.fp8_elems += shard;
    if (!local.trained() || (gradients != Gradients::all && source != Gradients::all && source != gradients)) return;
    ++group.trained_tensors;
    group.trained_elems += shard;
    group.trained_bytes += bytes;
    if (local.has_partial_gradient && !group.of_experts) group.partial_gradients.push_back(local.elems);
  };
  for (const LoweredLayer* layer : layers) {
    unit.has_backward = unit.has_backward || layer->has_backward();
    if (layer->module != nullptr && layer->module->is_decoder)
      unit.input_needs_gradient = layer->module->root.input_needs_gradient;
    for (const LocalParameter& local : layer->parameters) {
      const Parameter::Tie tie = local.parameter->tie;
      if (tie != Parameter::Tie::embedding || !is_tied(layers)) {
        add(local, tie == Parameter::Tie::head ? Gradients::of_head : Gradients::of_others);
      } else if (options.repeats_tied) {
        add(local, Gradients::of_others);
        add(local, Gradients::of_head, true);
      } else {
        add(local, Gradients::all);
      }
    }
  }
  std::erase_if(unit.groups, [](const FsdpGroup& group) { return group.tensors == 0; });
  return unit;
}

}  // namespace

Count FsdpUnit::total(Count FsdpGroup::* field) const {
  Count sum = 0;
  for (const FsdpGroup& group : groups) sum += group.*field;
  return sum;
}

Count FsdpUnit::whole_elems() const {
  Count sum = 0;
  for (const FsdpGroup& group : groups) sum += group.trained_elems * group.shards;
  return sum;
}

Count padded_shard(const LocalParameter& local, const Layout& layout, const FsdpOptions& options) {
  const Count shards = is_apart(local, options) ? options.expert_shards : options.shards;
  if (local.is_packed()) return ceil_div(local.elems, shards);
  const Parameter& whole = *local.parameter;
  const Count degree = local.experts > 0 ? layout.etp : layout.tp;
  const Count rows = ceil_div(whole.rows, whole.sharding == Parameter::Sharding::rows ? degree : 1);
  const bool cuts_rows = local.experts == 0 || (options.shards_expert_rows && shards > local.experts);
  const Count cut = cuts_rows ? rows : local.experts;
  return ceil_div(cut, shards) * (local.elems / cut);
}

FsdpUnits::FsdpUnits(const Chunk& chunk, const Layout& layout, const FsdpOptions& options) {
  // Null if the layers have no parameters.
  const auto add_unit = [&](Layers layers, bool reshards) -> const FsdpUnit* {
    FsdpUnit unit = make_unit(layers, reshards, layout, options);
    return unit.groups.empty() ? nullptr : &units_.emplace_back(std::move(unit));
  };
  const Layers layers = chunk.layers;
  const auto is_decoder = [](const LoweredLayer* layer) {
    return layer->module != nullptr && layer->module->is_decoder;
  };
  const auto begin = layers.begin() + (chunk.has_input ? 1 : 0);
  const auto end = std::find_if_not(begin, layers.end(), is_decoder);
  leading = {layers.begin(), begin};
  trailing = {end, layers.end()};
  std::vector<const LoweredLayer*> last(trailing.begin(), trailing.end());  // Those of the head's unit.
  const bool reshards_last = options.reshard_last || options.chunked_loss;

  const bool has_root = is_tied(layers) || !options.shards_ends_apart;
  const auto add_end = [&](Layers& outer, bool reshards) {
    const FsdpUnit* unit = has_root ? nullptr : add_unit(outer, reshards);
    if (unit != nullptr) members.push_back({unit, std::exchange(outer, {})});
  };
  add_end(leading, options.reshard_layers);
  std::map<const LoweredLayer*, const FsdpUnit*> known;
  for (auto layer = begin; layer != end; ++layer) {
    const FsdpUnit*& unit = known[*layer];
    if (unit == nullptr) unit = add_unit({layer, 1}, options.reshard_layers);
    members.push_back({unit, {layer, 1}});
  }
  add_end(trailing, reshards_last);
  last.insert(last.end(), leading.begin(), leading.end());
  if (has_root) root = add_unit(last, reshards_last);

  if (!options.chunked_loss || !chunk.has_output) return;
  Layers& with_head = has_root ? trailing : members.back().layers;
  with_head = with_head.first(with_head.size() - 1);
  head = {layers.back(), has_root ? root : members.back().unit,
          make_unit(last, true, layout, options, Gradients::of_head),
          make_unit(last, true, layout, options, Gradients::of_others)};
}

std::vector<const FsdpUnit*> FsdpUnits::all() const {
  std::vector<const FsdpUnit*> units;
  if (root != nullptr) units.push_back(root);
  for (const Member& member : members) units.push_back(member.unit);
  return units;
}

}  // namespace tutti
