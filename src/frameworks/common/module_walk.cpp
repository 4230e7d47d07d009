#include "frameworks/common/module_walk.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>

#include "frameworks/common/plain_pytorch.hpp"

namespace tutti {
namespace {

/// The visits of one section, with parameters counted from its first.
struct SectionWalk {
  std::vector<ModelParameter> parameters;
  std::vector<Visit> forward;
  std::vector<Visit> backward;
};

Visit compute_visit(BlockId block) { return {.kind = Visit::Kind::compute, .block = block}; }

constexpr std::size_t whole_model = ~std::size_t{0};

/// The visit at an event of the forward pass, or at its mirror image in backward.
Visit module_visit(Visit::Kind kind, const std::vector<ModuleEvent>& events, std::size_t event) {
  const Module& module = events[event].module;
  Visit visit{.kind = kind, .first = module.first, .count = module.count, .is_leaf = module.is_leaf};
  const bool opens = events[event].enters;
  int depth = 0;
  for (std::size_t i = event; i < events.size(); opens ? ++i : --i) {
    const Module& inner = events[i].module;
    if (events[i].enters && inner.count > 0) {
      visit.inner_first = visit.inner_count == 0 ? inner.first : std::min(visit.inner_first, inner.first);
      visit.inner_count += inner.count;
    }
    depth += events[i].enters == opens ? 1 : -1;
    if (depth == 0) return visit;
  }
  visit.inner_count = whole_model;
  return visit;
}

/// For each event, the pieces that follow it in the forward pass. A piece runs inside the last module that holds one
/// of its weights. One without weights runs after the modules before it, or inside one that goes on working.
std::vector<std::vector<const Piece*>> place_pieces(const std::vector<ModuleEvent>& events, const Section& section) {
  const auto last_event = [&](Part part, bool enters) -> std::optional<std::size_t> {
    for (std::size_t i = events.size(); i-- > 0;) {
      if (events[i].enters == enters && std::ranges::count(events[i].module.parts, part) > 0) return i;
    }
    return std::nullopt;
  };
  std::vector<std::vector<const Piece*>> placed(events.size());
  std::size_t last_entered = 0;
  std::size_t last_left = 0;
  std::vector<const Piece*> weightless;
  const auto place_weightless = [&](std::size_t event) {
    placed[event].insert(placed[event].end(), weightless.begin(), weightless.end());
    weightless.clear();
  };
  for (const Piece& piece : section.pieces) {
    const auto entry = last_event(piece.part, true);
    if (!entry) {
      weightless.push_back(&piece);
      continue;
    }
    place_weightless(*entry == last_entered ? last_entered : last_left);
    placed[*entry].push_back(&piece);
    last_entered = *entry;
    // The norms of queries and keys may come before the values' projection, which attention needs too.
    const std::size_t left = last_event(piece.part, false).value_or(*entry);
    last_left = piece.part == Part::qk_norm ? std::max(last_left, left) : left;
  }
  place_weightless(last_left);
  return placed;
}

bool runs_block(const Block& caller, BlockId block) {
  return std::ranges::any_of(caller.ops, [&](const Op& op) {
    const auto* repeat = std::get_if<Repeat>(&op.action);
    return repeat != nullptr && repeat->block == block;
  });
}

/// What Section::before_backward does to memory, beyond running pieces forward.
BlockId rest_of_recomputation(Workload& workload, const Section& section) {
  BlockBuilder block(workload);
  for (const Op& op : workload.blocks[section.before_backward].ops) {
    if (const auto* memory = std::get_if<Memory>(&op.action)) block.allocate(memory->kind, memory->bytes);
  }
  return block.finish();
}

/// Non-reentrant checkpointing recomputes a layer when backward first needs a saved tensor, and stops at that tensor.
/// Both happen inside one module, and this gives the event that enters it.
std::size_t recomputation_end(const std::vector<ModuleEvent>& events) {
  std::size_t last = events.size() - 1;
  while (!events[last].enters || !events[last].module.saves_tensors) --last;
  return last;
}

SectionWalk walk_section(Workload& workload, const Section& section, const std::vector<Tensor>& tensors,
                         const std::vector<ModuleEvent>& events) {
  using enum Visit::Kind;
  SectionWalk walk;
  for (const Tensor& tensor : tensors) {
    walk.parameters.push_back({tensor.elems(), 1 + (tensor.columns > 0 ? 1 : 0) + (tensor.experts > 0 ? 1 : 0)});
  }
  const auto placed = place_pieces(events, section);
  const auto run_forward = [&](std::vector<Visit>& visits, std::size_t last_hooked_event, bool again) {
    for (std::size_t i = 0; i < events.size(); ++i) {
      if (i <= last_hooked_event && events[i].module.entered_in_forward) {
        visits.push_back(module_visit(events[i].enters ? enter : leave, events, i));
      }
      for (const Piece* piece : placed[i]) {
        if (again && !runs_block(workload.blocks[section.before_backward], piece->forward)) continue;
        visits.push_back(compute_visit(piece->forward));
      }
    }
  };
  run_forward(walk.forward, events.size(), false);
  walk.forward.push_back(compute_visit(section.after_forward));

  for (std::size_t i = events.size(); i-- > 0;) {
    for (const Piece* piece : placed[i] | std::views::reverse) walk.backward.push_back(compute_visit(piece->backward));
    const Module& module = events[i].module;
    if (events[i].enters) {
      for (const std::size_t tensor : module.gradients) walk.backward.push_back({gradient, tensor, 1});
      if (module.left_in_backward) walk.backward.push_back(module_visit(leave, events, i));
      continue;
    }
    if (module.entered_in_backward) walk.backward.push_back(module_visit(enter, events, i));
    if (section.before_backward == no_block || i - 1 != recomputation_end(events)) continue;
    // Backward work that is already listed needs the recomputed tensors too, so it moves behind them.
    const auto work = std::ranges::stable_partition(walk.backward, [](Visit visit) { return visit.kind != compute; });
    const std::vector<Visit> postponed(work.begin(), work.end());
    walk.backward.erase(work.begin(), work.end());
    walk.backward.push_back(compute_visit(section.before_recompute));
    run_forward(walk.backward, i - 1, true);
    walk.backward.push_back(compute_visit(rest_of_recomputation(workload, section)));
    walk.backward.insert(walk.backward.end(), postponed.begin(), postponed.end());
  }
  return walk;
}

void append_visits(std::vector<Visit>& all, const std::vector<Visit>& visits, std::size_t first_parameter) {
  for (Visit visit : visits) {
    if (visit.kind == Visit::Kind::leave && visit.count == 0) continue;
    if (visit.kind == Visit::Kind::compute && visit.block == no_block) continue;
    visit.first += first_parameter;
    visit.inner_first = visit.inner_count == whole_model ? 0 : visit.inner_first + first_parameter;
    all.push_back(visit);
  }
  all.push_back({.kind = Visit::Kind::section_end});
}

/// Makes the head a second user of the embedding, which lies `before` parameters in front of its section.
void tie_head(std::vector<ModuleEvent>& events, std::size_t before) {
  for (ModuleEvent& event : events) {
    if (event.module.parts != std::vector{Part::head}) continue;
    event.module.first = -before;  // Wraps around, and back again when the section's start is added.
    event.module.count = 1;
  }
}

}  // namespace

Count ModuleWalk::total_elems() const {
  Count elems = 0;
  for (const ModelParameter& parameter : parameters) elems += parameter.elems;
  return elems;
}

std::vector<std::size_t> ModuleWalk::gradient_order() const {
  std::vector<std::size_t> order;
  order.reserve(parameters.size());
  for (const Visit& visit : backward) {
    if (visit.kind == Visit::Kind::gradient) order.push_back(visit.first);
  }
  return order;
}

ModuleWalk walk_modules(Workload& workload, const Job& job, GradientOrder order, Warnings& warnings) {
  const Model& model = job.model;
  if (!module_order_is_recorded(model)) {
    warnings.add(
        "no recorded run confirms the order of this model's modules, so tutti takes Llama's or GPT-2's; another order "
        "would move the edges of buckets and prefetches");
  }
  const GroupId alone = workload.add_role("self", {Axis{}});
  LayerRules rules = plain_layer_rules(job);
  rules.autocast = job.storage_dtype != job.dtype();
  Transformer transformer(workload, job, {alone, alone, alone, alone, alone}, rules);
  ModuleWalk walk{.workspace_bytes = transformer.workspace_bytes()};
  BlockBuilder plain_forward(workload);
  std::vector<std::pair<const SectionWalk*, std::size_t>> sections;
  const auto append = [&](const Section& section, const SectionWalk& visits) {
    sections.emplace_back(&visits, walk.parameters.size());
    append_visits(walk.forward, visits.forward, walk.parameters.size());
    walk.parameters.insert(walk.parameters.end(), visits.parameters.begin(), visits.parameters.end());
    plain_forward.run(section.forward);
  };

  std::vector<Tensor> tensors = input_tensors(model);
  const SectionWalk input = walk_section(workload, transformer.input(), tensors, input_modules(model, tensors));
  append(transformer.input(), input);
  std::array<SectionWalk, layer_kinds> layers;
  for (Count layer = 0; layer < model.layers; ++layer) {
    const Section& section = transformer.layer(layer, job.recompute);
    SectionWalk& visits = layers.at(layer_kind(model, layer));
    if (visits.parameters.empty()) {
      tensors = layer_tensors(model, layer);
      visits = walk_section(workload, section, tensors, layer_modules(model, tensors, order));
    }
    append(section, visits);
  }
  tensors = output_tensors(model);
  std::vector<ModuleEvent> events = output_modules(tensors);
  if (model.tied_embeddings) tie_head(events, walk.parameters.size());
  const SectionWalk output = walk_section(workload, transformer.output(), tensors, events);
  append(transformer.output(), output);

  for (const auto& [visits, first] : sections | std::views::reverse) {
    append_visits(walk.backward, visits->backward, first);
  }
  walk.plain_forward = plain_forward.finish();
  return walk;
}

void write_backward(const ModuleWalk& walk, SharedBlocks& blocks, const std::function<void(std::size_t)>& on_gradient) {
  for (const Visit& visit : walk.backward) {
    if (visit.kind == Visit::Kind::compute) blocks.piece().run(visit.block);
    if (visit.kind == Visit::Kind::gradient) on_gradient(visit.first);
    if (visit.kind == Visit::Kind::section_end) blocks.end_piece();
  }
}

}  // namespace tutti
